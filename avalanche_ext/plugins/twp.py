"""TWP, from "Overcoming Catastrophic Forgetting in Graph Neural Networks"."""

from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor

from avalanche_ext.plugins.graph_experience import labelled_nodes

__all__ = ["TWPPlugin"]


class TWPPlugin(SupervisedPlugin):
    """Keeps the weights that matter to an old task's loss or to its attention.

    The penalty is ``Σₖ Iₖ (θ − θₖ)²``, with ``I = λₗ |∂L/∂θ| + λₜ |∂‖e‖²/∂θ|``. For an
    edge, ``e = hᵢ · tanh(hⱼ)`` on the first layer's projection, which is the paper's
    attention for backbones that have none. The model needs one of our backbones.

    :param loss_weight: λₗ.
    :param topology_weight: λₜ.
    :param sparsity: β, the weight of ``‖∂L/∂θ‖₁``, which keeps room for later tasks.
    """

    def __init__(
        self, loss_weight: float, topology_weight: float, sparsity: float = 0.0
    ) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        self.topology_weight = topology_weight
        self.sparsity = sparsity
        # A sum of quadratics is one quadratic, around their weighted mean.
        self.importance: list[Tensor] = []
        self.anchors: list[Tensor] = []

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        if self.sparsity:
            gradients = _gradients(strategy.loss, strategy.model, create_graph=True)
            size = sum(gradient.abs().sum() for gradient in gradients)
            strategy.loss = strategy.loss + self.sparsity * size

    @torch.no_grad()
    def after_backward(self, strategy: Any, **kwargs: Any) -> None:
        parameters = strategy.model.parameters()
        for p, weight, anchor in zip(
            parameters, self.importance, self.anchors, strict=False
        ):
            if p.grad is not None:
                p.grad.addcmul_(weight, p - anchor, value=2)

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        model, device = strategy.model, strategy.device
        dataset = strategy.experience.dataset
        nodes, labels, tasks = (
            t.to(device) for t in dataset.batch(torch.arange(len(dataset)))
        )
        loss = strategy._criterion(model(nodes, tasks), labels)
        pairs = zip(
            _gradients(loss, model),
            _gradients(_attention_size(strategy), model),
            strict=True,
        )
        new = [
            self.loss_weight * a.abs() + self.topology_weight * b.abs()
            for a, b in pairs
        ]
        weights = [p.detach().clone() for p in model.parameters()]
        if not self.importance:
            self.importance, self.anchors = new, weights
            return
        for total, anchor, added, weight in zip(
            self.importance, self.anchors, new, weights, strict=True
        ):
            total += added
            anchor.lerp_(weight, added / total.clamp(min=1e-30))


def _gradients(value: Tensor, model: Any, create_graph: bool = False) -> tuple:
    return torch.autograd.grad(
        value,
        list(model.parameters()),
        create_graph=create_graph,
        materialize_grads=True,
    )


def _attention_size(strategy: Any) -> Tensor:
    """The mean squared attention over the edges that reach training nodes."""
    snapshot, rows, *_ = labelled_nodes(strategy.experience)
    # Ten neighbours a node estimate it, at a cost that no dense graph inflates.
    part, *_ = snapshot.neighbourhood(rows.numpy(), [10])
    x, adjacency = part.inputs(strategy.device)
    h = x @ strategy.model.encoder.backbone.projection
    source, target = adjacency.edge_index
    attention = (h[target] * h[source].tanh()).sum(dim=1)
    return attention.square().sum() / max(1, len(attention))
