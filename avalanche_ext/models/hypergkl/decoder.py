"""The hypernetwork that turns a skill's embedding into its weights."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

__all__ = ["SkillDecoder"]


class SkillDecoder(nn.Module):
    r"""A three-layer MLP, :math:`h(s) = B^\top c(s)`, of a size that never changes.

    The first two layers give a *code* :math:`c(s)` of ``D`` numbers, which mixes the
    ``D`` rows of the *basis* ``B``. So it spans ``D`` independent skills.

    :param embedding_size: ``D``.
    :param bounds: ``[F]``; a fresh skill's weights have the spread of a uniform draw
        within these bounds, as a fresh layer's do.
    """

    _old_basis: Tensor | None
    _old_gram: Tensor | None

    def __init__(self, embedding_size: int, bounds: Tensor) -> None:
        super().__init__()
        first, second = (nn.Linear(embedding_size, embedding_size) for _ in range(2))
        for layer in (first, second):
            nn.init.orthogonal_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.trunk = nn.Sequential(first, nn.Tanh(), second, nn.Tanh())
        # With codes of this length, Adam moves a skill as fast as a plain layer.
        self._code_length = embedding_size**-0.5
        basis = torch.empty(embedding_size, len(bounds)).uniform_(-1, 1)
        self.basis = nn.Parameter(basis * bounds / self._code_length)
        self.register_buffer("_old_basis", None, persistent=False)
        self.register_buffer("_old_gram", None, persistent=False)

    def codes(self, embeddings: Tensor) -> Tensor:
        return normalize(self.trunk(embeddings), dim=1) * self._code_length

    def forward(self, embeddings: Tensor) -> Tensor:
        """``[N, F]``, the weights of ``[N, D]`` embeddings, in one batch."""
        return self.codes(embeddings) @ self.basis

    @torch.no_grad()
    def unused_embeddings(self, used: Tensor, count: int) -> Tensor:
        """``[count, D]``, random embeddings whose codes avoid those of ``used``."""
        size = len(self.basis)
        draws = normalize(torch.randn(4096, size), dim=1).to(used.device)
        codes = self.codes(draws)
        for _ in range(count):
            taken = self.codes(used)
            crowding = taken.T @ taken + 1e-3 * torch.eye(size, device=used.device)
            room = (codes @ torch.linalg.inv(crowding) * codes).sum(1)
            used = torch.cat([used, draws[room.argmax()][None]])
        return used[len(used) - count :]

    @torch.no_grad()
    def anchor(self, embeddings: Tensor) -> None:
        """Note the present weights of these skills, for :meth:`pull_back`."""
        codes = self.codes(embeddings)
        self._old_gram = codes.T @ codes / len(codes)
        self._old_basis = self.basis.detach().clone()

    def release(self) -> None:
        self._old_basis = self._old_gram = None

    @torch.no_grad()
    def pull_back(self, weight: float) -> None:
        r"""Add the gradient of the anchored skills' mean squared change, weighted.

        Their codes are fixed, so the penalty is :math:`tr(\Delta B^\top G \Delta B)`
        with ``G`` their mean outer product, and no skill is ever generated.
        """
        if self._old_gram is None or self._old_basis is None or self.basis.grad is None:
            return
        change = self.basis - self._old_basis
        self.basis.grad.addmm_(self._old_gram, change, alpha=2 * weight)
