"""Graphs in, Avalanche streams out."""

from typing import TYPE_CHECKING

from benchmarks_graph.lazy import lazy_names

if TYPE_CHECKING:
    from benchmarks_graph.benchmark import node_benchmark
    from benchmarks_graph.digits import digits_graph
    from benchmarks_graph.named import (
        SplitArxiv,
        SplitCoraFull,
        SplitProducts,
        SplitReddit,
    )
    from benchmarks_graph.readers import read_graph

__all__ = [
    "SplitArxiv",
    "SplitCoraFull",
    "SplitProducts",
    "SplitReddit",
    "digits_graph",
    "node_benchmark",
    "read_graph",
]

__getattr__ = lazy_names(
    __name__,
    SplitArxiv="named",
    SplitCoraFull="named",
    SplitProducts="named",
    SplitReddit="named",
    digits_graph="digits",
    node_benchmark="benchmark",
    read_graph="readers",
)
