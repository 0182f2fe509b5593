"""Pretrains a frozen encoder on the first task's graph."""

from collections.abc import Callable
from typing import Any

from avalanche.core import SupervisedPlugin

from avalanche_ext.models.graph.backbones import Backbone
from avalanche_ext.models.graph.triplets import pretrain_on_triplets
from avalanche_ext.plugins.graph_experience import labelled_nodes
from benchmarks_graph.snapshot import Snapshot

__all__ = ["EncoderPretrainingPlugin"]


class EncoderPretrainingPlugin(SupervisedPlugin):
    """Trains ``model.encoder`` without labels before the first task, then freezes it.

    It works with any :class:`PerTaskModel` that has an ``encoder``.

    :param epochs: steps of pretraining. 0 keeps the random encoder.
    :param objective: called as ``objective(encoder, graph, epochs)``.
    """

    def __init__(
        self,
        epochs: int = 100,
        objective: Callable[[Backbone, Snapshot, int], None] = pretrain_on_triplets,
    ) -> None:
        super().__init__()
        self.epochs = epochs
        self.objective = objective

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        model = strategy.model
        if len(model.classes.tasks) == 1:
            graph = model.scaled(labelled_nodes(strategy.experience).snapshot)
            self.objective(model.encoder.requires_grad_(True), graph, self.epochs)
            model.encoder.requires_grad_(False)
            model.forget_encodings()
