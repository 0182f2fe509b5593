"""Every benchmark and strategy that runs by name."""

from collections.abc import Callable, Iterable
from typing import Any

from avalanche_ext.experiments.catalog import Benchmark, Domain, Method
from avalanche_ext.experiments.graph.catalog import GRAPH
from avalanche_ext.experiments.vision.catalog import VISION
from benchmarks_graph.lazy import import_quietly

__all__ = ["DOMAINS", "find_benchmark", "find_method", "resolve", "unknown"]

DOMAINS = [GRAPH, VISION]


def find_benchmark(name: str) -> tuple[Domain, Benchmark]:
    known = {b.name: (domain, b) for domain in DOMAINS for b in domain.benchmarks}
    if name not in known:
        raise unknown("benchmark", name, known)
    return known[name]


def find_method(domain: Domain, name: str) -> Method:
    known = {method.name: method for method in domain.methods}
    if name not in known:
        raise unknown(f"{domain.name} strategy", name, known)
    return known[name]


def unknown(what: str, name: object, valid: Iterable[str]) -> ValueError:
    """The error for a wrong name, which lists the right ones."""
    return ValueError(f"Unknown {what} {name!r}. Choose from: {', '.join(valid)}.")


def resolve(builder: str) -> Callable[..., Any]:
    """The function that ``"module:function"`` names."""
    module, function = builder.split(":")
    return getattr(import_quietly(module), function)
