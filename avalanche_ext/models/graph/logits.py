"""CGLB's loss, and logits that rule classes out."""

import torch
from torch import Tensor, nn

__all__ = ["MASKED", "BalancedCrossEntropy", "abstain", "keep_only"]

#: The logit of a class that is ruled out. Infinity would turn penalties into NaN.
MASKED = -1e4
_LARGE = 100_000


class BalancedCrossEntropy(nn.Module):
    """Cross-entropy in which each class of the batch weighs the same.

    The weights come from the batch and not from the current task, because GEM and
    the replay methods call the criterion on old classes too.
    """

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        sizes = labels.bincount(minlength=logits.shape[1])
        weight = 1 / sizes.clamp(min=1)
        if logits.numel() < _LARGE:
            return nn.functional.cross_entropy(logits, labels, weight)
        # The same loss, without the classes that are masked for every node, and with
        # nodes along the last axis. That halves a large Graph2Hyper step.
        is_open = (logits.detach().amax(dim=0) > MASKED) | (sizes > 0)
        kept = logits.T.index_select(0, is_open.nonzero().flatten())
        labels = (is_open.cumsum(0) - 1)[labels]
        return nn.functional.cross_entropy(kept[None], labels[None], weight[is_open])


def abstain(logits: Tensor, is_answered: Tensor) -> Tensor:
    """Make unanswered rows score as wrong: they pick an added, last column."""
    if is_answered.all():
        return logits
    nothing = torch.where(is_answered, MASKED, 0.0)[:, None]
    return torch.cat([logits.masked_fill(~is_answered[:, None], MASKED), nothing], 1)


def keep_only(logits: Tensor, columns: list[int]) -> Tensor:
    """Rule out every class but these."""
    kept = torch.full_like(logits, MASKED)
    kept[:, columns] = logits[:, columns]
    return kept
