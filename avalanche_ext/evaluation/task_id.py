"""How often a routing model sends a sample to its own task."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import MetricValue

from avalanche_ext.core.experiences import complete, is_piece, parts_of, task_of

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
        #: For each stream and task, the hits and the samples.
        self._counts: dict[tuple[str, int | None], list[int]] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Checkpoints of the first release hold shares, under another name.
        shares = state.get("_shares", {})
        self._counts = state.get("_counts") or {
            (stream, task): [share, 1]
            for stream in shares
            for task, share in shares[stream].items()
        }

    def result(self) -> dict[str, float]:
        shares = defaultdict(list)
        for (stream, _), (hits, total) in self._counts.items():
            shares[stream].append(hits / total)
        return {stream: fmean(tasks) for stream, tasks in shares.items()}

    def before_training_exp(self, strategy: Any) -> None:
        self.reset()

    def before_eval(self, strategy: Any) -> None:
        self._cache_begun: set[tuple] = set()

    def after_eval_iteration(self, strategy: Any) -> None:
        model, stream = strategy.model, strategy.experience.origin_stream.name
        if not getattr(model, "infers_task", False):
            return
        has_learned = getattr(model, "has_learned", lambda experience: True)
        predicted = strategy.mb_output.argmax(dim=1).cpu().numpy()
        for part, rows in parts_of(strategy.experience):
            if has_learned(part):
                key, own = (stream, task_of(part)), list(_classes_of_task(part))
                if key not in self._cache_begun:
                    self._cache_begun.add(key)
                    self._counts[key] = [0, 0]
                self._counts[key][0] += int((predicted[rows, None] == own).sum())
                self._counts[key][1] += len(predicted[rows])

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        step = strategy.clock.train_iterations
        return [
            MetricValue(self, f"TaskIdAccuracy/{stream}", share, step)
            for stream, share in self.result().items()
        ]


def _classes_of_task(experience: Any) -> Any:
    if is_piece(experience) and experience.origin_experience is not None:
        return _classes_of_task(experience.origin_experience)
    return complete(experience).classes_in_this_experience
