"""How a benchmark or a strategy declares itself. Nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

__all__ = ["Benchmark", "Domain", "Method", "Settings"]

#: Flat JSON values: bool, int, float, str, None, or a list of them.
Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Method:
    """A strategy that runs by name.

    :param builder: ``"module:function"``, called as ``function(benchmark, settings,
        **common)``. ``common`` holds Avalanche's own arguments: ``evaluator``,
        ``plugins``, ``device`` and perhaps ``eval_every``.
    :param defaults: every setting that the builder reads, with its default.
    :param tuning: the grid that ``--tune`` searches.
    :param loader: like ``builder``, with a saved model's folder as its first
        argument. It serves ``--from``.
    :param joint: whether it trains once, on the whole stream.
    :param routing: how it answers when it is given no task label: for each
        ``node``, for a ``pooled`` experience, or by being told the ``task``.
    """

    name: str
    summary: str
    builder: str
    defaults: Settings
    tuning: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    loader: str | None = None
    joint: bool = False
    routing: str = "node"


@dataclass(frozen=True)
class Benchmark:
    """A stream that runs by name.

    :param builder: ``"module:function"``, called as ``function(data, seed,
        settings)``, where ``data`` is the path in ``--data`` or None.
    :param defaults: the settings that make the protocol. Results are compared only
        where all of them agree.
    :param presets: strategy settings by preset, then by strategy, where ``"*"``
        stands for every strategy that has the setting. The first preset is the
        default, and the setting ``preset`` picks another.
    """

    name: str
    summary: str
    builder: str
    defaults: Settings
    presets: Mapping[str, Mapping[str, Settings]] = field(default_factory=dict)


@dataclass(frozen=True)
class Domain:
    """Benchmarks, and the strategies that run on all of them.

    :param choices: the valid values of each setting that holds text.
    :param sequences: the settings that may hold several values, written ``3:2:2``.
    :param data_defaults: defaults that follow from ``--data`` and ``--from``.
    """

    name: str
    benchmarks: Sequence[Benchmark]
    methods: Sequence[Method]
    choices: Mapping[str, Sequence[str]]
    sequences: Sequence[str] = ()
    data_defaults: Callable[[Path | None, Path | None], Settings] = lambda *paths: {}
