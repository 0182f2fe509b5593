"""Graph2Hyper's class prototypes, and the gate that mixes them for each node.

Matrices here have a column for each node: with only a few classes, products and
the softmax run several times faster that way round.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from avalanche_ext.core.large_arrays import LARGE, as_columns
from benchmarks_graph.graph.adjacency import Adjacency
from benchmarks_graph.graph.snapshot import Features
from benchmarks_graph.graph.sparse import SparseMatrix

__all__ = ["ClassPrototypes", "DenseInputs", "GateInputs", "gate_inputs"]


class DenseInputs(NamedTuple):
    """What the gate reads, with a column for each node."""

    columns: Tensor

    def select(self, rows: Tensor) -> "DenseInputs":
        return DenseInputs(as_columns(self.columns, rows))

    def weighted_by(self, weight: Tensor) -> Tensor:
        weight = weight.flatten(1).to(self.columns.device)
        if self.columns.numel() < LARGE:
            return weight @ self.columns
        # The softmax reads only differences, so two classes need one product.
        return pad((weight[1:] - weight[0]) @ self.columns, (0, 0, 1, 0))


class _SparseInputs(NamedTuple):
    """Propagating sparse features makes them dense, so this weights them first."""

    x: SparseMatrix
    adjacency: Adjacency
    steps: int
    rows: Tensor | None = None

    def select(self, rows: Tensor) -> "_SparseInputs":
        return self._replace(rows=rows)

    def weighted_by(self, weight: Tensor) -> Tensor:
        scores = self.x @ weight.to(self.x.device).flatten(0, 1).T
        if self.steps:
            own, around = scores.unflatten(1, (-1, 2)).unbind(2)
            scores = own + self.adjacency.propagate(around, self.steps)
        return (scores if self.rows is None else scores.index_select(0, self.rows)).T


GateInputs = DenseInputs | _SparseInputs


def gate_inputs(x: Features, adjacency: Adjacency, steps: int) -> GateInputs:
    """The matrix ``[X, Â^steps X]``, or X alone if ``steps`` is 0."""
    if isinstance(x, SparseMatrix):
        return _SparseInputs(x, adjacency, steps)
    if steps:
        x = torch.cat([x, adjacency.propagate(x, steps)], dim=1)
    return DenseInputs(x.T)


class ClassPrototypes(nn.Module):
    """Eq. 3: a node's bias is ``softmax(ψ(x)) Λ``, with one row of Λ for a class.

    :param views: how many views of its features a node shows the gate ψ. With none,
        every node mixes the prototypes equally.
    """

    def __init__(
        self, num_classes: int, views: int, num_features: int, encoding_size: int
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(num_classes, views, num_features))
        self.bias = nn.Parameter(torch.zeros(num_classes, 1), requires_grad=views > 0)
        self.prototypes = nn.Parameter(torch.randn(num_classes, encoding_size) * 0.01)

    def forward(self, inputs: GateInputs, head: Tensor) -> Tensor:
        """``[C, nodes]``: what each node's bias adds to the logits of ``head``.

        ``W (S Λ)ᵀ`` is computed as ``(W Λᵀ) Sᵀ``, which builds no bias vectors.
        """
        scores: Tensor = self.bias
        if self.weight.numel():
            scores = scores + inputs.weighted_by(self.weight).to(scores.device)
        return head @ self.prototypes.T @ scores.softmax(dim=0)
