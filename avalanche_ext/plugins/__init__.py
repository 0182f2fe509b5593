"""One mechanism each, wired to Avalanche's hooks."""

from typing import TYPE_CHECKING

from benchmarks_graph.lazy import lazy_names

if TYPE_CHECKING:
    from avalanche_ext.plugins.cat import CaTPlugin
    from avalanche_ext.plugins.encoder_pretraining import EncoderPretrainingPlugin
    from avalanche_ext.plugins.frozen_hypernetwork import FrozenHypernetworkPlugin
    from avalanche_ext.plugins.hypergraph_growth import HypergraphGrowthPlugin
    from avalanche_ext.plugins.node_routing import NodeRoutingPlugin
    from avalanche_ext.plugins.prototype_dictionary import PrototypeDictionaryPlugin
    from avalanche_ext.plugins.subgraph_replay import ERGNNPlugin, SSMPlugin
    from avalanche_ext.plugins.twp import TWPPlugin

__all__ = [
    "CaTPlugin",
    "ERGNNPlugin",
    "EncoderPretrainingPlugin",
    "FrozenHypernetworkPlugin",
    "HypergraphGrowthPlugin",
    "NodeRoutingPlugin",
    "PrototypeDictionaryPlugin",
    "SSMPlugin",
    "TWPPlugin",
]

__getattr__ = lazy_names(
    __name__,
    CaTPlugin="cat",
    ERGNNPlugin="subgraph_replay",
    EncoderPretrainingPlugin="encoder_pretraining",
    FrozenHypernetworkPlugin="frozen_hypernetwork",
    HypergraphGrowthPlugin="hypergraph_growth",
    NodeRoutingPlugin="node_routing",
    PrototypeDictionaryPlugin="prototype_dictionary",
    SSMPlugin="subgraph_replay",
    TWPPlugin="twp",
)
