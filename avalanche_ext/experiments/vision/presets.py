"""Each benchmark's settings. docs/vision.md says how the ``cpu`` ones were chosen."""

from avalanche_ext.experiments.catalog import Settings

__all__ = ["PRESETS"]

_Preset = dict[str, Settings]


def _paper(network: str, epochs: int, size: int, skills: int) -> _Preset:
    """The published network, schedule, ``D`` and ``k``."""
    return {
        "*": {
            "network": network,
            "size": "paper",
            "epochs": epochs,
            "lr": 0.001,
            "embedding_size": size,
        },
        "hypergkl": {"max_skills": skills, "epsilon": 0.05},
    }


PRESETS: dict[str, dict[str, _Preset]] = {
    "permuted-mnist": {
        "cpu": {
            "*": {"epochs": 5, "batch_size": 256, "lr": 0.006},
            "hypergkl": {"search_budget": 0.1},
            "lwf": {"lr": 0.002},
            "gem": {"margin": 0.0},
            "joint": {"lr": 0.012},
            "supsup": {"lr": 0.002},
        },
        "paper": _paper("mlp", epochs=5, size=8, skills=4),
    },
    "omniglot-rotation": {
        "cpu": {
            "*": {"network": "lenet", "epochs": 12, "batch_size": 72, "lr": 0.0007},
            "hypergkl": {
                "lr": 0.003,
                "embedding_size": 20,
                "plasticity": 16.0,
                "conv_plasticity": 0.2,
                "refine_skills": True,
                "trials": 3,
                "search_budget": 0.25,
                "tolerance": 0.05,
                "epsilon": 0.05,
            },
            "naive": {"lr": 0.002},
            "gpm": {"lr": 0.002, "energy": 0.8, "conv_energy": 0.999},
            "hat": {"lr": 0.003, "sparsity": 0.75},
            "wsn": {"lr": 0.003, "density": 0.3},
        },
        "paper": _paper("lenet", epochs=100, size=20, skills=4),
    },
    "cifar100-10": {
        "cpu": {
            "*": {"network": "alexnet", "epochs": 12, "lr": 0.001},
            "hypergkl": {
                "lr": 0.002,
                "plasticity": 1.0,
                "conv_plasticity": 0.05,
                "inherit_skills": True,
                "epsilon": 0.0,
                "trials": 3,
                "search_budget": 0.05,
                "tolerance": 0.15,
            },
            "ewc": {"ewc_lambda": 1e6},
            "gpm": {"energy": 0.8},
            "hat": {"sparsity": 0.75},
            "wsn": {"lr": 0.003, "density": 0.3},
        },
        "paper": _paper("alexnet", epochs=200, size=8, skills=3),
    },
    "five-datasets": {
        "cpu": {
            "*": {
                "network": "resnet18",
                "epochs": 3,
                "steps_per_epoch": 57,
                "lr": 0.006,
            },
            "hypergkl": {
                "skill_layers": "all",
                "inherit_skills": True,
                "embedding_size": 6,
                "max_skills": 1,
                "trials": 3,
                "search_budget": 0.4,
            },
            "ewc": {"ewc_lambda": 1e6},
            "joint": {"batch_size": 320},
            "supsup": {"lr": 0.002},
        },
        "paper": _paper("resnet18", epochs=100, size=24, skills=10),
    },
    "permuted-digits": {"cpu": {"*": {"epochs": 6}}},
}
