"""A strategy's training steps beside a bare loop's, epoch by epoch."""

import math
import time
from pathlib import Path

import torch

from avalanche_ext.experiments.plan import plan_runs
from avalanche_ext.experiments.runner import build


def prepare(benchmark, strategy, data, *settings):
    """The benchmark and the strategy of a run, with the run's own evaluator."""
    (run,) = plan_runs(
        benchmark, [strategy], out=Path(), data=data, settings=settings, device="cpu"
    )
    return build(run)


def step_row(name, strategy, experiences, bare_loop):
    """Our epochs, with every hook, against the same epochs in ``bare_loop``.

    :param bare_loop: given the strategy as a task begins, it trains a copy of its model
        and yields each step's loss. It first yields once it is ready.
    """
    begin, end = strategy._before_training_epoch, strategy._after_training_epoch
    backward, clock = strategy.backward, strategy.clock
    ours = bare = steps = 0
    loop = losses = None

    def before(**kwargs):
        nonlocal ours, bare, loop, losses
        # Both draw the same batches.
        with torch.random.fork_rng([]):
            if not clock.train_exp_epochs:
                next(loop := bare_loop(strategy))
            start = time.process_time()
            losses = [next(loop).item() for _ in range(len(strategy.dataloader))]
            bare += time.process_time() - start
        ours -= time.process_time()
        begin(**kwargs)

    def checked_backward():
        # Later on, rounding makes the two drift apart.
        if clock.train_exp_iterations < 10:
            found, expected = strategy.loss.item(), losses[clock.train_epoch_iterations]
            assert math.isclose(found, expected, abs_tol=1e-3), "Other arithmetic."
        backward()

    def after(**kwargs):
        nonlocal ours, steps
        end(**kwargs)
        ours += time.process_time()
        steps += len(losses)

    strategy._before_training_epoch, strategy._after_training_epoch = before, after
    strategy.backward = checked_backward
    strategy.train(experiences)
    name = f"{name} ({1000 * ours / steps:.2f} ms): our time over a bare loop's"
    return name, ours / bare, "at most 1.3", ours / bare <= 1.3


def adam(model, strategy):
    """A fresh optimizer for a copy of the model, with the strategy's decay and rate."""
    trainable = [p for p in model.parameters() if p.requires_grad]
    rates = {key: strategy.optimizer.defaults[key] for key in ("lr", "weight_decay")}
    return torch.optim.Adam(trainable, **rates, fused=True)


def descend(optimizer, loss, progress=None):
    """:param progress: from 0 to 1, for a rate that falls along a cosine."""
    if progress is not None:
        share = (1 + math.cos(math.pi * progress)) / 2
        optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * share
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
