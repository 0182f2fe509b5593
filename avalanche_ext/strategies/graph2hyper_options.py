"""Graph2Hyper's options. Nothing here imports torch."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

__all__ = ["CHOICES", "VARIANTS", "Graph2HyperOptions"]


class Variant(NamedTuple):
    bias: str = "dynamic"
    task_prototypes: bool = True
    single_head: bool = False
    frozen: str = "second"
    redraw: bool = False


#: The rows of the paper's Table 2.
VARIANTS = {
    "full": Variant(),
    "no-class-prototypes": Variant(bias="none"),
    "no-bias": Variant(bias="uniform"),
    "no-task-prototypes": Variant(task_prototypes=False),
    "single-head": Variant(single_head=True),
    "freeze-1": Variant(frozen="first"),
    "freeze-2": Variant(redraw=True),
    "train-both": Variant(frozen="none", redraw=True),
}

CHOICES = {
    "routing": ("pooled", "node"),
    "variant": tuple(VARIANTS),
    "backbone": ("gcn", "gat", "gin", "sgc"),
    "gate": ("propagated", "raw"),
}

#: The router keeps two square matrices of this side: 2 GB at the limit.
_MAX_ROUTER_SIZE = 16_384


@dataclass(frozen=True)
class Graph2HyperOptions:
    """What makes one Graph2Hyper differ from another. It is saved with the model.

    :param routing: ``pooled`` picks one task for all nodes of an evaluated experience,
        as the paper does. ``node`` classifies each node among all classes seen.
    :param variant: ``full``, or an ablation: ``no-class-prototypes``, ``no-bias``,
        ``no-task-prototypes``, ``single-head``, ``freeze-1``, ``freeze-2`` or
        ``train-both``.
    :param backbone: the frozen encoder: ``sgc``, ``gcn``, ``gat`` or ``gin``.
    :param layers: the encoder's depth.
    :param encoding_size: the encoder's width, the paper's dim₂.
    :param code_size: the hypernetwork's hidden width, the paper's dim₁.
    :param embedding_size: the length of a task's embedding.
    :param propagation_steps: K, for the prototypes, the gate and the router.
    :param gate: ``propagated`` shows the gate scaled features beside their
        propagation. ``raw`` shows it the features as they are, as Eq. 3 does.
    :param router_size: the number of random features for per-node routing.
    :param pretrain_epochs: steps of the encoder's pretraining on the first task.
    :param train_epochs: full-batch steps for each task.
    :param lr: Adam's learning rate.
    :param weight_decay: Adam's weight decay.
    """

    routing: str = "pooled"
    variant: str = "full"
    backbone: str = "sgc"
    layers: int = 2
    encoding_size: int = 256
    code_size: int = 64
    embedding_size: int = 32
    propagation_steps: int = 2
    gate: str = "propagated"
    router_size: int = 2048
    pretrain_epochs: int = 100
    train_epochs: int = 200
    lr: float = 0.005
    weight_decay: float = 1e-4

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            if name in CHOICES:
                if value not in CHOICES[name]:
                    valid = ", ".join(CHOICES[name])
                    raise ValueError(
                        f"{name} cannot be {value!r}. Choose from: {valid}."
                    )
            elif value < (least := int(name.endswith("_size"))):
                raise ValueError(f"{name} must be at least {least}, not {value}.")
        if self.router_size > _MAX_ROUTER_SIZE:
            raise ValueError(f"router_size is limited to {_MAX_ROUTER_SIZE}.")
        if self.routing == "node" and self.variant != "full":
            raise ValueError(
                "The variants change the pooled method, and not per-node answers. "
                "Use them with routing=pooled."
            )

    def continued(self, changes: dict[str, Any]) -> Self:
        """These options for further tasks. What shapes the model cannot change."""
        for name in changes.keys() - {"train_epochs", "lr", "weight_decay"}:
            if changes[name] != getattr(self, name):
                raise ValueError(
                    f"The saved model has {name}={getattr(self, name)}, which cannot "
                    f"change to {changes[name]}."
                )
        return replace(self, **changes)
