"""Each benchmark's settings. The ``cpu`` ones were chosen on validation data."""

from avalanche_ext.experiments.catalog import Settings

__all__ = ["PRESETS"]

PRESETS: dict[str, dict[str, dict[str, Settings]]] = {
    "permuted-mnist": {"cpu": {"*": {"epochs": 3, "batch_size": 256}}},
    "omniglot-rotation": {
        "cpu": {"*": {"network": "lenet", "epochs": 15, "lr": 0.001}}
    },
    "cifar100-10": {"cpu": {"*": {"network": "alexnet", "epochs": 12, "lr": 0.001}}},
    "five-datasets": {
        "cpu": {"*": {"network": "resnet18", "epochs": 4, "steps_per_epoch": 57}}
    },
    "permuted-digits": {"cpu": {"*": {"epochs": 8}}},
}
