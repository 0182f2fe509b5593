"""How a run trains and scores a strategy, whoever built it."""

from typing import Any

from avalanche.logging import BaseLogger
from avalanche.training import JointTraining
from avalanche.training.plugins import EvaluationPlugin

from avalanche_ext.core.task_kinds import NODE_CLASSES, TaskKind
from avalanche_ext.evaluation import continual_metrics
from avalanche_ext.experiments.costs import Costs
from benchmarks_graph.scenarios.node_streams import joined

__all__ = [
    "attach_scorer",
    "joined_if_possible",
    "make_scorer",
    "routing_of",
    "scorer_of",
    "steps_of",
]

#: In a larger graph, a task's own work outweighs that of Avalanche's loop.
_MOST_JOINED_NODES = 50_000
_OWN_METRICS = set(map(type, continual_metrics()))


def _step_hook(name: str) -> Any:
    def hook(scorer: Any, strategy: Any, **kwargs: Any) -> None:
        # Our metrics and a run's loggers have no use for these hooks.
        if scorer._metric_values or not set(map(type, scorer.metrics)) <= _OWN_METRICS:
            scorer._update_metrics_and_loggers(strategy, name)

    return hook


class _Scorer(EvaluationPlugin):
    """Avalanche's evaluator copies the experience in every hook of every step."""

    before_forward = _step_hook("before_forward")
    after_forward = _step_hook("after_forward")
    before_backward = _step_hook("before_backward")
    after_backward = _step_hook("after_backward")
    before_update = _step_hook("before_update")
    after_update = _step_hook("after_update")
    after_training_iteration = _step_hook("after_training_iteration")


def make_scorer(kind: TaskKind) -> EvaluationPlugin:
    """The evaluator of a run. It carries the run's costs into checkpoints."""
    metrics = continual_metrics(kind.is_balanced)
    # A run from a saved model trains every task of its stream, known or not.
    metrics[0].counts_loaded_tasks = False
    scorer = _Scorer(metrics, loggers=[BaseLogger()], collect_all=False)
    scorer.costs = Costs()
    return scorer


def attach_scorer(strategy: Any, scorer: EvaluationPlugin) -> None:
    """Let ``scorer`` watch a strategy that has kept an evaluator of its own."""
    if scorer not in strategy.plugins:
        strategy.plugins.insert(strategy.plugins.index(strategy.evaluator), scorer)


def scorer_of(strategy: Any) -> Any:
    """What :func:`make_scorer` made. Loading a checkpoint replaces it with a copy."""
    evaluators = (p for p in strategy.plugins if isinstance(p, EvaluationPlugin))
    return next(plugin for plugin in evaluators if hasattr(plugin, "costs"))


def steps_of(strategy: Any, benchmark: Any) -> list[list[Any]]:
    """The experiences of each call of ``train``."""
    stream = list(benchmark.train_stream)
    return [stream] if isinstance(strategy, JointTraining) else [[e] for e in stream]


def routing_of(strategy: Any) -> str:
    """How it finds a sample's task: by ``node``, ``pooled``, or told the ``task``."""
    declared = [
        getattr(part, "routing", None) for part in (strategy, *strategy.plugins)
    ]
    return next((kind for kind in ("task", "pooled") if kind in declared), "node")


def joined_if_possible(strategy: Any, benchmark: Any, experiences: Any) -> Any:
    """What one of our methods evaluates to score these experiences.

    Where a node's answer does not depend on its task or its batch, small tasks share
    one batch. A hundred tasks would otherwise go through Avalanche's loop 5,050 times.
    """
    can_join = (
        getattr(benchmark, "task_kind", None) is NODE_CLASSES
        and benchmark.graph.setting == "class-il"
        and routing_of(strategy) == "node"
        and benchmark.graph.num_nodes <= min(strategy.eval_mb_size, _MOST_JOINED_NODES)
    )
    return joined(list(experiences)) if can_join else experiences
