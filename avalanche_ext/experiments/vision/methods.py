"""Builds the vision strategies from a run's settings, on the same networks."""

from collections.abc import Sequence
from typing import Any

from avalanche.core import BasePlugin
from avalanche.training import JointTraining, Naive
from avalanche.training.plugins import EWCPlugin, GEMPlugin, LwFPlugin
from torch import nn

from avalanche_ext.benchmarks.vision import VisionBenchmark
from avalanche_ext.compat.optimizer import Adam
from avalanche_ext.experiments.catalog import Settings
from avalanche_ext.models.hypergkl.network import SkillNetwork
from avalanche_ext.models.vision.hard_attention import HardAttentionNetwork
from avalanche_ext.models.vision.independent import IndependentNetworks
from avalanche_ext.models.vision.layers import weight_layers
from avalanche_ext.models.vision.multi_head import MultiHeadNetwork
from avalanche_ext.models.vision.networks import NETWORKS, Network
from avalanche_ext.models.vision.projection import HardProjection
from avalanche_ext.models.vision.supermasks import SupSupNetwork, WinningSubnetworks
from avalanche_ext.plugins.balanced_batches import BalancedBatchesPlugin
from avalanche_ext.plugins.hard_attention import HardAttentionPlugin
from avalanche_ext.plugins.hypergraph_growth import OneSkillPerTaskPlugin
from avalanche_ext.plugins.projection import ProjectionPlugin
from avalanche_ext.plugins.schedule import CosineRestartPlugin, ShortEpochPlugin
from avalanche_ext.plugins.skill_regularizer import SkillRegularizerPlugin
from avalanche_ext.plugins.task_boundary import TaskBoundaryPlugin
from avalanche_ext.strategies.common import standard_plugins
from avalanche_ext.strategies.hypergkl import HyperGKL

__all__ = [
    "ewc",
    "gem",
    "gpm",
    "hat",
    "hcl",
    "hypergkl",
    "independent",
    "joint",
    "lwf",
    "naive",
    "supsup",
    "wsn",
]

_HYPERGKL_SETTINGS = (
    "embedding_size",
    "max_skills",
    "epsilon",
    "tolerance",
    "trials",
    "search_budget",
    "shortlist",
    "skill_penalty",
    "hypergraph_weight",
    "plasticity",
    "conv_plasticity",
    "refine_skills",
    "inherit_skills",
    "lr",
)


def hypergkl(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> HyperGKL:
    network = _network(benchmark, settings)
    is_all = settings["skill_layers"] == "all"
    return HyperGKL(
        network=network,
        skill_layers=list(weight_layers(network)) if is_all else None,
        rank=settings["rank"] or None,
        train_epochs=settings["epochs"],
        train_mb_size=settings["batch_size"],
        steps_per_epoch=settings["steps_per_epoch"] or None,
        **{name: settings[name] for name in _HYPERGKL_SETTINGS},
        **common,
    )


def naive(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Naive:
    model = MultiHeadNetwork(_network(benchmark, settings))
    return _assemble(model, [], settings, common)


def ewc(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Naive:
    model = MultiHeadNetwork(_network(benchmark, settings))
    return _assemble(model, [EWCPlugin(settings["ewc_lambda"])], settings, common)


def lwf(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Naive:
    model = MultiHeadNetwork(_network(benchmark, settings))
    plugin = LwFPlugin(settings["alpha"], settings["temperature"])
    return _assemble(model, [plugin], settings, common)


def gem(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Naive:
    model = MultiHeadNetwork(_network(benchmark, settings))
    plugin = GEMPlugin(settings["memories"], settings["margin"])
    return _assemble(model, [plugin], settings, common)


def joint(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Any:
    model = MultiHeadNetwork(_network(benchmark, settings))
    # Before training, JointTraining does not show the model what it evaluates.
    model.max_class_label = len(benchmark.train_stream[-1].classes_seen_so_far)
    sizes = [len(experience.dataset) for experience in benchmark.train_stream]
    plugins = [BalancedBatchesPlugin(sizes)]
    return _assemble(model, plugins, settings, common, JointTraining)


def independent(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Naive:
    model = IndependentNetworks(_network(benchmark, settings))
    return _assemble(model, [TaskBoundaryPlugin()], settings, common)


def hcl(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Naive:
    network = _network(benchmark, settings)
    subnetworks = settings["subnetworks"]
    model = SkillNetwork(
        network,
        list(weight_layers(network)),
        embedding_size=settings["embedding_size"],
        rectify=subnetworks > 1 and network.rectified_skills,
        subnetworks=subnetworks,
    )
    plugins = [
        SkillRegularizerPlugin(settings["skill_penalty"]),
        OneSkillPerTaskPlugin(),
        TaskBoundaryPlugin(),
    ]
    return _assemble(model, plugins, settings, common)


def gpm(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Naive:
    model = MultiHeadNetwork(_network(benchmark, settings))
    projection = ProjectionPlugin(
        HardProjection(settings["energy"]),
        convolutions=HardProjection(settings["conv_energy"]),
    )
    return _assemble(model, [TaskBoundaryPlugin(), projection], settings, common)


def hat(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Naive:
    model = HardAttentionNetwork(_network(benchmark, settings))
    plugin = HardAttentionPlugin(settings["sparsity"], settings["max_sharpness"])
    return _assemble(model, [plugin, TaskBoundaryPlugin()], settings, common)


def supsup(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Naive:
    model = SupSupNetwork(_network(benchmark, settings), settings["density"])
    return _assemble(model, [TaskBoundaryPlugin()], settings, common)


def wsn(benchmark: VisionBenchmark, settings: Settings, **common: Any) -> Naive:
    model = WinningSubnetworks(_network(benchmark, settings), settings["density"])
    return _assemble(model, [TaskBoundaryPlugin()], settings, common)


def _network(benchmark: VisionBenchmark, settings: Settings) -> Network:
    kind = NETWORKS[settings["network"]]
    return kind(benchmark.input_shape, paper=settings["size"] == "paper")


def _assemble(
    model: nn.Module,
    own: Sequence[BasePlugin],
    settings: Settings,
    common: dict[str, Any],
    kind: Any = Naive,
) -> Any:
    steps, lr = settings["steps_per_epoch"], settings["lr"]
    plugins = [
        *own,
        *([ShortEpochPlugin(steps)] if steps else []),
        CosineRestartPlugin(lr),
        *(common.get("plugins") or ()),
    ]
    return kind(
        model=model,
        optimizer=Adam(model.parameters(), lr=lr, fused=True),
        criterion=nn.CrossEntropyLoss(),
        train_epochs=settings["epochs"],
        train_mb_size=settings["batch_size"],
        eval_mb_size=256,
        **{**common, "plugins": standard_plugins(plugins)},
    )
