"""Task-balanced batches for ``JointTraining``, cut from tensors."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor

from benchmarks_graph.tensor_streams import BatchedDataset

__all__ = ["BalancedBatchesPlugin"]


class BalancedBatchesPlugin(SupervisedPlugin):
    """Like Avalanche's own loader, repeats the small tasks to match the largest.

    :param sizes: the number of samples of each task, in the stream's order.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = sizes

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        dataset, size = strategy.adapted_dataset, strategy.train_mb_size
        if len(dataset) != sum(self.sizes):
            raise ValueError("Joint training needs the whole stream at once.")
        strategy.dataloader = _BalancedLoader(dataset, self.sizes, size)


class _BalancedLoader:
    def __init__(
        self, dataset: BatchedDataset, sizes: Sequence[int], batch_size: int
    ) -> None:
        self.dataset = dataset
        self.sizes = sizes
        self.per_task = max(batch_size // len(sizes), 1)

    def __len__(self) -> int:
        return -(-max(self.sizes) // self.per_task)

    def __iter__(self) -> Iterator[list[Tensor]]:
        length, orders = len(self) * self.per_task, []
        for task, size in enumerate(self.sizes):
            passes = [torch.randperm(size) for _ in range(-(-length // size))]
            orders.append(torch.cat(passes)[:length] + sum(self.sizes[:task]))
        for rows in torch.stack(orders).split(self.per_task, dim=1):
            yield self.dataset.batch(rows.flatten())
