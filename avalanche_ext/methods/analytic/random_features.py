"""A fixed random map from a node and its neighbourhood to a long vector."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import psutil
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from avalanche_ext.models.graph.cache import SnapshotCache
from avalanche_ext.models.graph.feature_scaler import FeatureScaler
from benchmarks_graph.graph.adjacency import Adjacency
from benchmarks_graph.graph.smoothing import without_hubs
from benchmarks_graph.graph.snapshot import Snapshot

__all__ = ["RandomFeatures"]

_OWN, _CONTRAST, _BEND = 0.7, 0.5, 0.2
_ROWS_AT_ONCE = 512


class RandomFeatures(nn.Module):
    """``z + 0.2 |z|``, where z is ``0.7 p + q + 0.5 shift(p − q)`` at unit length.

    p and q are a node's rows of ``X R`` and ``Â^steps X R`` at unit length, for a
    matrix R of random signs. Adding them says that a feature means the same in a
    node and around it. The shifted difference lets a reader tell them apart, where
    neighbours differ. ``|z|`` adds the non-linearity that few features need.

    :param size: the length of the result.
    """

    seed: Tensor
    #: False in models that were trained before hubs were dropped.
    drops_hubs = False

    def __init__(self, num_features: int, size: int, steps: int) -> None:
        super().__init__()
        self.shape = num_features, size
        self.steps, self.drops_hubs = steps, True
        self.scaler = FeatureScaler(num_features)
        self.register_buffer("seed", torch.randint(2**62, ()))
        self._cache_views = SnapshotCache(max_nodes=20_000)
        self._cache_rows = SnapshotCache()
        self._is_narrow = num_features < size // 2

    def forward(self, snapshot: Snapshot, rows: Tensor) -> Iterator[Tensor]:
        """These nodes' vectors, a few hundred at a time."""
        signs = None
        if self._is_narrow:
            # Each later task asks about the same test nodes again.
            own, around = self._cache_rows.get(
                snapshot,
                rows.numpy().tobytes(),
                lambda: [view[rows] for view in self._views(snapshot)],
            )
            rows, signs = torch.arange(len(rows)), self._signs().to(self.seed.device)
        else:
            own, around = self._views(snapshot)
        for chunk in rows.split(_ROWS_AT_ONCE):
            p, q = own[chunk].to(self.seed.device), around[chunk].to(self.seed.device)
            if signs is not None:
                p, q = p @ signs, q @ signs
            p, q = normalize(p, out=p), normalize(q, out=q)
            z = (p - q).roll(1, dims=1).mul_(_CONTRAST).add_(p, alpha=_OWN).add_(q)
            z = normalize(z, out=z)
            yield z.add_(z.abs(), alpha=_BEND)

    def _views(self, snapshot: Snapshot) -> tuple[Tensor, Tensor]:
        """X and its propagation: before R if X is narrow, and after R if it is wide."""

        def compute() -> tuple[Tensor, Tensor]:
            self._require_memory(snapshot.num_nodes)
            device = self.seed.device
            home = device if snapshot.fits(device) else torch.device("cpu")
            edges = snapshot.adjacency
            if (
                self.drops_hubs
                and (kept := without_hubs(edges.matrix, 0.5)) is not edges.matrix
            ):
                edges = Adjacency(kept)
            scaled = Snapshot(self.scaler(snapshot.x), edges)
            x, adjacency = scaled.inputs(home)
            x = x.to_dense() if self._is_narrow else x @ self._signs().to(home)
            return x, adjacency.propagate(x, self.steps)

        return self._cache_views.get(snapshot, None, compute)

    def _require_memory(self, num_nodes: int) -> None:
        num_features, size = self.shape
        width = num_features if self._is_narrow else size
        needed = 4 * (3 * num_nodes * width + num_features * size)
        if needed > (free := psutil.virtual_memory().available):
            raise MemoryError(
                f"Per-node routing needs {needed / 2**30:.1f} GB for {num_nodes:,} "
                f"nodes with {num_features:,} features, and {free / 2**30:.1f} GB is "
                "free. Lower router_size, or use fewer features."
            )

    def _signs(self) -> Tensor:
        draw = _kept_signs if self._is_narrow else _draw_signs
        return draw(int(self.seed), tuple(self.shape))


def _draw_signs(seed: int, shape: tuple[int, ...]) -> Tensor:
    # NumPy promises this bit stream for every release, so R is never stored.
    count = math.prod(shape)
    words = np.random.PCG64(seed).random_raw(count // 64 + 1)
    bits = np.unpackbits(words.astype("<u8").view(np.uint8), count=count)
    return torch.from_numpy(bits).view(shape).float().sub_(0.5)


#: A narrow R is small, and every batch reads it.
_kept_signs = lru_cache(maxsize=1)(_draw_signs)
