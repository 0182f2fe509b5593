"""Stops training when the loss is no longer a number."""

import math
from typing import Any

import torch
from torch import Tensor

from avalanche_ext.plugins.base import MethodPlugin, Strategy, Turn

__all__ = ["FiniteLossPlugin"]

_MOST_UNREAD = 200


class FiniteLossPlugin(MethodPlugin):
    """Raises ``FloatingPointError`` before a NaN or infinite loss reaches weights.

    Reading a loss would wait for a GPU. There it reads them every 200 steps and when an
    experience ends, so the weights are lost, but no checkpoint or result is.
    """

    turn = Turn.CHECK
    #: The epoch and the loss of each step on a GPU since the last reading.
    _cache_unread: tuple[tuple[int, Tensor], ...] = ()

    def before_training_exp(self, strategy: Strategy[Any], **kwargs: Any) -> None:
        self._cache_unread = ()

    def before_update(self, strategy: Strategy[Any], **kwargs: Any) -> None:
        loss, epoch = strategy.loss, strategy.clock.train_exp_epochs
        if loss.is_cuda:
            self._cache_unread += ((epoch, loss.detach().reshape(())),)
            if len(self._cache_unread) >= _MOST_UNREAD:
                self._read(strategy)
        elif not math.isfinite(value := loss.item()):
            raise _failure(strategy, value, epoch, _cause(strategy))

    def after_training_exp(self, strategy: Strategy[Any], **kwargs: Any) -> None:
        if self._cache_unread:
            self._read(strategy)

    def _read(self, strategy: Strategy[Any]) -> None:
        epochs, losses = zip(*self._cache_unread, strict=True)
        self._cache_unread = ()
        for epoch, value in zip(epochs, torch.stack(losses).tolist(), strict=True):
            if not math.isfinite(value):
                advice = "lower the learning rate, or run on the CPU to learn the cause"
                raise _failure(strategy, value, epoch, advice)


def _failure(strategy: Strategy[Any], loss: float, epoch: int, why: str) -> Exception:
    return FloatingPointError(
        f"The loss became {loss} in epoch {epoch} of experience "
        f"{strategy.clock.train_exp_counter}: {why}."
    )


def _cause(strategy: Strategy[Any]) -> str:
    if isinstance(strategy.mb_x, Tensor) and not strategy.mb_x.isfinite().all():
        return "the inputs hold NaN or infinite values"
    if not strategy.mb_output.isfinite().all():
        return "the model's output overflowed. Lower the learning rate"
    return (
        "the model's output is finite, so the criterion or a plugin's penalty "
        "overflowed. Lower its weight or the learning rate"
    )
