"""Protects shared layers without storing examples."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor, nn

from avalanche_ext.models.vision.layers import Operation, weight_layers
from avalanche_ext.models.vision.projection import (
    HardProjection,
    ProjectedLayer,
    SoftProjection,
)
from avalanche_ext.plugins.task_data import current_task, random_rows, take

__all__ = ["ProjectionPlugin"]


class ProjectionPlugin(SupervisedPlugin):
    """Lets the shared layers learn one task freely, then only move where it is safe.

    It needs a :class:`MultiHeadNetwork`. After the first task, dense and
    convolutional weights change through a projector, and the body's other
    parameters are frozen. Weights that were frozen from the start stay so.

    :param frozen: names of layers that do not change at all after the first task.
    :param samples: how many training samples describe a task's inputs.
    """

    def __init__(
        self,
        projection: SoftProjection | HardProjection,
        frozen: Sequence[str] = (),
        samples: int = 512,
    ) -> None:
        super().__init__()
        self.projection = projection
        self.frozen = frozen
        self.samples = samples
        self.memories: dict[str, Tensor] = {}

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        body = strategy.model.body
        for name, memory in self.memories.items():
            projector = self.projection.projector(memory.to(strategy.device))
            body.set_submodule(
                name, ProjectedLayer(body.get_submodule(name), projector)
            )

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        body = strategy.model.body
        for name in self.memories:
            body.set_submodule(name, body.get_submodule(name).fold())
        layers = {
            name: layer
            for name, layer in weight_layers(body).items()
            if name in self.memories
            or (layer.weight.requires_grad and name not in self.frozen)
        }
        for name, moments in self._input_moments(strategy, layers).items():
            memory = self.memories.get(name)
            memory = None if memory is None else memory.to(strategy.device)
            self.memories[name] = self.projection.remember(memory, moments)
        body.requires_grad_(False).zero_grad()

    @torch.no_grad()
    def _input_moments(
        self, strategy: Any, layers: dict[str, nn.Module]
    ) -> dict[str, Tensor]:
        moments: dict[str, Tensor] = {}

        def record(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
            vectors = Operation.of(layer).input_vectors(inputs[0])
            moments[name] = moments.get(name, 0) + vectors.T @ vectors

        model, dataset = strategy.model, strategy.experience.dataset.eval()
        hooks = [
            layer.register_forward_pre_hook(partial(record, name))
            for name, layer in layers.items()
        ]
        model.eval()
        try:
            for rows in random_rows(len(dataset), self.samples).split(128):
                x, _ = take(dataset, rows, strategy.device)
                model.encode(x, current_task(strategy))
        finally:
            model.train()
            for hook in hooks:
                hook.remove()
        return moments
