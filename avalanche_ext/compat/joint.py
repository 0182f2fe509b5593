"""JointTraining that can evaluate on a GPU before it has trained.

Its ``model_adaptation`` moves the model inside a loop over the experiences in training,
of which there are none yet. Upstream fix: move it after that loop.
"""

from typing import Any

from avalanche.training import JointTraining

__all__ = ["move_joint_model"]


def move_joint_model(strategy: Any) -> None:
    """Put a joint strategy's model on its device."""
    if isinstance(strategy, JointTraining):
        strategy.model.to(strategy.device)
