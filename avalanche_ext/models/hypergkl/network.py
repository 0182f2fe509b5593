"""A network whose chosen layers are generated from each task's skills."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from avalanche_ext.models.hypergkl.decoder import SkillDecoder
from avalanche_ext.models.hypergkl.hypergraph import KnowledgeHypergraph
from avalanche_ext.models.hypergkl.skill_layer import SkillLayer
from avalanche_ext.models.vision.layers import Operation, weight_layers
from avalanche_ext.models.vision.multi_head import MultiHeadNetwork

__all__ = ["SkillNetwork"]


class SkillNetwork(MultiHeadNetwork):
    """Turns the named layers of a copy of ``body`` into skill layers.

    :param skill_layers: names of ``Linear`` and ``Conv2d`` layers, as in
        ``named_modules()``. One skill holds weights for all of them.
    :param embedding_size: ``D``, which is also how many independent skills fit.
    :param rank: that of each generated matrix; None for dense ones.
    :param rectify: apply a ReLU to each skill's output before they are averaged.
    :param subnetworks: how many parallel copies of the layers a skill holds.
    """

    def __init__(
        self,
        body: nn.Module,
        skill_layers: Sequence[str],
        *,
        features: int | None = None,
        embedding_size: int = 10,
        rank: int | None = None,
        rectify: bool = False,
        subnetworks: int = 1,
    ) -> None:
        super().__init__(body, features)
        sizes = {"embedding_size": embedding_size, "rank": rank}
        for name, size in (sizes | {"subnetworks": subnetworks}).items():
            if size is not None and size < 1:
                raise ValueError(f"{name} must be at least 1, not {size}.")
        available = weight_layers(self.body)
        if not skill_layers or not available.keys() >= set(skill_layers):
            raise ValueError(
                f"skill_layers must name some of the network's Linear and plain Conv2d "
                f"layers ({', '.join(available)}), not {skill_layers!r}."
            )
        self.skill_layers = {
            name: SkillLayer(Operation.of(available[name]), rank, rectify)
            for name in skill_layers
        }
        for name, layer in self.skill_layers.items():
            self.body.set_submodule(name, layer)
        bounds = torch.cat([s.initial_bounds() for s in self.skill_layers.values()])
        self.subnetworks = subnetworks
        self.hypergraph = KnowledgeHypergraph(embedding_size)
        self.decoder = SkillDecoder(embedding_size, bounds.repeat(subnetworks))

    def assign(self, task: int, kept: Sequence[int], new: int) -> None:
        """Give ``task`` the old skills in ``kept``, and ``new`` fresh ones."""
        fresh = self.decoder.unused_embeddings(self.hypergraph.embeddings(), new)
        self.hypergraph.connect(task, kept, fresh)
        self.decoder.basis.requires_grad_(new > 0)

    def finish_task(self, task: int) -> None:
        super().finish_task(task)
        # With embeddings and trunk frozen, only the basis can move an old skill.
        self.hypergraph.skills.requires_grad_(False)
        self.decoder.requires_grad_(False)

    def _generate(self, task: int) -> tuple[Tensor, ...]:
        skills = self.hypergraph.members[task]
        weights = self.decoder(self.hypergraph.embeddings(skills))
        weights = weights.view(len(skills) * self.subnetworks, -1)
        return weights.split([s.size for s in self.skill_layers.values()], dim=1)

    def _run_body(self, x: Tensor, task: int) -> Tensor:
        layers = self.skill_layers.values()
        for layer, weights in zip(layers, self._generate(task), strict=True):
            layer.generated = weights
        try:
            return self.body(x)
        finally:
            for layer in layers:
                layer.generated = None

    def _task_size(self, task: int) -> int:
        skills = len(self.hypergraph.members[task])
        return super()._task_size(task) + skills * self.decoder.basis.shape[1]

    @torch.no_grad()
    def export(self, task: int) -> nn.Sequential:
        """The model of one task, as plain layers that map inputs to its logits."""
        if task not in self.hypergraph.members:
            raise ValueError(
                f"Task {task} has not been learned: {list(self.hypergraph.members)} have."
            )
        body = copy.deepcopy(self.body)
        layers = self.skill_layers.items()
        for (name, layer), weights in zip(layers, self._generate(task), strict=True):
            body.set_submodule(name, layer.export(weights))
        for name, norm in self.norms.items():
            body.set_submodule(name, copy.deepcopy(norm.copies[str(task)]))
        head = copy.deepcopy(self.heads[str(task)])
        return nn.Sequential(body, head).requires_grad_(True).eval()
