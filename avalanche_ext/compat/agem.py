"""AGEM that can be saved.

``AGEMPlugin.buffer_dliter`` is a generator, which nothing can pickle.
Upstream fix: drop it in ``__getstate__`` and rebuild it in ``__setstate__``.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from avalanche.core import SupervisedPlugin
from avalanche.training.plugins import AGEMPlugin

__all__ = ["PicklableMemoryPlugin"]


class PicklableMemoryPlugin(SupervisedPlugin):
    """Swaps AGEM's generator, before its first use, for one that can be pickled."""

    def after_training(self, strategy: Any, **kwargs: Any) -> None:
        for plugin in strategy.plugins:
            if isinstance(plugin, AGEMPlugin) and plugin.buffer_dataloader is not None:
                plugin.buffer_dliter = _Restarting(plugin.buffer_dataloader)


class _Restarting:
    """Iterates over a loader, and starts again after being pickled."""

    def __init__(self, loader: Iterable) -> None:
        self._loader = loader
        self._cache_batches: Iterator | None = None

    def __next__(self) -> Any:
        self._cache_batches = self._cache_batches or iter(self._loader)
        return next(self._cache_batches)

    def __reduce__(self) -> tuple:
        return type(self), (self._loader,)
