"""SynapticIntelligence that acts on a CPU.

Its ``extract_weights`` stores ``param.detach().cpu().flatten()``, which on a CPU is a
view of the live weights. Every weight change then measures zero, and the strategy
equals Naive. Upstream fix: add ``.clone()`` there.
"""

from collections.abc import Iterator
from typing import Any

from avalanche.core import SupervisedPlugin
from avalanche.training.plugins import SynapticIntelligencePlugin

__all__ = ["CloneSnapshotsPlugin"]


class CloneSnapshotsPlugin(SupervisedPlugin):
    """Turns SynapticIntelligence's views into copies before the weights move."""

    def before_training(self, strategy: Any, **kwargs: Any) -> None:
        # It goes by names, and would hand one skill's importance on to the next.
        renewed = getattr(strategy.model, "renewed_parameters", ())
        for plugin in _affected(strategy):
            plugin.excluded_parameters.update(renewed)

    def before_training_epoch(self, strategy: Any, **kwargs: Any) -> None:
        for plugin in _affected(strategy):
            _clone(plugin.ewc_data[0])

    def before_update(self, strategy: Any, **kwargs: Any) -> None:
        for plugin in _affected(strategy):
            _clone(plugin.syn_data["old_theta"])


def _affected(strategy: Any) -> Iterator[SynapticIntelligencePlugin]:
    # Plugins are protocols, for which isinstance is too slow for every step.
    return (
        p for p in strategy.plugins if SynapticIntelligencePlugin in type(p).__mro__
    )


def _clone(snapshot: dict[str, Any]) -> None:
    for weights in snapshot.values():
        weights.data = weights.data.clone()
