"""Evaluation that leaves the random state as it found it.

Each of Avalanche's evaluation loaders draws a seed from torch's global generator, so
how often a strategy is evaluated changes what it learns.
Upstream fix: run ``BaseTemplate.eval`` under ``torch.random.fork_rng``.
"""

from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor

__all__ = ["KeepRandomStatePlugin"]


class KeepRandomStatePlugin(SupervisedPlugin):
    """Restores torch's random state after each evaluation."""

    _cache_state: Tensor

    def before_eval(self, strategy: Any, **kwargs: Any) -> None:
        self._cache_state = torch.get_rng_state()

    def after_eval(self, strategy: Any, **kwargs: Any) -> None:
        torch.set_rng_state(self._cache_state)
