"""A terminal log with one line for each evaluation."""

from typing import Any

from avalanche.evaluation.metric_results import MetricValue
from avalanche.logging import BaseLogger

__all__ = ["ConsoleLogger"]


class ConsoleLogger(BaseLogger):
    """Prints whole-stream figures. Avalanche's loggers print every epoch."""

    def after_eval(self, strategy: Any, values: list[MetricValue]) -> None:
        numbers = [v for v in values if isinstance(v.value, float)]
        if numbers:
            print("  ".join(f"{v.name} {v.value:.4f}" for v in numbers))
