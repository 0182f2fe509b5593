"""Keeps the decoder from forgetting old skills."""

from typing import Any

from avalanche.core import SupervisedPlugin

__all__ = ["SkillRegularizerPlugin"]


class SkillRegularizerPlugin(SupervisedPlugin):
    """Penalises the squared change of the old skills' generated weights.

    :param weight: that of the mean over the old skills.
    """

    def __init__(self, weight: float) -> None:
        super().__init__()
        if weight < 0:
            raise ValueError(f"skill_penalty must not be negative, as {weight} is.")
        self.weight = weight

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        strategy.loss += self.weight * strategy.model.skill_drift()
