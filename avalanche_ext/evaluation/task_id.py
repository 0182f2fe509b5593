"""How often a routing model sends a sample to its own task."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import MetricValue

__all__ = ["TaskIdAccuracy"]


class TaskIdAccuracy(PluginMetric[dict[str, float]]):
    """The share of samples whose predicted class belongs to their own task.

    It is a mean over the learned tasks in a stream's latest evaluation, emitted as
    ``TaskIdAccuracy/<stream>``. Only models whose ``infers_task`` is true have one.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self._learned: set[int] = set()
        self._shares: dict[str, dict[int, float]] = defaultdict(dict)
        self._hits = self._total = 0

    def result(self) -> dict[str, float]:
        return {stream: fmean(tasks.values()) for stream, tasks in self._shares.items()}

    def before_training_exp(self, strategy: Any) -> None:
        self._learned.add(strategy.experience.current_experience)
        self._shares.clear()

    def before_eval_exp(self, strategy: Any) -> None:
        self._hits = self._total = 0

    def after_eval_iteration(self, strategy: Any) -> None:
        experience = strategy.experience
        if (
            getattr(strategy.model, "infers_task", False)
            and experience.current_experience in self._learned
        ):
            predicted = strategy.mb_output.argmax(dim=1)
            own = predicted.new_tensor(experience.classes_in_this_experience)
            self._hits += int((predicted[:, None] == own).sum())
            self._total += len(predicted)

    def after_eval_exp(self, strategy: Any) -> None:
        if self._total:
            experience = strategy.experience
            shares = self._shares[experience.origin_stream.name]
            shares[experience.current_experience] = self._hits / self._total

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        step = strategy.clock.train_iterations
        return [
            MetricValue(self, f"TaskIdAccuracy/{stream}", share, step)
            for stream, share in self.result().items()
        ]
