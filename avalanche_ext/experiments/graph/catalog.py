"""The graph benchmarks and strategies that run by name."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from avalanche_ext.experiments.catalog import Benchmark, Domain, Method, Settings
from avalanche_ext.storage import read_manifest
from avalanche_ext.strategies.graph2hyper_options import CHOICES, Graph2HyperOptions

__all__ = ["GRAPH", "PROTOCOL"]

_PACKAGE = "avalanche_ext.experiments.graph"

PROTOCOL = {
    "setting": "class-il",
    "edges": "within-task",
    "split": "drawn",
    "classes_per_task": 2,
    "class_order": "ascending",
    "leftover": "drop",
    "directed": False,
    "edge_noise": 0.0,
}

# batch_size=0 stands for full batches, and fanouts=0 for whole neighbourhoods.
_TRAINING = {
    "backbone": "gcn",
    "hidden": 256,
    "layers": 2,
    "epochs": 200,
    "lr": 0.005,
    "weight_decay": 5e-4,
    "batch_size": 0,
    "fanouts": 0,
}


def _benchmark(name: str, summary: str, **defaults: Any) -> Benchmark:
    builder = f"{_PACKAGE}.streams:{name.replace('-', '_')}"
    return Benchmark(name, summary, builder, {**PROTOCOL, **defaults})


def _method(
    name: str,
    summary: str,
    defaults: Settings,
    tuning: Mapping[str, Sequence[Any]],
    **traits: Any,
) -> Method:
    builder = f"{_PACKAGE}.methods:{name}"
    return Method(name, summary, builder, {**_TRAINING, **defaults}, tuning, **traits)


def _as_settings(options: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix("train_"): value for name, value in options.items()}


def _data_defaults(data: Path | None, start: Path | None) -> Settings:
    defaults: dict[str, Any] = {}
    if data and data.is_dir() and any(map(_is_node_table, data.iterdir())):
        # Someone's real graph: its tasks are mixed, and every class matters.
        defaults |= {"edges": "growing", "routing": "node", "leftover": "keep"}
    if start:
        saved = read_manifest(start, "graph2hyper")["config"]
        defaults |= _as_settings(saved["options"])
        defaults |= {"leftover": "keep", "directed": saved["inputs"]["directed"]}
    return defaults


def _is_node_table(path: Path) -> bool:
    return path.name.lower() == "nodes.csv"


_BENCHMARKS = [
    _benchmark("corafull", "CoraFull, 35 tasks"),
    _benchmark("arxiv", "ogbn-arxiv, 20 tasks", directed=True),
    _benchmark("reddit", "Reddit, 20 tasks"),
    _benchmark("products", "ogbn-products, 23 tasks"),
    _benchmark("graph", "The npz file or CSV folder in --data"),
    _benchmark("digits-graph", "Nearest neighbours of bundled digits; no download"),
]

_RATES = {"lr": [0.001, 0.005, 0.02], "weight_decay": [5e-5, 5e-4]}

_METHODS = [
    Method(
        "graph2hyper",
        "Generated heads over a frozen encoder; routing=pooled or node",
        f"{_PACKAGE}.methods:graph2hyper",
        _as_settings(asdict(Graph2HyperOptions())),
        {"propagation_steps": [1, 2, 3], "weight_decay": [1e-4, 5e-4]},
        loader=f"{_PACKAGE}.methods:saved_graph2hyper",
    ),
    _method("naive", "Fine-tuning", {"lr": 0.001}, _RATES),
    _method(
        "ewc",
        "Elastic weight consolidation",
        {"ewc_lambda": 1e7},
        {"ewc_lambda": [1e3, 1e4, 1e5, 1e6, 1e7, 1e8]},
    ),
    _method(
        "lwf",
        "Learning without forgetting",
        {"alpha": 10.0, "temperature": 2.0},
        {"alpha": [0.1, 1.0, 10.0], "temperature": [2.0, 20.0]},
    ),
    _method(
        "gem",
        "Gradient episodic memory",
        {"memories": 100, "margin": 5.0, "lr": 0.001},
        {"margin": [0.05, 0.5, 5.0], "lr": [0.001, 0.005]},
    ),
    _method("agem", "Averaged GEM", {"memories": 100, "lr": 0.001}, _RATES),
    _method(
        "mas",
        "Memory aware synapses",
        {"mas_lambda": 0.1},
        {"mas_lambda": [0.001, 0.01, 0.1, 1.0, 100.0, 1e4]},
    ),
    _method(
        "si",
        "Synaptic intelligence",
        {"si_lambda": 10.0},
        {"si_lambda": [1.0, 10.0, 100.0, 1e3, 1e4, 1e5]},
    ),
    _method(
        "replay", "Replay of node ids", {"memories": 100, "weight_decay": 5e-5}, _RATES
    ),
    _method("cumulative", "Training on all tasks so far", {}, _RATES),
    _method("joint", "All tasks at once", {}, _RATES, joint=True),
    _method("oracle", "Joint, told the task", {}, _RATES, joint=True, routing="task"),
    Method(
        "tpp",
        "Task profiling and prompting",
        f"{_PACKAGE}.methods:tpp",
        {
            "hidden": 256,
            "prompts": 3,
            "pretrain_epochs": 200,
            "epochs": 200,
            "lr": 0.005,
            "weight_decay": 5e-4,
        },
        _RATES,
        routing="pooled",
    ),
    _method(
        "twp",
        "Topology-aware weight preserving",
        {"loss_weight": 100.0, "topology_weight": 0.01, "sparsity": 0.0},
        {"loss_weight": [1.0, 100.0, 1e4], "topology_weight": [0.01, 1.0]},
    ),
    _method(
        "ergnn",
        "Replay of well-covering nodes, without edges",
        {"memories": 100, "radius": 0.1},
        {"radius": [0.1, 0.5, 0.9], "lr": [0.001, 0.005]},
    ),
    _method(
        "ssm",
        "Replay of sparsified subgraphs",
        {"memories": 100, "neighbours": 5},
        {"neighbours": [2, 5, 10], "lr": [0.001, 0.005]},
    ),
    _method(
        "cat",
        "Training on condensed graphs alone",
        {"memories": 20, "condense_steps": 100, "condense_lr": 0.01},
        {"memories": [10, 20, 50], "condense_lr": [0.01, 0.03]},
    ),
]

GRAPH = Domain(
    "graph",
    _BENCHMARKS,
    _METHODS,
    choices={
        **CHOICES,
        "setting": ["class-il", "task-il"],
        "edges": ["within-task", "growing"],
        "split": ["drawn", "given"],
        "class_order": ["ascending", "descending", "random"],
        "leftover": ["drop", "keep"],
    },
    sequences=["classes_per_task", "class_order", "fanouts"],
    data_defaults=_data_defaults,
)
