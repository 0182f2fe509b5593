"""Importing torch's libraries quickly, and without their notices to each other."""

import atexit
import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["quiet_imports", "skip_libraries_in_collections"]

#: Only importing a large library makes this many objects.
_MANY_OBJECTS = 100_000
_freezes = False


def skip_libraries_in_collections() -> None:
    """Keep the garbage collector away from torch's objects, for this whole process."""
    global _freezes
    _freezes = True
    atexit.register(gc.freeze)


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
        if _freezes and gc.get_count()[0] > _MANY_OBJECTS:
            gc.freeze()
        if was_collecting:
            gc.enable()
