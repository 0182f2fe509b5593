"""Replay of small graphs that are kept apart from the benchmark's: ER-GNN and SSM."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor

from avalanche_ext.models.graph.memory_selection import best_covering, sparsified
from avalanche_ext.plugins.graph_experience import LabelledNodes, labelled_nodes
from benchmarks_graph.adjacency import Adjacency
from benchmarks_graph.snapshot import Snapshot

__all__ = ["ERGNNPlugin", "SSMPlugin"]


class _SubgraphReplayPlugin(SupervisedPlugin):
    """Mixes the loss on a memory graph into each step, as one more set of classes.

    :param memories: nodes to keep of each class.
    """

    def __init__(self, memories: int) -> None:
        super().__init__()
        if memories < 1:
            raise ValueError(f"memories must be at least 1, not {memories}.")
        self.memories = memories
        self.memory: Snapshot | None = None
        #: ``[3, kept]``: each kept node's row in the memory, label and task label.
        self.samples = torch.empty(3, 0, dtype=torch.long)
        self._num_classes = 0

    def _choose(self, nodes: LabelledNodes, position: int) -> Tensor:
        raise NotImplementedError

    def _cut_out(self, snapshot: Snapshot, rows: Tensor, model: Any) -> tuple:
        raise NotImplementedError

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        if self.memory is not None:
            rows, labels, tasks = self.samples.to(strategy.device)
            scores = strategy.model.encoder.on(self.memory, strategy.device)[rows]
            replayed = strategy._criterion(strategy.model.mask(scores, tasks), labels)
            current = len(strategy.experience.graph_classes)
            share = self._num_classes / (self._num_classes + current)
            strategy.loss = (1 - share) * strategy.loss + share * replayed

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        experience, nodes = strategy.experience, labelled_nodes(strategy.experience)
        own = experience.classes_in_this_experience
        chosen = [self._choose(nodes, position) for position in range(len(own))]
        labels = torch.cat(
            [torch.full_like(r, c) for r, c in zip(chosen, own, strict=True)]
        )
        part, rows = self._cut_out(nodes.snapshot, torch.cat(chosen), strategy.model)
        if self.memory is not None:
            rows = rows + self.memory.num_nodes
            part = _side_by_side(self.memory, part)
        tasks = torch.full_like(rows, experience.task_label)
        self.memory = part
        self.samples = torch.cat([self.samples, torch.stack([rows, labels, tasks])], 1)
        self._num_classes += len(own)


def _side_by_side(first: Snapshot, second: Snapshot) -> Snapshot:
    is_dense = isinstance(first.x, np.ndarray)
    x = (np.vstack if is_dense else sp.vstack)([first.x, second.x])
    matrices = [first.adjacency.matrix, second.adjacency.matrix]
    return Snapshot(x, Adjacency(sp.block_diag(matrices, format="csr")))


class ERGNNPlugin(_SubgraphReplayPlugin):
    """From "Overcoming Catastrophic Forgetting in Graph Neural Networks with
    Experience Replay": nodes chosen by coverage, replayed without edges.

    :param radius: how near another class's node must be to count against a node, as
        a quantile of the distances between classes.
    """

    def __init__(self, memories: int = 100, radius: float = 0.1) -> None:
        super().__init__(memories)
        self.radius = radius

    def _choose(self, nodes: LabelledNodes, position: int) -> Tensor:
        is_own = nodes.classes == position
        own, others = nodes.rows[is_own], nodes.rows[~is_own]
        return best_covering(nodes.snapshot, own, others, self.memories, self.radius)

    def _cut_out(self, snapshot: Snapshot, rows: Tensor, model: Any) -> tuple:
        no_edges = Adjacency.of(torch.empty(2, 0), len(rows))
        return Snapshot(snapshot.x[rows.numpy()], no_edges), torch.arange(len(rows))


class SSMPlugin(_SubgraphReplayPlugin):
    """From "Sparsified Subgraph Memory for Continual Graph Representation Learning":
    random nodes, each with a uniformly thinned computation graph.

    :param neighbours: how many to keep for a node, at each hop.
    """

    def __init__(self, memories: int = 100, neighbours: int = 5) -> None:
        super().__init__(memories)
        self.neighbours = neighbours

    def _choose(self, nodes: LabelledNodes, position: int) -> Tensor:
        own = nodes.rows[nodes.classes == position]
        return own[torch.randperm(len(own))[: self.memories]]

    def _cut_out(self, snapshot: Snapshot, rows: Tensor, model: Any) -> tuple:
        fanouts = [self.neighbours] * model.encoder.backbone.layers
        return sparsified(snapshot, rows, fanouts)
