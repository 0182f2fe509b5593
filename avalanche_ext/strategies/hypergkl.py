"""From "Diversity-Aware Continual Learning with Latent Knowledge Hypergraph"."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from avalanche.core import BasePlugin
from avalanche.training.templates import SupervisedTemplate
from torch import nn

from avalanche_ext.compat.optimizer import Adam
from avalanche_ext.models.hypergkl.network import SkillNetwork
from avalanche_ext.models.hypergkl.search import SkillSearch
from avalanche_ext.models.vision.networks import NETWORKS
from avalanche_ext.models.vision.projection import SoftProjection
from avalanche_ext.plugins.hypergraph_growth import HypergraphGrowthPlugin
from avalanche_ext.plugins.hypergraph_loss import HypergraphLossPlugin
from avalanche_ext.plugins.hypergraph_metrics import HypergraphMetricsPlugin
from avalanche_ext.plugins.projection import ProjectionPlugin
from avalanche_ext.plugins.schedule import CosineRestartPlugin, ShortEpochPlugin
from avalanche_ext.plugins.skill_regularizer import SkillRegularizerPlugin
from avalanche_ext.plugins.task_boundary import TaskBoundaryPlugin
from avalanche_ext.storage import read_model, write_model
from avalanche_ext.strategies.common import standard_plugins

__all__ = ["HyperGKL"]

_KIND = "hypergkl"


class HyperGKL(SupervisedTemplate):
    """Task-incremental learning that adds skills only as the tasks grow more diverse.

    :param network: maps a batch to ``[B, features]``; HyperGKL copies it and adds the
        heads. The built-in networks know their own next three arguments.
    :param skill_layers: names of the ``Linear`` and ``Conv2d`` layers that skills fill.
    :param features: the width of the network's output.
    :param rectify: apply a ReLU to each skill's output before they are averaged. Set it
        where a ReLU follows the skill layers anyway.
    :param embedding_size: ``D``, which is also how many independent skills fit.
    :param rank: that of each generated matrix; None for dense ones.
    :param max_skills: ``k``, the most skills of one task. ``D`` limits it too.
    :param epsilon: a validation error that is good enough to stop the search. 0 reuses
        no skill, and 1 adds none after the first.
    :param tolerance: the extra validation error that is accepted to grow less.
    :param trials: the most candidates that the search trains for a task.
    :param search_budget: their training steps together, as a share of the task's.
    :param shortlist: the most old skills that are ranked for a task.
    :param skill_penalty: the weight of the old skills' change in the loss.
    :param hypergraph_weight: the weight of Eq. 5 and Eq. 6 in the loss.
    :param plasticity: how far shared dense layers may move after the first task.
    :param conv_plasticity: the same for convolutions, which forget more easily.
    :param refine_skills: let a task train the old skills that it reuses, as far as
        those two allow.
    :param inherit_skills: start a new skill from the weights of the best old one.
    :param lr: Adam's rate at the start of each task; it falls to 0 along a cosine.
    :param steps_per_epoch: end each epoch after this many batches.
    :param kwargs: Avalanche's arguments, such as ``evaluator`` and ``device``.
    """

    model: SkillNetwork

    def __init__(
        self,
        *,
        network: nn.Module,
        skill_layers: Sequence[str] | None = None,
        features: int | None = None,
        rectify: bool | None = None,
        embedding_size: int = 10,
        rank: int | None = None,
        max_skills: int = 4,
        epsilon: float = 0.02,
        tolerance: float = 0.01,
        trials: int = 4,
        search_budget: float = 0.5,
        shortlist: int = 10,
        skill_penalty: float = 1.0,
        hypergraph_weight: float = 0.1,
        plasticity: float = 1.0,
        conv_plasticity: float = 0.1,
        refine_skills: bool = False,
        inherit_skills: bool = False,
        lr: float = 3e-3,
        train_epochs: int = 5,
        train_mb_size: int = 64,
        eval_mb_size: int = 256,
        steps_per_epoch: int | None = None,
        plugins: Sequence[BasePlugin] | None = None,
        **kwargs: Any,
    ) -> None:
        if skill_layers is None:
            skill_layers = getattr(network, "skill_layers", ())
        if rectify is None:
            rectify = getattr(network, "rectified_skills", False)
        model = SkillNetwork(
            network,
            skill_layers,
            features=features,
            embedding_size=embedding_size,
            rank=rank,
            rectify=rectify,
        )
        self._options = {
            "skill_layers": list(skill_layers),
            "features": model.features,
            "rectify": rectify,
            "embedding_size": embedding_size,
            "rank": rank,
            "max_skills": max_skills,
            "epsilon": epsilon,
            "tolerance": tolerance,
            "trials": trials,
            "search_budget": search_budget,
            "shortlist": shortlist,
            "skill_penalty": skill_penalty,
            "hypergraph_weight": hypergraph_weight,
            "plasticity": plasticity,
            "conv_plasticity": conv_plasticity,
            "refine_skills": refine_skills,
            "inherit_skills": inherit_skills,
            "lr": lr,
            "train_epochs": train_epochs,
            "train_mb_size": train_mb_size,
            "eval_mb_size": eval_mb_size,
            "steps_per_epoch": steps_per_epoch,
        }
        self._boundary = TaskBoundaryPlugin()
        self._projection = ProjectionPlugin(
            SoftProjection(plasticity), SoftProjection(conv_plasticity), refine_skills
        )
        growth = HypergraphGrowthPlugin(
            SkillSearch(min(max_skills, embedding_size), epsilon, tolerance, trials),
            budget=search_budget,
            shortlist=shortlist,
            inherit=inherit_skills,
            lr=lr,
            skill_penalty=skill_penalty,
        )
        own = [
            *([] if steps_per_epoch is None else [ShortEpochPlugin(steps_per_epoch)]),
            self._boundary,
            self._projection,
            SkillRegularizerPlugin(skill_penalty),
            growth,
            HypergraphLossPlugin(hypergraph_weight),
            CosineRestartPlugin(lr),
            HypergraphMetricsPlugin(),
        ]
        super().__init__(
            model=model,
            optimizer=Adam(model.parameters(), lr=lr, fused=True),
            train_epochs=train_epochs,
            train_mb_size=train_mb_size,
            eval_mb_size=eval_mb_size,
            plugins=standard_plugins([*own, *(plugins or ())]),
            **{"criterion": nn.CrossEntropyLoss(), **kwargs},
        )

    def export(self, task: int) -> nn.Module:
        """The model of one task, as plain layers that map inputs to its logits."""
        return self.model.export(task)

    def summary(self) -> dict[str, Any]:
        """The number of ``skills``, and the ``incidence`` of tasks and skills."""
        hypergraph = self.model.hypergraph
        incidence = hypergraph.incidence().int().tolist()
        return {"skills": len(hypergraph), "incidence": incidence}

    def save(self, folder: str | Path) -> None:
        """Write all that predicting and learning need, with no pickle and no data."""
        model, body = self.model, self.model.body
        network = None
        for name, kind in NETWORKS.items():
            if type(body) is kind:
                network = [name, body.input_shape, body.paper]
        tasks = [
            {"label": task, "classes": model.task_classes[task], "skills": skills}
            for task, skills in model.hypergraph.members.items()
        ]
        tensors = {f"model.{k}": v for k, v in model.state_dict().items()}
        tensors |= {f"memory.{k}": v for k, v in self._projection.memories.items()}
        config = {"network": network, "options": self._options, "tasks": tasks}
        write_model(folder, _KIND, config, tensors)

    @classmethod
    def load(
        cls, folder: str | Path, *, network: nn.Module | None = None, **kwargs: Any
    ) -> Self:
        """A saved strategy, ready to predict and to learn further tasks.

        :param network: a fresh copy of your own network. Built-in ones need none.
        :param kwargs: constructor arguments, which replace the saved ones.
        """
        config, tensors = read_model(folder, _KIND)
        if network is None and config["network"] is None:
            raise ValueError(
                f"{folder} was trained on your own network: pass network=."
            )
        if kwargs.get("refine_skills") and not config["options"]["refine_skills"]:
            raise ValueError(
                f"{folder} was trained without refine_skills, so it has no memory of "
                "its skills' inputs to protect them with."
            )
        with torch.random.fork_rng([]):
            if network is None:
                name, input_shape, paper = config["network"]
                network = NETWORKS[name](input_shape, paper)
            strategy = cls(network=network, **(config["options"] | kwargs))
            for task in config["tasks"]:
                strategy._restore_task(task["label"], task["classes"], task["skills"])
        parts: dict[str, dict[str, torch.Tensor]] = {"model": {}, "memory": {}}
        for key, tensor in tensors.items():
            part, name = key.split(".", 1)
            parts[part][name] = tensor
        try:
            strategy.model.load_state_dict(parts["model"])
        except RuntimeError as error:
            raise ValueError(f"{folder} does not fit this network: {error}") from error
        strategy._projection.memories = parts["memory"]
        strategy.model.to(strategy.device).eval()
        return strategy

    def _restore_task(self, task: int, classes: list[int], skills: list[int]) -> None:
        model = self.model
        kept = [skill for skill in skills if skill < len(model.hypergraph)]
        model.add_task(task, classes)
        model.assign(task, kept, len(skills) - len(kept))
        model.finish_task(task)
        model.body.requires_grad_(False)
        self._boundary.finished.add(task)
