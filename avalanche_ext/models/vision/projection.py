"""Changes of a layer that leave its answers to earlier inputs alone.

A layer's *memory* sums up the inputs of earlier tasks. Its *projector* ``P`` is small
along those inputs, and the layer trains ``ΔW`` in ``W x + ΔW P x``. Projecting the
gradient would not do: Adam rescales each coordinate, which undoes a projection.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ext.models.vision.layers import Operation

__all__ = ["HardProjection", "ProjectedLayer", "SoftProjection"]


@dataclass(frozen=True)
class SoftProjection:
    r"""Orthogonal weight modification: :math:`P = (I + C / \alpha)^{-1}`.

    The memory ``C`` sums each task's mean input outer product, scaled to a mean
    eigenvalue of 1 so that ``alpha`` suits any layer.

    :param alpha: larger values let the layer move more.
    """

    alpha: float

    def __post_init__(self) -> None:
        if self.alpha <= 0:
            raise ValueError(f"plasticity must be above 0, not {self.alpha}.")

    def remember(self, memory: Tensor | None, moments: Tensor) -> Tensor:
        moments = moments / moments.diagonal().mean().clamp(min=1e-12)
        return moments if memory is None else memory + moments

    def projector(self, memory: Tensor) -> Tensor:
        identity = torch.eye(len(memory), device=memory.device)
        return torch.linalg.inv(identity + memory / self.alpha).contiguous()


@dataclass(frozen=True)
class HardProjection:
    r"""Gradient projection memory: :math:`P = I - U U^\top`.

    The memory ``U`` is an orthonormal basis, which grows until it holds ``energy`` of
    each task's inputs.
    """

    energy: float

    def __post_init__(self) -> None:
        if not 0 < self.energy <= 1:
            raise ValueError(f"energy must be in (0, 1], not {self.energy}.")

    def remember(self, memory: Tensor | None, moments: Tensor) -> Tensor:
        basis = moments.new_zeros(len(moments), 0) if memory is None else memory
        free = self.projector(basis)
        values, vectors = torch.linalg.eigh(free @ moments @ free)
        # Eigenvalues ascend, so the first ones are those that may stay outside.
        allowance = max(1 - self.energy, 1e-6) * moments.trace()
        outside = int((values.clamp(min=0).cumsum(0) <= allowance).sum())
        return torch.cat([basis, vectors[:, max(outside, basis.shape[1]) :]], dim=1)

    def projector(self, memory: Tensor) -> Tensor:
        return torch.eye(len(memory), device=memory.device) - memory @ memory.T


class ProjectedLayer(nn.Module):
    """Stands in for a frozen ``layer`` while one task trains its change.

    :param projector: ``[fan_in, fan_in]``, symmetric.
    """

    projector: Tensor

    def __init__(self, layer: Any, projector: Tensor) -> None:
        super().__init__()
        self.layer = layer
        self.operation = Operation.of(layer)
        self.change = nn.Parameter(torch.zeros_like(layer.weight).flatten(1))
        self.register_buffer("projector", projector)

    def forward(self, x: Tensor) -> Tensor:
        if self.operation.window is None and x.layout == torch.strided:
            # A batch has fewer rows than the weight, so project the batch.
            return self.layer(x) + self.operation(x @ self.projector, self.change, None)
        return self.operation(x, self._weight(), self.layer.bias)

    def _weight(self) -> Tensor:
        weight = self.layer.weight
        return weight + (self.change @ self.projector).view_as(weight)

    @torch.no_grad()
    def fold(self) -> nn.Module:
        """The plain layer, with the change added to its weight."""
        self.layer.weight.copy_(self._weight())
        return self.layer
