"""How many threads a run computes with. Their number decides how sums round."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from avalanche_ext.core import machine

__all__ = ["set_threads", "using_threads"]


def set_threads(count: int) -> threadpool_limits:
    """Set torch's, and those of NumPy and SciPy, which have their own."""
    torch.set_num_threads(count)
    return threadpool_limits(count, "blas")


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Use this many in a block, or else this process's share."""
    before = torch.get_num_threads()
    try:
        with set_threads(count or max(before // machine.worker_count(), 1)):
            yield
    finally:
        torch.set_num_threads(before)
