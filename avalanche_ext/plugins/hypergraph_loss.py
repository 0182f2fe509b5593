"""The two losses that shape the skill embeddings."""

from typing import Any

from avalanche.core import SupervisedPlugin
from torch import Tensor

__all__ = ["HypergraphLossPlugin"]


class HypergraphLossPlugin(SupervisedPlugin):
    """Adds Eq. 5 and Eq. 6 to the loss. Put it after the growth plugin.

    :param weight: that of their sum.
    """

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight
        self._cache_incidence: Tensor | None = None

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        self._cache_incidence = strategy.model.hypergraph.incidence()

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        if self.weight:
            hypergraph = strategy.model.hypergraph
            association = hypergraph.association_loss(self._cache_incidence)
            strategy.loss += self.weight * (
                hypergraph.decomposition_loss() + association
            )
