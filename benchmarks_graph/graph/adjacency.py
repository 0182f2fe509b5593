"""A graph's edges, in the forms that message passing needs."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from typing_extensions import Self

from avalanche_ext.core.devices import to_device
from benchmarks_graph.graph.sparse import SparseMatrix

__all__ = ["Adjacency", "edge_matrix"]

#: Edges converted at a time, which bounds the memory beside the result.
_EDGES_AT_ONCE = 20_000_000


def edge_matrix(edge_index: Tensor, num_nodes: int) -> sp.csr_array:
    """A boolean matrix with a row per target, without repeats or self loops."""
    matrix = sp.csr_array((num_nodes, num_nodes), dtype=bool)
    for edges in edge_index.cpu().split(_EDGES_AT_ONCE, dim=1):
        source, target = edges.int().numpy()
        # A loop is stored as False, which the sum drops.
        entries = source != target, (target, source)
        matrix = matrix + sp.csr_array(entries, shape=matrix.shape)
    return matrix


class Adjacency:
    """Edges, with the degrees that normalise them.

    :param matrix: ``[N, N]``; row i holds the nodes that send to i.
    :param degree: each node's in-degree in the whole graph, if this is a part of it.
    """

    def __init__(
        self,
        matrix: sp.csr_array,
        degree: np.ndarray | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.matrix = matrix
        self.degree = np.diff(matrix.indptr) if degree is None else degree
        self.device = torch.device(device)

    @classmethod
    def of(cls, edges: Tensor | Self, num_nodes: int) -> Self:
        """Accept PyG's ``[2, E]`` edge index, or edges that are prepared already."""
        if isinstance(edges, Tensor):
            return cls(edge_matrix(edges, num_nodes), device=edges.device)
        return edges

    @cached_property
    def edge_index(self) -> Tensor:
        entries = self.matrix.tocoo()
        pairs = torch.from_numpy(np.stack([entries.col, entries.row]))
        return to_device(pairs.long(), self.device)

    @cached_property
    def plain(self) -> SparseMatrix:
        """A, which sums over neighbours."""
        return SparseMatrix(self.matrix.astype(np.float32), self.device)

    @cached_property
    def normalized(self) -> SparseMatrix:
        """Â = D^(-1/2) (A + I) D^(-1/2), where D counts the self loop."""
        scale = ((self.degree + 1) ** -0.5).astype(np.float32)
        loops = sp.eye_array(len(scale), dtype=self.matrix.dtype, format="csr")
        matrix = self.matrix + loops
        weights = np.repeat(scale, np.diff(matrix.indptr))
        weights *= scale[matrix.indices]
        weights *= matrix.data
        entries = weights, matrix.indices, matrix.indptr
        return SparseMatrix(sp.csr_array(entries, shape=matrix.shape), self.device)

    def propagate(self, x: Tensor, steps: int) -> Tensor:
        """Â^steps x."""
        for _ in range(steps):
            x = self.normalized @ x
        return x
