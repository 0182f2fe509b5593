"""Imports that wait until a name is used, since torch and Avalanche take seconds."""

import warnings
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

__all__ = ["import_quietly", "lazy_names"]


def import_quietly(module: str) -> ModuleType:
    """Import without the notice that PyG's own use of TorchScript sets off."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
        return import_module(module)


def lazy_names(package: str, **modules: str) -> Callable[[str], Any]:
    """A package's ``__getattr__``, given the submodule that defines each name."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_quietly(f"{package}.{modules[name]}"), name)

    return find
