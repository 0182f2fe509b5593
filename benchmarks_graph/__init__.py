"""Graphs in, Avalanche streams out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

# Importing Avalanche takes seconds, so each name waits until it is used.
_MODULES = dict.fromkeys(__all__, "named") | {
    "digits_graph": "digits",
    "node_benchmark": "benchmark",
    "read_graph": "readers",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
