"""Seeded graphs with the sizes of CGLB's four. They are for timing, not accuracy."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from torch_geometric.data import Data

from benchmarks_graph.readers import to_data
from benchmarks_graph.readers.arrays import GraphArrays, simple_edges

__all__ = ["SIZES", "stand_in"]

SMALLEST_CLASS = 6
CHUNK = 100_000


@dataclass(frozen=True)
class Size:
    """A graph's counts.

    :param edges: an undirected edge counts once, and is stored both ways.
    :param homophily: the share of edges drawn within a class.
    :param class_ratio: the largest class's size over the smallest's.
    :param words: the non-zero features drawn for each node, if they are sparse.
    """

    nodes: int
    edges: int
    features: int
    classes: int
    homophily: float
    class_ratio: float
    directed: bool = False
    words: int | None = None


SIZES = {
    "corafull": Size(19_793, 63_421, 8_710, 70, 0.57, 60, words=57),
    "arxiv": Size(169_343, 1_166_243, 128, 40, 0.65, 1_000, directed=True),
    "reddit": Size(227_853, 114_615_892 // 2, 602, 40, 0.76, 80),
    "products": Size(2_449_028, 61_859_036, 100, 46, 0.81, 100_000),
}


def stand_in(name: str, scale: float = 1.0, seed: int = 0) -> Data:
    """A graph like ``name``, a key of ``SIZES``.

    :param scale: multiplies the nodes and the edges. However small it is, each class
        keeps six nodes, and at most a tenth of all pairs are linked.
    """
    size = SIZES[name]
    rng = np.random.default_rng(seed)
    nodes = max(round(size.nodes * scale), SMALLEST_CLASS * size.classes)
    count = min(round(size.edges * scale), nodes * (nodes - 1) // 20)
    labels = _labels(size, nodes, rng)
    ends = _distinct_pairs(size, labels, count, rng)
    edges = simple_edges(*ends, nodes, directed=size.directed)
    del ends
    features = (_words if size.words else _embeddings)(size, labels, rng)
    return to_data(GraphArrays(features, edges, labels))


def _labels(size: Size, nodes: int, rng: np.random.Generator) -> np.ndarray:
    shares = rng.permutation(np.geomspace(1, size.class_ratio, size.classes))
    spare = nodes - SMALLEST_CLASS * size.classes
    counts = SMALLEST_CLASS + rng.multinomial(spare, shares / shares.sum())
    return rng.permutation(np.arange(size.classes).repeat(counts))


def _distinct_pairs(
    size: Size, labels: np.ndarray, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """The sources and the targets of exactly ``count`` different edges."""
    nodes = len(labels)
    # Each node holds a heavy-tailed number of tickets, which lie class by class.
    by_class = labels.argsort(kind="stable").astype(np.int32)
    tickets = by_class.repeat(np.ceil(rng.lognormal(1, 1.1, nodes)).astype(int))
    bounds = np.searchsorted(labels[tickets], np.arange(size.classes + 1))
    keys = np.empty(0, dtype=np.int64)
    while (missing := count - len(keys)) > 0:
        drawn = _draw_keys(size, nodes, tickets, bounds, missing + 1_000, rng)
        drawn.sort()
        keys = np.concatenate([keys, drawn])
        del drawn
        # Stable sorting merges the two runs in linear time.
        keys.sort(kind="stable")
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
    keys = np.delete(keys, rng.choice(len(keys), len(keys) - count, replace=False))
    return [(keys // nodes).astype(np.int32), (keys % nodes).astype(np.int32)]


def _draw_keys(
    size: Size,
    nodes: int,
    tickets: np.ndarray,
    bounds: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Up to ``count`` edges, each as ``source * nodes + target``."""
    shares = np.diff(bounds) / len(tickets)
    by_chance = shares @ shares
    inside = (size.homophily - by_chance) / (1 - by_chance)
    keys = []
    for label, draws in enumerate(rng.multinomial(count, shares)):
        own = tickets[bounds[label] : bounds[label + 1]]
        near = rng.binomial(draws, inside)
        sources = rng.choice(own, draws)
        targets = np.append(rng.choice(own, near), rng.choice(tickets, draws - near))
        if not size.directed:
            sources, targets = (
                np.minimum(sources, targets),
                np.maximum(sources, targets),
            )
        keys.append((sources.astype(np.int64) * nodes + targets)[sources != targets])
    return np.concatenate(keys)


def _embeddings(size: Size, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Unit noise around class centres that lie about three units apart."""
    centres = rng.standard_normal((size.classes, size.features), dtype=np.float32)
    centres *= 3 / np.sqrt(2 * size.features)
    features = rng.standard_normal((len(labels), size.features), dtype=np.float32)
    for start in range(0, len(labels), CHUNK):
        features[start : start + CHUNK] += centres[labels[start : start + CHUNK]]
    return features


def _words(
    size: Size, labels: np.ndarray, rng: np.random.Generator
) -> sparse.csr_array:
    """Word counts, a seventh of them from the hundred words of the node's class."""
    topics = rng.integers(size.features, size=(size.classes, 100))
    rows = np.arange(len(labels)).repeat(size.words)
    words = np.where(
        rng.random(len(rows)) < 1 / 7,
        topics[labels[rows], rng.integers(100, size=len(rows))],
        rng.integers(size.features, size=len(rows)),
    )
    counts = np.ones(len(rows), dtype=np.float32)
    return sparse.csr_array((counts, (rows, words)), shape=(len(labels), size.features))
