"""Graph continual learning, Graph2Hyper and HyperGKL for Avalanche."""

from typing import TYPE_CHECKING

from benchmarks_graph.lazy import lazy_names

if TYPE_CHECKING:
    from avalanche_ext.compat.checkpoint import save_checkpoint
    from avalanche_ext.strategies.common import standard_plugins
    from avalanche_ext.strategies.graph2hyper import Graph2Hyper
    from avalanche_ext.strategies.graph_training import graph_arguments
    from avalanche_ext.strategies.hypergkl import HyperGKL

__all__ = [
    "Graph2Hyper",
    "HyperGKL",
    "graph_arguments",
    "save_checkpoint",
    "standard_plugins",
]

__getattr__ = lazy_names(
    __name__,
    Graph2Hyper="strategies.graph2hyper",
    HyperGKL="strategies.hypergkl",
    graph_arguments="strategies.graph_training",
    save_checkpoint="compat.checkpoint",
    standard_plugins="strategies.common",
)
