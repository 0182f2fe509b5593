"""Which runs are seeds of one experiment, and which experiments may share a table."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from avalanche_ext.experiments.report.wording import (
    ROUTINGS,
    describe_protocol,
    one_line,
    plural,
)

__all__ = [
    "Comparison",
    "Entry",
    "Protocol",
    "Spread",
    "group_by",
    "group_results",
    "settings_key",
    "shared_settings",
]

Run = Mapping[str, Any]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Spread:
    """A mean over seeds, and the sample deviation if there are two or more."""

    mean: float
    deviation: float | None


@dataclass(frozen=True)
class Entry:
    """One strategy with one set of settings: a run for each seed, in order.

    :param repeats: further runs of those seeds, which are not counted.
    """

    strategy: str
    variant: Mapping[str, Any]
    tuned: bool
    routing: str
    runs: Sequence[Run]
    repeats: Sequence[Run]

    @property
    def joint(self) -> bool:
        """Whether it trained on several tasks at once."""
        matrix = self.runs[0]["accuracy_matrix"]
        return len(matrix) == 1 and len(matrix[0]) > 1

    def spread(self, measure: str) -> Spread | None:
        """Summarise a key of the result or of its ``parameters``.

        :returns: None unless every seed has it.
        """
        values = [run["parameters"].get(measure, run.get(measure)) for run in self.runs]
        if None in values:
            return None
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return Spread(statistics.fmean(values), deviation)


@dataclass(frozen=True)
class Comparison:
    """Everything that ran on the same data under one protocol."""

    dataset: str
    note: str | None
    tasks: int
    entries: Sequence[Entry]


@dataclass(frozen=True)
class Protocol:
    """The data sets that ran with equal benchmark settings, scored on one stream."""

    title: str
    settings: Mapping[str, Any]
    stream: str
    comparisons: Sequence[Comparison]


def group_results(results: Iterable[Run]) -> list[Protocol]:
    """Group runs by protocol, then data, then strategy. Tuning trials come last."""
    runs = list(results)
    names = _dataset_names(runs)
    groups = group_by(
        runs, lambda run: (run["stream"], run["domain"], settings_key(run["protocol"]))
    )
    groups.sort(
        key=lambda group: (
            group[0]["stream"],
            group[0]["domain"],
            _settings_order(group[0]["protocol"]),
        )
    )
    protocols = []
    for group in groups:
        first = group[0]
        rivals = [g[0]["protocol"] for g in groups if g[0]["domain"] == first["domain"]]
        comparisons = [
            _comparison(names[_data_key(same[0])], same)
            for same in group_by(group, _data_key)
        ]
        comparisons.sort(key=lambda comparison: comparison.dataset.casefold())
        protocols.append(
            Protocol(
                _title(first, rivals), first["protocol"], first["stream"], comparisons
            )
        )
    return protocols


def group_by(
    items: Iterable[Item], key: Callable[[Item], Hashable]
) -> list[list[Item]]:
    """Lists of the items with equal keys, in the order first met."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def settings_key(settings: Mapping[str, Any]) -> Hashable:
    """Equal for equal settings, whatever their order, and whether 1 or 1.0."""
    return _settings_order(settings)


def shared_settings(several: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The settings that all of the mappings hold with the same value."""
    return {
        key: value
        for key, value in several[0].items()
        if all(key in other and other[key] == value for other in several)
    }


def _settings_order(settings: Mapping[str, Any]) -> tuple:
    return tuple(
        (key, 1, value, "")
        if isinstance(value, int | float)
        else (key, 0 if value is None else 2, 0, str(value))
        for key, value in sorted(settings.items())
    )


def _title(run: Run, rivals: Sequence[Mapping[str, Any]]) -> str:
    shared = shared_settings(rivals)
    telling = {
        key: value
        for key, value in run["protocol"].items()
        if key in ("setting", "edges") or key not in shared
    }
    title = {"graph": "Graphs"}.get(run["domain"], one_line(run["domain"]).title())
    if run["stream"] == "valid":
        title += ", tuning trials on the validation stream"
    return f"{title}: {describe_protocol(telling)}" if telling else title


def _data_key(run: Run) -> tuple[str, str, str, str]:
    return (
        one_line(run["dataset"]),
        run["benchmark"],
        run.get("data_fingerprint") or "",
        run.get("data_note") or "",
    )


def _dataset_names(runs: Sequence[Run]) -> dict[tuple[str, str, str, str], str]:
    """Number the data sets that share a name."""
    keys = sorted({_data_key(run) for run in runs})
    names = {}
    for namesakes in group_by(keys, lambda key: key[0]):
        for number, key in enumerate(namesakes, 1):
            names[key] = key[0] if len(namesakes) == 1 else f"{key[0]} (data {number})"
    return names


def _comparison(dataset: str, runs: Sequence[Run]) -> Comparison:
    lengths = Counter(len(run["accuracy_matrix"][-1]) for run in runs)
    if len(lengths) > 1:
        found = " and ".join(plural(length, "task") for length in sorted(lengths))
        raise ValueError(
            f"runs on {dataset} record the same protocol but have {found}: "
            "report them from separate folders"
        )
    entries = [
        _entry(same)
        for same in group_by(
            runs,
            lambda run: (
                run["strategy"],
                settings_key(run["variant"]),
                bool(run.get("tuned")),
                run["routing"],
            ),
        )
    ]
    entries.sort(
        key=lambda entry: (
            list(ROUTINGS).index(entry.routing),
            entry.joint,
            entry.strategy,
            entry.tuned,
            len(entry.variant),
            _settings_order(entry.variant),
        )
    )
    note = runs[0].get("data_note")
    return Comparison(dataset, note and one_line(note), min(lengths), entries)


def _entry(runs: Sequence[Run]) -> Entry:
    by_seed = group_by(
        sorted(runs, key=lambda run: run["seed"]), lambda run: run["seed"]
    )
    first = runs[0]
    return Entry(
        strategy=one_line(first["strategy"]),
        variant=dict(sorted(first["variant"].items())),
        tuned=bool(first.get("tuned")),
        routing=first["routing"],
        runs=[same[0] for same in by_seed],
        repeats=[run for same in by_seed for run in same[1:]],
    )
