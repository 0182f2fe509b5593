"""An upper bound: evaluation that is told each node's task."""

from typing import Any

from avalanche.core import SupervisedPlugin

from avalanche_ext.models.graph.logits import keep_only

__all__ = ["TaskOraclePlugin"]


class TaskOraclePlugin(SupervisedPlugin):
    """Rules out the classes of other tasks, in evaluation only."""

    def after_eval_forward(self, strategy: Any, **kwargs: Any) -> None:
        logits, experience = strategy.mb_output, strategy.experience
        # Columns past the graph's classes mark nodes that have not arrived.
        beyond = range(experience.graph.num_classes, logits.shape[1])
        if experience.graph.setting == "class-il":
            columns = [*experience.classes_in_this_experience, *beyond]
            strategy.mb_output = keep_only(logits, columns)
