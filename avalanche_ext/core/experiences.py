"""Experiences that Avalanche's helpers have made, such as validation or online ones.

Those helpers keep an experience's data set and drop its other attributes.
"""

from typing import Any

from avalanche.benchmarks.scenarios import OnlineCLExperience

from avalanche_ext.core.tensor_streams import Samples

__all__ = ["complete", "is_piece", "parts_of", "task_of"]


def is_piece(experience: Any) -> bool:
    """Whether it is one of the pieces that an online stream cuts a task into."""
    return isinstance(experience, OnlineCLExperience)


def task_of(experience: Any) -> int | None:
    """Its task's position in the benchmark. None for a piece that mixes tasks."""
    with experience.no_attribute_masking():
        if not is_piece(experience):
            return experience.current_experience
        origin = experience.origin_experience
    return None if origin is None else task_of(origin)


def parts_of(experience: Any) -> list[tuple[Any, slice]]:
    """The experiences that were joined into this one, and the samples of each."""
    return getattr(experience, "joined_parts", None) or [(experience, slice(None))]


def complete(experience: Any, *, task_labels: bool = False) -> Any:
    """Give ``experience`` the attributes that its data set can tell, and return it.

    :param task_labels: add those too. They change the names of Avalanche's metrics.
    """
    dataset = getattr(experience, "dataset", None)
    if not hasattr(experience, "benchmark"):
        benchmark = _benchmark_of(dataset)
        if benchmark is not None:
            benchmark.adopt(experience)
    if not hasattr(experience, "classes_in_this_experience"):
        experience.classes_in_this_experience = _values(dataset, "targets")
    if task_labels and not hasattr(experience, "task_labels"):
        experience.task_labels = _values(dataset, "targets_task_labels")
        if len(experience.task_labels) == 1:
            (experience.task_label,) = experience.task_labels
    return experience


def _values(dataset: Any, attribute: str) -> list[int]:
    return sorted(map(int, getattr(getattr(dataset, attribute, None), "uniques", ())))


def _benchmark_of(dataset: Any) -> Any:
    if isinstance(dataset, Samples):
        return dataset.benchmark
    found = map(_benchmark_of, getattr(dataset, "_datasets", ()))
    return next((benchmark for benchmark in found if benchmark is not None), None)
