"""TPP: a prompt and a head for each task, found by pooled task profiles."""

from collections.abc import Iterable
from typing import Any

from avalanche.core import BasePlugin
from avalanche.training.templates import SupervisedTemplate
from torch import nn

from avalanche_ext.models.graph.tpp import TaskProfiles, TPPModel, pretrain_by_contrast
from avalanche_ext.plugins.encoder_pretraining import EncoderPretrainingPlugin
from avalanche_ext.plugins.prototype_dictionary import PrototypeDictionaryPlugin
from avalanche_ext.strategies.graph_training import training_arguments
from benchmarks_graph.graph import Graph

__all__ = ["TPP"]


class TPP(SupervisedTemplate):
    """Task profiling and prompting. Its loss is unweighted, as its authors' is.

    :param graph: the benchmark's graph.
    :param hidden: the encoder's width.
    :param prompts: prompt vectors for each task.
    :param pretrain_epochs: steps of contrastive pretraining on the first task.
    :param kwargs: any strategy's arguments.
    """

    def __init__(
        self,
        *,
        graph: Graph,
        hidden: int = 256,
        prompts: int = 3,
        pretrain_epochs: int = 200,
        lr: float = 0.005,
        weight_decay: float = 5e-4,
        plugins: Iterable[BasePlugin] | None = None,
        **kwargs: Any,
    ) -> None:
        own = [
            EncoderPretrainingPlugin(pretrain_epochs, pretrain_by_contrast),
            PrototypeDictionaryPlugin(TaskProfiles(graph.num_features)),
        ]
        super().__init__(
            **training_arguments(
                TPPModel(graph, hidden, prompts),
                lr=lr,
                weight_decay=weight_decay,
                plugins=[*own, *(plugins or ())],
                **{"criterion": nn.CrossEntropyLoss(), **kwargs},
            )
        )
