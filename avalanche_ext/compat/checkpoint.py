"""Checkpoints of any torch optimizer, written whole and checked when they are read.

Avalanche's ``save_checkpoint`` fails on ``torch.optim``'s classes (see
:mod:`.optimizer`) and writes in place, so a crash destroys the last good checkpoint.
Its loader reads damaged weights without noticing. Upstream fix: pickle with
``byref=True`` into a scratch file, rename it, and test the archive before loading.
"""

import io
import pickle
import warnings
import zipfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import dill
from avalanche import checkpointing

from avalanche_ext.core.files import atomic_path
from avalanche_ext.core.interrupts import ctrl_c_afterwards

__all__ = ["maybe_load_checkpoint", "save_checkpoint"]


def save_checkpoint(
    strategy: Any, fname: str | Path, exclude: list[str] | None = None
) -> None:
    """Write a checkpoint that Avalanche's ``maybe_load_checkpoint`` reads.

    A checkpoint is a pickle: load only your own. It refers to the benchmark's
    data and holds no copy, so build the same benchmark before loading it.

    :param strategy: any strategy, between two experiences.
    :param fname: the file to write or replace.
    :param exclude: attributes of the strategy to leave out.
    """
    plugins = getattr(strategy, "plugins", ())
    if any(getattr(plugin, "forbids_checkpoint", False) for plugin in plugins):
        raise RuntimeError(
            "This strategy is in the middle of an experience, and could not go on "
            "from a checkpoint made now. An earlier one stays as it is."
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dill.PicklingWarning)
        try:
            _write(strategy, fname, exclude, by_name=True)
        except pickle.PicklingError:
            # A class that was defined inside a function has no name to be found by.
            _write(strategy, fname, exclude, by_name=False)


def maybe_load_checkpoint(
    strategy: Any, fname: str | Path, **options: Any
) -> tuple[Any, int]:
    """Avalanche's function of this name, which first makes sure that the file is whole.

    :return: the strategy, and how many experiences it has learned: 0 with no file.
    :raises ValueError: if the file is damaged.
    """
    if Path(fname).exists():
        with open(fname, "rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    fault = archive.testzip() and "a checksum is wrong"
            except Exception as error:  # Damage can make zipfile raise nearly anything.
                fault = str(error)
        if fault is not None:
            raise ValueError(
                f"{fname} is damaged ({fault}). Delete it to start this run again."
            )
    wanted = str(options.get("map_location"))
    # Avalanche prints a line for each device that it finds in the file.
    with redirect_stdout(io.StringIO()):
        strategy, done = checkpointing.maybe_load_checkpoint(strategy, fname, **options)
    if done and wanted.startswith("cuda") and strategy.device.type == "cpu":
        # Nothing in the file tells the tensors that would have to move from the others.
        warnings.warn(
            f"{fname} was made on a CPU, so this run stays there. To use {wanted}, "
            "delete it and start again.",
            stacklevel=2,
        )
    return strategy, done


def _write(
    strategy: Any, fname: str | Path, exclude: list[str] | None, by_name: bool
) -> None:
    previous = dill.settings["byref"]
    dill.settings["byref"] = by_name
    try:
        with (
            ctrl_c_afterwards(),
            atomic_path(fname) as scratch,
            scratch.open("wb") as file,
        ):
            checkpointing.save_checkpoint(strategy, file, exclude)
    except RuntimeError as error:
        # torch hides a failed write behind its own failure to close the archive.
        if isinstance(error.__context__, OSError):
            raise error.__context__ from None
        raise
    finally:
        dill.settings["byref"] = previous
