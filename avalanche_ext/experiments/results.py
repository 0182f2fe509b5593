"""Each run's ``result.json``."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchmarks_graph.atomic import atomic_path

__all__ = ["FORMAT_VERSION", "find_results", "read_result", "write_result"]

FORMAT_VERSION = 1


def write_result(path: str | Path, result: Mapping[str, Any]) -> None:
    """Write a result, whole or not at all. One that could not be read is refused."""
    text = json.dumps({"format_version": FORMAT_VERSION, **result}, indent=1)
    _parse(text, f"the result for {path}")
    with atomic_path(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def read_result(path: str | Path) -> dict[str, Any]:
    """Read one result.

    :raises ValueError: if the file is damaged, or was written by a newer release.
    """
    return _parse(Path(path).read_bytes(), str(path))


def find_results(folder: str | Path) -> list[dict[str, Any]]:
    """Read every ``result.json`` below a folder, in the order of their paths."""
    folder = Path(folder)
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    return [read_result(path) for path in sorted(folder.rglob("result.json"))]


def _parse(content: str | bytes, name: str) -> dict[str, Any]:
    try:
        result = json.loads(content)
    except ValueError as error:
        raise ValueError(f"{name} is damaged: it is not JSON ({error})") from error
    version = result.get("format_version") if isinstance(result, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(f"{name} is damaged: it has no valid format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade avalanche-ext"
        )
    for key, is_valid in _REQUIRED.items():
        if key not in result:
            raise ValueError(f"{name} is damaged: {key!r} is missing")
        if not is_valid(result[key]):
            raise ValueError(f"{name} is damaged: {key!r} is {result[key]!r:.60}")
    for key, is_valid in _OPTIONAL.items():
        if result.get(key) is not None and not is_valid(result[key]):
            raise ValueError(f"{name} is damaged: {key!r} is {result[key]!r:.60}")
    return result


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_fraction(value: Any) -> bool:
    return _is_number(value) and 0 <= value <= 1 + 1e-6


def _is_mapping(value: Any) -> bool:
    return isinstance(value, dict)


def _is_parameter_count(value: Any) -> bool:
    kinds = ("trainable", "inference", "stored")
    return _is_mapping(value) and all(_is_number(value.get(kind)) for kind in kinds)


def _is_rows_of_fractions(value: Any) -> bool:
    return (
        isinstance(value, list)
        and len(value) > 0
        and all(
            isinstance(row, list) and row and all(map(_is_fraction, row))
            for row in value
        )
    )


def _is_accuracy_matrix(value: Any) -> bool:
    """A triangle, or the single row of a joint run."""
    return _is_rows_of_fractions(value) and (
        len(value) == 1 or all(len(row) == i for i, row in enumerate(value, 1))
    )


_REQUIRED: dict[str, Callable[[Any], bool]] = {
    "benchmark": _is_text,
    "domain": _is_text,
    "dataset": _is_text,
    "protocol": _is_mapping,
    "stream": lambda value: value in ("test", "valid"),
    "strategy": _is_text,
    "variant": _is_mapping,
    "routing": lambda value: value in ("node", "pooled", "task"),
    "seed": lambda value: type(value) is int,
    "accuracy_matrix": _is_accuracy_matrix,
    "average_accuracy": _is_fraction,
    "parameters": _is_parameter_count,
    "train_seconds": _is_number,
    "eval_seconds": _is_number,
}

#: These may be null or absent.
_OPTIONAL: dict[str, Callable[[Any], bool]] = {
    "data_fingerprint": _is_text,
    "data_note": _is_text,
    "tuned": lambda value: isinstance(value, bool),
    "backward_transfer": _is_number,
    "task_id_accuracy": _is_fraction,
    "validation_accuracy": _is_fraction,
    "peak_memory_mb": _is_number,
    "skills": _is_number,
    "incidence": _is_rows_of_fractions,
    "config": _is_mapping,
    "versions": _is_mapping,
}
