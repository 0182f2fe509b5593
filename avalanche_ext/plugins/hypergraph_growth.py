"""Chooses each task's skills before it trains."""

import random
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
    :param lr: the learning rate of the trials.
    :param skill_penalty: as for :class:`SkillRegularizerPlugin`.
    """

    def __init__(
        self,
        search: SkillSearch,
        *,
        budget: float,
        shortlist: int,
        lr: float,
        skill_penalty: float,
    ) -> None:
        super().__init__()
        if budget <= 0 or shortlist < 1:
            raise ValueError("search_budget and shortlist must be above 0.")
        self.search = search
        self.budget = budget
        self.shortlist = shortlist
        self.lr = lr
        self.skill_penalty = skill_penalty

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        task_steps = len(strategy.dataloader) * strategy.train_epochs
        steps = max(int(self.budget * task_steps / self.search.trials), 1)
        with forked_random_state(strategy.device):
            rng = random.Random(int(torch.randint(2**31, ())))
            trials = SkillTrials(strategy, steps, self.lr, self.skill_penalty)
            ranking = trials.rank(self._shortlist(strategy.model.hypergraph))
            choice = self.search.run(ranking, trials.error, len(trials.valid_y), rng)
        strategy.model.assign(current_task(strategy), *choice)

    def _shortlist(self, hypergraph: KnowledgeHypergraph) -> list[int]:
        """The most used skills, and among equals the newest."""
        if self.search.epsilon == 0:
            return []
        uses = hypergraph.incidence().sum(0).tolist()
        order = sorted(range(len(uses)), key=lambda s: (uses[s], s), reverse=True)
        return order[: self.shortlist]


class OneSkillPerTaskPlugin(SupervisedPlugin):
    """Gives each task one new embedding: a task-conditioned hypernetwork."""

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        strategy.model.assign(current_task(strategy), (), 1)
