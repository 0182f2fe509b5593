"""Chooses each task's skills before it trains."""

import random
from functools import partial
from typing import Any

import torch
from avalanche.core import SupervisedPlugin

from avalanche_ext.models.hypergkl.hypergraph import KnowledgeHypergraph
from avalanche_ext.models.hypergkl.search import SkillSearch
from avalanche_ext.plugins.skill_trials import SkillTrials, forked_random_state
from avalanche_ext.plugins.task_data import current_task

__all__ = ["HypergraphGrowthPlugin", "OneSkillPerTaskPlugin"]


class HypergraphGrowthPlugin(SupervisedPlugin):
    """Retrieves old skills, searches, and adds the task to a ``SkillNetwork``.

    The search leaves no trace in the model, the clock, the metrics or the random state.

    :param budget: the training steps of all trials together, as a share of the task's.
    :param shortlist: the most old skills that are ranked.
    :param inherit: start a new skill from the weights of the best old one.
    :param lr: the learning rate of the trials.
    :param skill_penalty: as for :class:`SkillRegularizerPlugin`.
    """

    def __init__(
        self,
        search: SkillSearch,
        *,
        budget: float,
        shortlist: int,
        inherit: bool,
        lr: float,
        skill_penalty: float,
    ) -> None:
        super().__init__()
        if budget <= 0 or shortlist < 1:
            raise ValueError("search_budget and shortlist must be above 0.")
        self.search = search
        self.budget = budget
        self.shortlist = shortlist
        self.inherit = inherit
        self.lr = lr
        self.skill_penalty = skill_penalty

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        task_steps = len(strategy.dataloader) * strategy.train_epochs
        steps = max(int(self.budget * task_steps / self.search.trials), 1)
        with forked_random_state(strategy.device):
            rng = random.Random(int(torch.randint(2**31, ())))
            trials = SkillTrials(strategy, steps, self.lr, self.skill_penalty)
            ranking = trials.rank(self._shortlist(strategy.model.hypergraph))
            parent = ranking[0] if ranking and self.inherit else None
            error_of = partial(trials.error, parent=parent)
            choice = self.search.run(ranking, error_of, len(trials.valid_y), rng)
        strategy.model.assign(current_task(strategy), *choice, parent)

    def _shortlist(self, hypergraph: KnowledgeHypergraph) -> list[int]:
        """The most used skills, and among equals the newest."""
        if self.search.epsilon == 0 and not self.inherit:
            return []
        uses = hypergraph.incidence().sum(0).tolist()
        order = sorted(range(len(uses)), key=lambda s: (uses[s], s), reverse=True)
        return order[: self.shortlist]


class OneSkillPerTaskPlugin(SupervisedPlugin):
    """Gives each task one new embedding: a task-conditioned hypernetwork."""

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        strategy.model.assign(current_task(strategy), (), 1)
