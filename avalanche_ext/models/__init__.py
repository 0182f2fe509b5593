"""Modules and their mathematics. They know no strategy."""

from avalanche_ext.models.graph.node_classifier import node_classifier
from avalanche_ext.models.graph.node_encoder import NodeEncoder

__all__ = ["NodeEncoder", "node_classifier"]
