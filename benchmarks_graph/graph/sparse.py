"""Sparse matrices between SciPy, which slices them, and torch, which multiplies."""

import warnings
from functools import cached_property
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor

from avalanche_ext.core.devices import to_device

__all__ = ["SparseMatrix", "to_scipy_csr", "to_torch_csr"]

#: From this width on, a CPU multiplies two to three times faster by embedding_bag.
_WIDE = 16


def to_torch_csr(matrix: sp.sparray | sp.spmatrix) -> Tensor:
    """A float32 CSR tensor, which shares the matrix's memory where it can."""
    matrix = sp.csr_array(matrix)
    matrix.sum_duplicates()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            torch.from_numpy(matrix.indptr),
            torch.from_numpy(matrix.indices),
            torch.from_numpy(matrix.data).float(),
            size=matrix.shape,
            check_invariants=False,
        )


def to_scipy_csr(matrix: Tensor) -> sp.csr_array:
    """A float32 copy of a two-dimensional sparse tensor of any layout."""
    entries = matrix.detach().cpu().to_sparse_coo().coalesce()
    values = entries.values().float().numpy()
    return sp.csr_array((values, tuple(entries.indices().numpy())), shape=matrix.shape)


class SparseMatrix:
    """A constant sparse matrix that multiplies dense tensors, with gradients.

    torch transposes a CSR tensor anew in every backward pass, which costs more
    than the product. This keeps the transpose.
    """

    def __init__(
        self, matrix: sp.csr_array, device: torch.device | str = "cpu"
    ) -> None:
        self.host = matrix
        self.shape = matrix.shape
        self.device = torch.device(device)

    @cached_property
    def tensor(self) -> Tensor:
        return to_device(to_torch_csr(self.host), self.device)

    @cached_property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self.host.T.tocsr(), self.device)

    def to_dense(self) -> Tensor:
        return to_device(torch.from_numpy(self.host.toarray()), self.device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(self, dense)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        csr, dense = matrix.tensor, dense.contiguous()
        if dense.is_cuda or dense.shape[1] < _WIDE:
            return csr @ dense
        return torch.nn.functional.embedding_bag(
            csr.col_indices(),
            dense.detach(),
            csr.crow_indices(),
            mode="sum",
            per_sample_weights=csr.values(),
            include_last_offset=True,
        )

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return None, ctx.matrix.T @ gradient
