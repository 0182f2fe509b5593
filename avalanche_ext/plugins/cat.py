"""CaT, from "CaT: Balanced Continual Graph Learning with Graph Condensation"."""

from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor

from avalanche_ext.models.graph.memory_selection import condense
from avalanche_ext.plugins.graph_experience import labelled_nodes

__all__ = ["CaTPlugin"]


class CaTPlugin(SupervisedPlugin):
    """Condenses each incoming graph, then trains on the condensed graphs alone.

    :param memories: made-up nodes for each class.
    :param steps: steps of condensation.
    :param lr: the learning rate of the made-up features.
    """

    def __init__(self, memories: int = 20, steps: int = 100, lr: float = 0.01) -> None:
        super().__init__()
        if memories < 1:
            raise ValueError(f"memories must be at least 1, not {memories}.")
        self.memories = memories
        self.steps = steps
        self.lr = lr
        #: For each class, its features, labels and task labels.
        self.memory: list[list[Tensor]] = []

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        experience, nodes = strategy.experience, labelled_nodes(strategy.experience)
        own = experience.classes_in_this_experience
        groups = [nodes.rows[nodes.labels == label] for label in own]
        made = condense(
            nodes.snapshot, groups, self.memories, self.steps, self.lr, strategy.device
        )
        for features, label in zip(made, own, strict=True):
            labels = torch.full((self.memories,), label)
            tasks = torch.full_like(labels, experience.task_label)
            self.memory.append([features, labels, tasks])
        strategy.dataloader = [list(map(torch.cat, zip(*self.memory, strict=True)))]
