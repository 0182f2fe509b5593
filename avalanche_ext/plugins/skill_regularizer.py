"""Keeps the decoder from forgetting old skills."""

from typing import Any

from avalanche.core import SupervisedPlugin

__all__ = ["SkillRegularizerPlugin"]


class SkillRegularizerPlugin(SupervisedPlugin):
    """Penalises the squared change of the old skills' generated weights.

    Put it before the plugin that adds the task's new skills.

    :param weight: that of the mean over the old skills.
    """

    def __init__(self, weight: float) -> None:
        super().__init__()
        if weight < 0:
            raise ValueError(f"skill_penalty must not be negative, as {weight} is.")
        self.weight = weight

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        if len(strategy.model.hypergraph):
            strategy.model.decoder.anchor(strategy.model.hypergraph.embeddings())

    def after_backward(self, strategy: Any, **kwargs: Any) -> None:
        strategy.model.decoder.pull_back(self.weight)

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        strategy.model.decoder.release()
