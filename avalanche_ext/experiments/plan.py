"""From a command's arguments to the runs that it stands for."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from avalanche_ext.experiments.catalog import Settings
from avalanche_ext.experiments.registry import find_benchmark, find_method
from avalanche_ext.experiments.settings import (
    RUN_DEFAULTS,
    method_defaults,
    parse_settings,
)

__all__ = ["Run", "grid_of", "plan_runs"]


@dataclass(frozen=True)
class Run:
    """One strategy on one benchmark with one seed.

    :param protocol: the benchmark's settings.
    :param defaults: all other settings, as they would be if none were given.
    :param given: those of them that the user or the tuning chose.
    :param fingerprints: digests of what ``data`` and ``start`` hold.
    """

    benchmark: str
    strategy: str
    seed: int
    protocol: Settings
    defaults: Settings
    given: Settings
    data: Path | None
    start: Path | None
    fingerprints: Mapping[str, str | None]
    device: str
    out: Path
    tuned: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.protocol, **self.defaults, **self.given}

    @property
    def variant(self) -> dict[str, Any]:
        """The strategy's settings that differ from its defaults."""
        return {
            key: value
            for key, value in self.given.items()
            if key not in RUN_DEFAULTS and value != self.defaults[key]
        }

    @property
    def dataset(self) -> str:
        if self.benchmark == "graph" and self.data is not None:
            return self.data.name.removesuffix(".npz")
        return self.benchmark

    @property
    def folder(self) -> Path:
        """Named after all that decides the result, so other runs never share it."""
        identity = [self.benchmark, self.settings, self.fingerprints, self.tuned]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode())
        dataset = re.sub(r"[^\w-]", "_", self.dataset)[:40]
        name = f"{dataset}-{self.strategy}-seed{self.seed}-{digest.hexdigest()[:10]}"
        return self.out / name

    def with_settings(self, **changes: Any) -> "Run":
        return replace(self, given={**self.given, **changes})


def plan_runs(
    benchmark_name: str,
    strategies: Sequence[str],
    *,
    out: Path,
    data: Path | None = None,
    seeds: Sequence[int] = (0,),
    settings: Sequence[str] = (),
    start: Path | None = None,
    device: str = "auto",
) -> list[Run]:
    """Check the names and settings, and list the grid. It imports no torch."""
    domain, benchmark = find_benchmark(benchmark_name)
    methods = [find_method(domain, name) for name in dict.fromkeys(strategies)]
    common: dict[str, Any] = dict(RUN_DEFAULTS)
    if benchmark.presets:
        common["preset"] = next(iter(benchmark.presets))
    known = {**benchmark.defaults, **common}
    for method in methods:
        known |= method.defaults
        if start and method.loader is None:
            able = ", ".join(m.name for m in domain.methods if m.loader)
            raise ValueError(
                f"{method.name} cannot go on from a saved model. "
                f"On {domain.name} benchmarks, --from serves: {able or 'no strategy'}."
            )
    grid = parse_settings(settings, known, domain, benchmark)
    if benchmark.name == "graph" and data is None:
        raise ValueError("The benchmark 'graph' needs --data: a file or a CSV folder.")
    data, start = (path and path.expanduser().absolute() for path in (data, start))
    fingerprints = {"data": _fingerprint(data), "from": _fingerprint(start)}
    implied = domain.data_defaults(data, start)

    runs = []
    for method in methods:
        keys = {*benchmark.defaults, *common, *method.defaults}
        for chosen in grid_of({key: grid[key] for key in grid if key in keys}):
            own = method_defaults(benchmark, method, chosen.get("preset"))
            protocol = _updated(_updated(benchmark.defaults, implied), chosen)
            runs += [
                Run(
                    benchmark.name,
                    method.name,
                    seed,
                    protocol,
                    defaults=_updated({**common, **own}, implied),
                    given={k: v for k, v in chosen.items() if k not in protocol},
                    data=data,
                    start=start,
                    fingerprints=fingerprints,
                    device=device,
                    out=out.expanduser().absolute(),
                )
                for seed in dict.fromkeys(seeds)
            ]
    return runs


def grid_of(values: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """Every way to pick one value for each key."""
    return (dict(zip(values, pick, strict=True)) for pick in product(*values.values()))


def _updated(settings: Settings, changes: Settings) -> dict[str, Any]:
    return {key: changes.get(key, value) for key, value in settings.items()}


def _fingerprint(path: Path | None) -> str | None:
    if path is None:
        return None
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    digest = hashlib.sha256()
    for file in _data_files(path):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]


def _data_files(path: Path) -> list[Path]:
    """A folder's files, without the results and predictions that users put there."""
    if path.is_file():
        return [path]
    tables = [p for p in path.iterdir() if p.name.lower() in ("nodes.csv", "edges.csv")]
    return sorted(
        tables
        or (
            file
            for file in path.rglob("*")
            if file.is_file() and not _is_output(file.relative_to(path))
        )
    )


def _is_output(file: Path) -> bool:
    in_run = any(re.search(r"-seed\d+-[0-9a-f]{10}$", part) for part in file.parts)
    return in_run or file.stem == "report" or file.name.startswith(".")
