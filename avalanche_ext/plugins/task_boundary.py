"""Tells a model when a task is over."""

from typing import Any

from avalanche.core import SupervisedPlugin

from avalanche_ext.plugins.task_data import current_task

__all__ = ["TaskBoundaryPlugin"]


class TaskBoundaryPlugin(SupervisedPlugin):
    """Calls the model's ``finish_task``, and refuses a task that is already over."""

    def __init__(self) -> None:
        super().__init__()
        self.finished: set[int] = set()

    def before_train_dataset_adaptation(self, strategy: Any, **kwargs: Any) -> None:
        if (task := current_task(strategy)) in self.finished:
            raise ValueError(
                f"Task {task} has been learned already. This strategy is "
                "task-incremental, so each experience needs a task label of its own: "
                "build Avalanche's benchmarks with return_task_id=True."
            )

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        task = current_task(strategy)
        strategy.model.finish_task(task)
        self.finished.add(task)
