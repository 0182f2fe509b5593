"""The accuracy matrix, and the figures that the papers read from it."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
import torch
from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import MetricValue
from avalanche.logging import TensorboardLogger, WandBLogger
from torch import Tensor

from avalanche_ext.evaluation.figures import matrix_image

__all__ = ["AccuracyMatrix"]

Row = dict[int, float]


class AccuracyMatrix(PluginMetric[dict[str, list[list[float | None]]]]):
    """Accuracy on each task after each task, kept apart for each stream.

    After an evaluation that covers every task learned so far, it emits
    ``AverageAccuracy/<stream>``, the mean over those tasks, and
    ``BackwardTransfer/<stream>``, the mean change of an earlier task since it was
    learned (negative means forgetting). ``AccuracyMatrix/<stream>`` is a picture.

    :param balanced: score a task by the mean of its classes' recalls, as CGLB does,
        and not by the share of its samples that are right.
    """

    def __init__(self, balanced: bool = False) -> None:
        super().__init__()
        self.balanced = balanced
        self.reset()

    def reset(self) -> None:
        #: The tasks that each training step brought: one, or all for joint training.
        self._steps: list[list[int]] = []
        self._rows: dict[str, dict[int, Row]] = defaultdict(dict)
        self._cache_batches: list[tuple[Tensor, Tensor]] = []
        self._evaluated: set[str] = set()

    def result(self) -> dict[str, list[list[float | None]]]:
        return {stream: self.matrix(stream) for stream in self._rows}

    def matrix(self, stream: str = "test") -> list[list[float | None]]:
        """Row i holds the tasks learned by step i; None was never evaluated."""
        rows = self._rows.get(stream, {})
        return [
            [rows.get(step, {}).get(task) for task in self._learned(step + 1)]
            for step in range(len(self._steps))
        ]

    def average_accuracy(self, stream: str = "test") -> float | None:
        """The mean of the last row, or None while it has a gap."""
        last = self._rows.get(stream, {}).get(len(self._steps) - 1, {})
        tasks = self._learned(len(self._steps))
        if not tasks or any(task not in last for task in tasks):
            return None
        return fmean(last[task] for task in tasks)

    def backward_transfer(self, stream: str = "test") -> float | None:
        """None if there is no earlier task, or a needed entry is missing."""
        rows = self._rows.get(stream, {})
        try:
            changes = [
                rows[len(self._steps) - 1][task] - rows[step][task]
                for step, tasks in enumerate(self._steps[:-1])
                for task in tasks
            ]
        except KeyError:
            return None
        return fmean(changes) if changes else None

    def _learned(self, steps: int) -> list[int]:
        return list(dict.fromkeys(t for tasks in self._steps[:steps] for t in tasks))

    def before_training_exp(self, strategy: Any) -> None:
        # JointTraining fires this hook for the first of its experiences alone.
        experiences = getattr(strategy, "_experiences", [strategy.experience])
        self._steps.append([e.current_experience for e in experiences])

    def before_eval(self, strategy: Any) -> None:
        self._evaluated = set()

    def before_eval_exp(self, strategy: Any) -> None:
        self._cache_batches = []

    def after_eval_iteration(self, strategy: Any) -> None:
        is_right = strategy.mb_output.argmax(dim=1) == strategy.mb_y
        self._cache_batches.append((strategy.mb_y.cpu(), is_right.cpu()))

    def after_eval_exp(self, strategy: Any) -> list[MetricValue] | None:
        if not self._cache_batches:
            return None
        labels, is_right = map(torch.cat, zip(*self._cache_batches, strict=True))
        self._cache_batches = []
        groups = labels if self.balanced else torch.zeros_like(labels)
        sizes = groups.bincount()
        hits = groups.bincount(weights=is_right.double())
        accuracy = (hits / sizes)[sizes > 0].mean().item()

        stream = strategy.experience.origin_stream.name
        task = strategy.experience.current_experience
        self._rows[stream].setdefault(len(self._steps) - 1, {})[task] = accuracy
        self._evaluated.add(stream)
        name = f"TaskAccuracy/{stream}/{task:03d}"
        return [MetricValue(self, name, accuracy, strategy.clock.train_iterations)]

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        values: dict[str, Any] = {}
        for stream in sorted(self._evaluated):
            if (average := self.average_accuracy(stream)) is not None:
                values[f"AverageAccuracy/{stream}"] = average
                values[f"BackwardTransfer/{stream}"] = self.backward_transfer(stream)
                if _shows_pictures(strategy):
                    values[f"AccuracyMatrix/{stream}"] = self._picture(stream)
        return [
            MetricValue(self, name, value, strategy.clock.train_iterations)
            for name, value in values.items()
            if value is not None
        ]

    def _picture(self, stream: str) -> Any:
        rows = self.matrix(stream)
        square = [row + [None] * (len(rows[-1]) - len(row)) for row in rows]
        return matrix_image(
            np.array(square, dtype=float),
            title=f"Accuracy, {stream} stream",
            xlabel="task evaluated",
            ylabel="after learning task",
        )


def _shows_pictures(strategy: Any) -> bool:
    # Drawing takes longer than a whole Graph2Hyper task, so it waits for a viewer.
    loggers = strategy.evaluator.loggers
    return any(
        isinstance(logger, TensorboardLogger | WandBLogger) for logger in loggers
    )
