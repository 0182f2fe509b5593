"""Each benchmark's settings. The ``cpu`` ones were chosen on validation data."""

from avalanche_ext.experiments.catalog import Settings

__all__ = ["PRESETS"]

PRESETS: dict[str, dict[str, dict[str, Settings]]] = {
    "permuted-mnist": {
        "cpu": {
            "*": {"epochs": 5, "batch_size": 256, "lr": 0.006},
            "hypergkl": {"search_budget": 0.1},
        }
    },
    "omniglot-rotation": {
        "cpu": {
            "*": {"network": "lenet", "epochs": 12, "batch_size": 72, "lr": 0.003},
            "hypergkl": {
                "embedding_size": 20,
                "plasticity": 16.0,
                "conv_plasticity": 0.2,
                "refine_skills": True,
                "trials": 3,
                "search_budget": 0.25,
                "tolerance": 0.05,
                "epsilon": 0.05,
            },
        }
    },
    "cifar100-10": {"cpu": {"*": {"network": "alexnet", "epochs": 12, "lr": 0.002}}},
    "five-datasets": {
        "cpu": {"*": {"network": "resnet18", "epochs": 4, "steps_per_epoch": 57}}
    },
    "permuted-digits": {"cpu": {"*": {"epochs": 6}}},
}
