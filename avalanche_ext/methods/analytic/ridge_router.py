"""A classifier of single nodes that learns from running sums.

The idea is that of "ACIL: Analytic Class-Incremental Learning with Absolute
Memorization and Privacy Protection" and "RanPAC: Random Projections and Pre-trained
Models for Continual Learning", which AL-GNN brought to graphs.
"""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property

import torch
from torch import Tensor, nn

from avalanche_ext.methods.analytic.random_features import RandomFeatures
from avalanche_ext.models.graph.cache import SnapshotCache
from benchmarks_graph.graph.snapshot import Snapshot

__all__ = ["RidgeRouter"]

#: More nodes of a class than this no longer change its moments, and cost time.
MAX_NODES_A_CLASS = 5_000
#: Ridge strengths are 3^k times the mean eigenvalue, for k between these.
_WEAKEST, _STRONGEST = -7, 3
#: Turns ridge scores into logits. It changes confidences, and no prediction.
_SHARPNESS = 8.0
#: A graph this small keeps its vectors, since each later task asks about it again.
_FEW_NODES = 100


class _Moments(nn.Module):
    """Each class's mean vector, and the sum of the classes' second moments."""

    second: Tensor
    means: Tensor
    counts: Tensor

    def __init__(self, size: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("second", torch.zeros(size, size))
        self.register_buffer("means", torch.zeros(num_classes, size))
        self.register_buffer("counts", torch.zeros(num_classes))

    def make_room(self, num_classes: int) -> None:
        extra = num_classes - len(self.counts)
        self.means = nn.functional.pad(self.means, (0, 0, 0, extra))
        self.counts = nn.functional.pad(self.counts, (0, extra))

    def add(self, chunks: Iterable[Tensor], count: int, number: int) -> None:
        # A class that returns adds its new nodes' share, to both sums alike.
        total = float(self.counts[number]) + count
        for vectors in chunks:
            self.second.addmm_(vectors.T, vectors, alpha=1 / total)
            self.means[number] += vectors.sum(dim=0) / total
        self.counts[number] = total

    def remove(self, chunks: Iterable[Tensor], count: int, number: int) -> None:
        """Undo the latest :meth:`add` of this class."""
        total = float(self.counts[number])
        for vectors in chunks:
            self.second.addmm_(vectors.T, vectors, alpha=-1 / total)
            self.means[number] -= vectors.sum(dim=0) / total
        self.counts[number] = total - count


class RidgeRouter(nn.Module):
    """Class-balanced ridge regression from random features to one-hot classes.

    The sums do not depend on the order of tasks, and no node is kept. Like sums of
    the validation nodes choose the ridge strength by their squared error.

    :param size: the number of random features. Memory grows with its square.
    :param steps: the propagation order.
    :param num_classes: for a model about to be loaded, the classes that it knows.
    """

    weight: Tensor

    def __init__(
        self, num_features: int, size: int = 2048, steps: int = 2, num_classes: int = 0
    ) -> None:
        super().__init__()
        self.features = RandomFeatures(num_features, size, steps)
        self.training_sums = _Moments(size, num_classes)
        self.validation_sums = _Moments(size, num_classes)
        self.register_buffer("weight", torch.zeros(size, num_classes))

    def learn(
        self,
        snapshot: Snapshot,
        training: dict[int, Tensor],
        validation: dict[int, Tensor],
    ) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
        """Add nodes, given as rows by class number, and solve again.

        :return: the training and validation rows that it used.
        """
        training, validation = dict(training), dict(validation)
        if not len(self.training_sums.counts):
            self.features.scaler.fit(snapshot.x)
        num_classes = max(self.weight.shape[1], max(training) + 1)
        for sums, groups in (
            (self.training_sums, training),
            (self.validation_sums, validation),
        ):
            sums.make_room(num_classes)
            for number, rows in groups.items():
                if len(rows) > MAX_NODES_A_CLASS:
                    rows = rows[torch.randperm(len(rows))[:MAX_NODES_A_CLASS]]
                    groups[number] = rows
                if len(rows):
                    sums.add(self.features(snapshot, rows), len(rows), number)
        self.weight = self._solve()
        return training, validation

    def forget(
        self,
        snapshot: Snapshot,
        training: dict[int, Tensor],
        validation: dict[int, Tensor],
    ) -> None:
        """Take the rows that the latest :meth:`learn` returned out of the sums."""
        for sums, groups in (
            (self.training_sums, training),
            (self.validation_sums, validation),
        ):
            for number, rows in groups.items():
                if len(rows):
                    sums.remove(self.features(snapshot, rows), len(rows), number)

    def forward(self, snapshot: Snapshot, rows: Tensor) -> Tensor:
        """``[len(rows), classes]``: near 1 for a node's class, near 0 for others."""
        if snapshot.num_nodes <= _FEW_NODES:
            return self._all_vectors(snapshot)[rows] @ self.weight
        return torch.cat([z @ self.weight for z in self.features(snapshot, rows)])

    @cached_property
    def _cache_vectors(self) -> SnapshotCache:
        return SnapshotCache(max_nodes=10_000)

    def _all_vectors(self, snapshot: Snapshot) -> Tensor:
        def compute() -> Tensor:
            rows = torch.arange(snapshot.num_nodes)
            return torch.cat(list(self.features(snapshot, rows)))

        return self._cache_vectors.get(snapshot, self.weight.device, compute)

    def logits(self, snapshot: Snapshot, rows: Tensor) -> Tensor:
        """The scores, on a scale where their softmax serves as a confidence."""
        return _SHARPNESS * self(snapshot, rows)

    def joint_logits(self, parts: Sequence[tuple[Snapshot, Tensor]]) -> Tensor:
        """:meth:`logits` for rows of several graphs, one graph below the other."""
        if any(snapshot.num_nodes > _FEW_NODES for snapshot, _ in parts):
            return torch.cat([self.logits(*part) for part in parts])
        # Waking the threads for each small graph would cost more than its product.
        vectors = [self._all_vectors(snapshot)[rows] for snapshot, rows in parts]
        return _SHARPNESS * (torch.cat(vectors) @ self.weight)

    def inference_parameter_count(self) -> int:
        return self.weight.numel()

    def _solve(self) -> Tensor:
        second, held_out = self.training_sums.second, self.validation_sums
        unit = second.diagonal().mean().clamp(min=1e-12)

        @cache
        def trial(power: int) -> tuple[float, Tensor]:
            system = second.clone()
            system.diagonal().add_(unit * 3.0**power)
            factor, failure = torch.linalg.cholesky_ex(system)
            weight = torch.cholesky_solve(self.training_sums.means.T, factor)
            error = (weight * (held_out.second @ weight - 2 * held_out.means.T)).sum()
            return (float("inf") if failure else float(error)), weight

        power = 0
        for step in (-1, 1):
            while _WEAKEST <= power + step <= _STRONGEST and (
                trial(power + step)[0] < trial(power)[0]
            ):
                power += step
        return trial(power)[1].contiguous()
