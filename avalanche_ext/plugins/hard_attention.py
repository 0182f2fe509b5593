"""The training rules of HAT, for a ``HardAttentionNetwork``."""

from typing import Any

from avalanche.core import SupervisedPlugin

from avalanche_ext.plugins.task_data import current_task

__all__ = ["HardAttentionPlugin"]


class HardAttentionPlugin(SupervisedPlugin):
    """Sharpens the gates through each epoch, and charges for newly opened units.

    :param sparsity: the weight of that charge.
    :param max_sharpness: the slope of the gates at the end of an epoch.
    """

    def __init__(self, sparsity: float, max_sharpness: float) -> None:
        super().__init__()
        if sparsity < 0 or max_sharpness < 1:
            raise ValueError("HAT needs sparsity ≥ 0 and max_sharpness ≥ 1.")
        self.sparsity = sparsity
        self.max_sharpness = max_sharpness

    def before_training_iteration(self, strategy: Any, **kwargs: Any) -> None:
        steps = max(len(strategy.dataloader) - 1, 1)
        progress = strategy.clock.train_epoch_iterations / steps
        low = 1 / self.max_sharpness
        strategy.model.sharpness = low + (self.max_sharpness - low) * progress

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        opened = strategy.model.new_capacity(current_task(strategy))
        strategy.loss += self.sparsity * opened

    def after_backward(self, strategy: Any, **kwargs: Any) -> None:
        strategy.model.compensate(current_task(strategy), self.max_sharpness)
