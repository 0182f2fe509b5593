"""The vision benchmarks and strategies that run by name."""

from collections.abc import Mapping, Sequence
from typing import Any

from avalanche_ext.experiments.catalog import Benchmark, Domain, Method, Settings
from avalanche_ext.experiments.vision.presets import PRESETS

__all__ = ["VISION"]

_PACKAGE = "avalanche_ext.experiments.vision"

# steps_per_epoch=0 stands for whole epochs.
_TRAINING = {
    "network": "mlp",
    "size": "cpu",
    "epochs": 5,
    "batch_size": 64,
    "steps_per_epoch": 0,
    "lr": 0.003,
}
_RATES = [0.002, 0.006, 0.012]


def _benchmark(name: str, summary: str, **defaults: Any) -> Benchmark:
    builder = f"{_PACKAGE}.streams:{name.replace('-', '_')}"
    return Benchmark(name, summary, builder, defaults, PRESETS[name])


def _method(
    name: str, summary: str, defaults: Settings, tuning: Mapping[str, Sequence[Any]]
) -> Method:
    return Method(
        name,
        summary,
        builder=f"{_PACKAGE}.methods:{name}",
        defaults={**_TRAINING, **defaults},
        tuning=tuning,
        joint=name == "joint",
        routing="task",
    )


_BENCHMARKS = [
    _benchmark("permuted-mnist", "MNIST, one pixel permutation a task", tasks=10),
    _benchmark(
        "omniglot-rotation",
        "12 characters a task, in four rotations",
        tasks=100,
        by_drawing=False,
    ),
    _benchmark("cifar100-10", "CIFAR-100, 10 classes a task", tasks=10),
    _benchmark(
        "five-datasets", "MNIST, CIFAR-10, SVHN, Fashion-MNIST, notMNIST", tasks=5
    ),
    _benchmark("permuted-digits", "Bundled 8×8 digits, permuted; no download", tasks=5),
]

_METHODS = [
    _method(
        "hypergkl",
        "Skills in a hypergraph, decoded by a hypernetwork",
        {
            "embedding_size": 10,
            "rank": 0,  # Dense skills.
            "max_skills": 4,
            "epsilon": 0.02,
            "tolerance": 0.01,
            "trials": 4,
            "search_budget": 0.5,
            "shortlist": 10,
            "skill_penalty": 1.0,
            "hypergraph_weight": 0.1,
            "plasticity": 1.0,
            "conv_plasticity": 0.1,
            "refine_skills": False,
            "inherit_skills": False,
            "skill_layers": "paper",
        },
        {"lr": [0.002, 0.006], "plasticity": [0.1, 1.0, 10.0]},
    ),
    _method(
        "naive",
        "Fine-tuning, with a head a task",
        {},
        {"lr": [0.0003, 0.001, 0.002, 0.006]},
    ),
    _method(
        "ewc",
        "Elastic weight consolidation",
        {"ewc_lambda": 1e4},
        {"lr": [0.002, 0.006], "ewc_lambda": [1e2, 1e4, 1e6]},
    ),
    _method(
        "lwf",
        "Learning without forgetting",
        {"alpha": 3.0, "temperature": 2.0},
        {"lr": [0.002, 0.006], "alpha": [0.3, 1.0, 3.0]},
    ),
    _method(
        "gem",
        "Gradient episodic memory",
        {"memories": 64, "margin": 0.5},
        {"lr": [0.002, 0.006], "margin": [0.0, 0.5]},
    ),
    _method("joint", "All tasks at once", {}, {"lr": _RATES}),
    _method("independent", "A new network for each task", {}, {"lr": _RATES}),
    _method(
        "hcl",
        "A task-conditioned hypernetwork",
        {"embedding_size": 10, "subnetworks": 1, "skill_penalty": 1.0},
        {"lr": _RATES},
    ),
    _method(
        "gpm",
        "Gradient projection memory",
        {"energy": 0.97, "conv_energy": 0.99},
        {"lr": [0.002, 0.006], "energy": [0.9, 0.97, 0.99]},
    ),
    _method(
        "hat",
        "Hard attention to the task",
        {"sparsity": 0.1, "max_sharpness": 400.0},
        {"lr": [0.002, 0.006], "sparsity": [0.1, 0.75, 2.0]},
    ),
    _method(
        "supsup",
        "Supermasks over fixed random weights",
        {"density": 0.3},
        {"lr": [0.002, 0.006], "density": [0.1, 0.3, 0.5]},
    ),
    _method(
        "wsn",
        "Winning subnetworks",
        {"density": 0.5},
        {"lr": [0.002, 0.006], "density": [0.1, 0.3, 0.5]},
    ),
]

VISION = Domain(
    "vision",
    _BENCHMARKS,
    _METHODS,
    choices={
        "network": ["mlp", "lenet", "alexnet", "resnet18"],
        "size": ["cpu", "paper"],
        "skill_layers": ["paper", "all"],
    },
)
