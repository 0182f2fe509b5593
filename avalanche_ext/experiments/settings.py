"""From ``KEY=VALUE`` texts to typed settings."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from avalanche_ext.experiments.catalog import Benchmark, Domain, Method, Settings
from avalanche_ext.experiments.registry import unknown

__all__ = ["RUN_DEFAULTS", "method_defaults", "parse_settings"]

#: One thread gives the same bits on any number of cores. ``test=false`` scores on the
#: validation stream alone.
RUN_DEFAULTS = {"threads": 1, "test": True}

_BOOLEANS = {"true": True, "false": False}


def method_defaults(
    benchmark: Benchmark, method: Method, preset: str | None = None
) -> dict[str, Any]:
    """The strategy's settings on this benchmark, under this preset or the first."""
    chosen = benchmark.presets.get(preset or next(iter(benchmark.presets), ""), {})
    shared = {k: v for k, v in chosen.get("*", {}).items() if k in method.defaults}
    return {**method.defaults, **shared, **chosen.get(method.name, {})}


def parse_settings(
    texts: Iterable[str], defaults: Settings, domain: Domain, benchmark: Benchmark
) -> dict[str, list[Any]]:
    """Each key's values. ``a,b`` gives two, and ``a:b`` one that is a sequence."""
    choices = {**domain.choices, "preset": list(benchmark.presets)}
    grid: dict[str, list[Any]] = {}
    for text in texts:
        key, has_value, values = (part.strip() for part in text.partition("="))
        if not has_value:
            raise ValueError(f"--set takes KEY=VALUE, not {text!r}.")
        if key not in defaults:
            raise unknown("setting", key, sorted(defaults))
        if key in grid:
            raise ValueError(f"{key} is set twice. For a sweep, write {key}=A,B.")
        grid[key] = []
        for item in (item.strip() for item in values.split(",")):
            value = (
                _sequence(key, item, defaults[key])
                if key in domain.sequences and ":" in item
                else _scalar(key, item, defaults[key], choices)
            )
            if value not in grid[key]:
                grid[key].append(value)
    return grid


def _sequence(key: str, text: str, default: Any) -> list[Any]:
    parts = text.split(":")
    # Names stay text: a class may be called 007.
    return (
        parts
        if isinstance(default, str)
        else [_scalar(key, p, default, {}) for p in parts]
    )


def _scalar(key: str, text: str, default: Any, choices: Mapping[str, Any]) -> Any:
    if key in choices:
        if text not in choices[key]:
            raise unknown(key, text, choices[key])
        return text
    if isinstance(default, bool):
        if text.lower() not in _BOOLEANS:
            raise unknown(f"value of {key}:", text, _BOOLEANS)
        return _BOOLEANS[text.lower()]
    kind, words = (
        (int, "whole number") if isinstance(default, int) else (float, "number")
    )
    least = int(key == "threads")
    try:
        if math.isfinite(value := kind(text)) and value >= least:
            return value
    except ValueError:
        pass
    raise ValueError(f"{key} takes a {words} from {least} up, not {text!r}.")
