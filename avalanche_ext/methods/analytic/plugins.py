"""Per-node routing: each node is classified on its own among all classes seen."""

from typing import Any

import torch
from torch import Tensor

from avalanche_ext.methods.analytic.ridge_router import RidgeRouter
from avalanche_ext.models.graph.class_book import ClassBook, names_in
from avalanche_ext.models.graph.logits import for_evaluation
from avalanche_ext.models.graph.node_encoder import cursor_of
from avalanche_ext.plugins.base import Strategy
from avalanche_ext.plugins.graph_experience import LabelledNodes, labelled_nodes
from avalanche_ext.plugins.routing import RoutingPlugin

__all__ = ["NodeRoutingPlugin"]


class NodeRoutingPlugin(RoutingPlugin):
    """Answers class-IL evaluation from a :class:`RidgeRouter`, for any graph model.

    It reads each task's training and validation nodes once, and keeps only sums.

    :param router: by default a new one, with 2,048 random features.
    :param classes: the classes that ``router`` has learned already.
    """

    routing = "node"

    def __init__(
        self, router: RidgeRouter | None = None, classes: ClassBook | None = None
    ) -> None:
        super().__init__()
        self.router = router
        self.classes = classes or ClassBook()

    def add_task(self, strategy: Strategy[Any], nodes: LabelledNodes) -> None:
        self.classes.add_task(names_in(strategy.experience))
        if self.router is None:
            self.router = RidgeRouter(nodes.snapshot.num_features)
        self._learn(strategy, nodes)

    def extend_task(self, strategy: Strategy[Any], nodes: LabelledNodes) -> None:
        assert self.router is not None
        self.router.forget(nodes.snapshot, *self._cache_learned)
        self._learn(strategy, nodes)

    def _learn(self, strategy: Strategy[Any], nodes: LabelledNodes) -> None:
        assert self.router is not None
        experience = strategy.experience
        held_out = labelled_nodes(experience.benchmark.valid_stream[experience.stage])
        self._cache_learned = self.router.to(strategy.device).learn(
            nodes.snapshot, self._rows_by_class(nodes), self._rows_by_class(held_out)
        )

    def answering_parameter_count(self, strategy: Strategy[Any]) -> int | None:
        """The size of the router's weights, if it answers in the model's place."""
        graph = cursor_of(strategy.model).graph
        if self.router is None or (graph is not None and graph.setting != "class-il"):
            return None
        return self.router.inference_parameter_count()

    def before_eval_forward(self, strategy: Strategy[Any], **kwargs: Any) -> None:
        strategy.model.is_bypassed = True

    def after_eval_forward(self, strategy: Strategy[Any], **kwargs: Any) -> None:
        strategy.model.is_bypassed = False
        graph, nodes = strategy.experience.graph, strategy.mb_x
        if self.router is None or not self.classes.names or graph.setting != "class-il":
            return
        known = range(len(self.classes.names))
        logits = torch.zeros(len(nodes), len(known), device=nodes.device)
        parts, has_arrived = cursor_of(strategy.model).locate_all(nodes)
        found = self.router.joint_logits([(part, rows) for part, _, rows in parts])
        logits[torch.cat([positions for _, positions, _ in parts])] = found.to(logits)
        logits = self.classes.as_logits(logits, graph, known)
        strategy.mb_output = for_evaluation(logits, has_arrived)

    def _rows_by_class(self, nodes: LabelledNodes) -> dict[int, Tensor]:
        return {
            number: nodes.rows[nodes.classes == position]
            for position, number in enumerate(self.classes.tasks[-1])
        }
