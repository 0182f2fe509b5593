"""Where a benchmark came from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

__all__ = ["Origin"]


class Origin(NamedTuple):
    """How a benchmark was made, in the terms of the command line.

    :param benchmark: the name that would build it again, if there is one.
    """

    benchmark: str | None = None
    data: str | Path | None = None
    seed: int = 0
    protocol: Mapping[str, Any] = {}
