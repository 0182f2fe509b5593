"""Models whose evaluation costs the same, however many tasks they hold."""

from typing import Any

import torch
from avalanche.models import DynamicModule
from torch import nn
from typing_extensions import Self

__all__ = ["Settled", "TaskParts"]


class Settled(nn.Module):
    """A module that gains no parameter in evaluation, and so need move only once.

    Avalanche calls ``to(device)`` before each evaluated experience, which would visit
    every task's parameters.
    """

    #: The arguments of the latest move, if it was made in this evaluation.
    _cache_move: tuple | None = None

    def to(self, *place: Any, **options: Any) -> Self:
        is_plain = (
            len(place) == 1 and isinstance(place[0], torch.device) and not options
        )
        if not (is_plain and place == self._cache_move):
            super().to(*place, **options)
            self._cache_move = place if is_plain and not self.training else None
        return self

    def train(self, mode: bool = True) -> Self:
        self._cache_move = None
        return super().train(mode)

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        self._cache_move = None
        return super()._apply(*arguments, **options)


class TaskParts(DynamicModule, nn.ModuleList):
    """A module for each task. Avalanche's adaptation need not go through them."""

    def __init__(self, modules: Any = ()) -> None:
        DynamicModule.__init__(self, auto_adapt=False)
        self.extend(modules)
