"""Importing torch's libraries quickly, and without their notices to each other."""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["quiet_imports"]


@contextmanager
def quiet_imports() -> Iterator[None]:
    """Hide the notice that PyG's own use of TorchScript sets off on import."""
    # Imports make many objects and no garbage, so looking for some only costs time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
            yield
    finally:
        if was_collecting:
            gc.enable()
