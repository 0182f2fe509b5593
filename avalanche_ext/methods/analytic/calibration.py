"""From ridge scores and the evidence of known labels to probabilities."""

import numpy as np
import torch
from torch import Tensor

__all__ = ["calibrated", "fit_calibration"]


def calibrated(weights: Tensor, scores: Tensor, evidence: Tensor) -> Tensor:
    """Logits, from ``[N, classes]`` scores and ``[N, classes, 2]`` evidence.

    :param weights: ``[2, 5]``. Row 0 is for the nodes that no label reaches by edges.
    """
    rows = weights[evidence[..., 0].any(dim=1).long()]
    return torch.einsum("nck,nk->nc", _terms(scores, evidence), rows)


def _terms(scores: Tensor, evidence: Tensor) -> Tensor:
    # A ridge score is roughly a probability, so its logarithm is roughly a logit.
    near, trend = evidence.unbind(dim=2)
    logs = (scores.clamp(min=0) + 0.05).log(), (near + 0.02).log()
    return torch.stack([scores, logs[0], trend, near, logs[1]], dim=2)


def fit_calibration(
    scores: Tensor, evidence: Tensor, classes: Tensor, balanced: bool
) -> Tensor:
    """The weights under which these held-out nodes' classes are most likely."""
    terms, classes = _terms(scores, evidence).double().cpu(), classes.cpu()
    shares = (
        1 / classes.bincount()[classes].double()
        if balanced
        else torch.ones(len(classes), dtype=torch.float64)
    )
    alone = beside = [*_likeliest(terms[..., :3], classes, shares / shares.sum()), 0, 0]
    if (heard := evidence[..., 0].any(dim=1).cpu()).any():
        beside = _likeliest(
            terms[heard], classes[heard], shares[heard] / shares[heard].sum()
        )
    return torch.tensor([alone, beside]).float()


def _likeliest(inputs: Tensor, classes: Tensor, shares: Tensor) -> list[float]:
    from scipy.optimize import minimize  # Slow to import, and only training needs it.

    # As in Platt scaling: n answers without an error prove no more than (n + 1) / (n +
    # 2).
    doubt = 1 / (len(classes) + 2)
    targets = (
        torch.nn.functional.one_hot(classes, inputs.shape[1]) * (1 - doubt)
        + doubt / inputs.shape[1]
    )

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = (inputs @ torch.tensor(weights)).log_softmax(dim=1)
        errors = (logs.exp() - targets) * shares[:, None]
        return float(-(targets * logs).sum(dim=1) @ shares), torch.einsum(
            "nc,nck->k", errors, inputs
        ).numpy()

    # Left-out scores of useless features point away from the truth, so none is
    # negative.
    count = inputs.shape[2]
    return minimize(
        loss, np.ones(count), jac=True, bounds=[(0.01, 200)] * count
    ).x.tolist()
