"""Sends the state of the hypergraph to the loggers."""

from typing import Any

from avalanche.core import SupervisedPlugin
from avalanche.evaluation.metric_results import MetricValue
from avalanche.logging import TextLogger

from avalanche_ext.evaluation.figures import matrix_image
from avalanche_ext.plugins.task_data import current_task

__all__ = ["HypergraphMetricsPlugin"]


class HypergraphMetricsPlugin(SupervisedPlugin):
    """After each task: the skill count, the diversity gain and the incidence matrix."""

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        hypergraph = strategy.model.hypergraph
        values: dict[str, Any] = {
            "Skills": len(hypergraph),
            "DiversityGain": hypergraph.diversity_gain(current_task(strategy)),
        }
        # Drawing takes a tenth of a second, and a text logger cannot show the result.
        if not all(isinstance(log, TextLogger) for log in strategy.evaluator.loggers):
            values["Incidence"] = matrix_image(
                hypergraph.incidence().cpu(),
                title="Skills of each task",
                xlabel="Skill",
                ylabel="Task",
            )
        for name, value in values.items():
            strategy.evaluator.publish_metric_value(
                MetricValue(self, f"Hypergraph/{name}", value, len(hypergraph.members))
            )
