"""Modules and their mathematics. They know no strategy."""

from typing import TYPE_CHECKING

from benchmarks_graph.lazy import lazy_names

if TYPE_CHECKING:
    from avalanche_ext.models.graph.graph2hyper import Graph2HyperModel
    from avalanche_ext.models.graph.node_classifier import node_classifier
    from avalanche_ext.models.graph.node_encoder import NodeEncoder

__all__ = ["Graph2HyperModel", "NodeEncoder", "node_classifier"]

__getattr__ = lazy_names(
    __name__,
    Graph2HyperModel="graph.graph2hyper",
    NodeEncoder="graph.node_encoder",
    node_classifier="graph.node_classifier",
)
