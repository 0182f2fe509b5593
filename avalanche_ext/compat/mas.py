"""MAS that survives a loss of exactly zero.

``MASPlugin.before_backward`` tests ``if not strategy.loss`` and raises on a batch
that is fitted perfectly. Upstream fix: test ``strategy.loss is None``.
"""

from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from avalanche.training.plugins import MASPlugin

__all__ = ["NonZeroLossPlugin"]


class NonZeroLossPlugin(SupervisedPlugin):
    """Starts MAS's loss at the smallest float, which changes no gradient."""

    def after_forward(self, strategy: Any, **kwargs: Any) -> None:
        # Plugins are protocols, for which isinstance is too slow for every step.
        if any(MASPlugin in type(plugin).__mro__ for plugin in strategy.plugins):
            strategy.loss += torch.finfo(strategy.loss.dtype).tiny
