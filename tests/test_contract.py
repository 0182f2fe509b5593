"""What every registered strategy promises. Its registry line enrols it."""

import functools
from pathlib import Path

import pytest
import torch
from avalanche.checkpointing import maybe_load_checkpoint
from avalanche.core import SupervisedPlugin

from avalanche_ext import save_checkpoint
from avalanche_ext.experiments.plan import plan_runs
from avalanche_ext.experiments.registry import find_method
from avalanche_ext.experiments.runner import build
from tests.cases import CASES, Case

#: The one declared exception.
POOLED = "pooled routing decides once for all the nodes that are evaluated together"


def make(case: Case, **arguments):
    (run,) = plan_runs(
        case.benchmark,
        [case.strategy],
        out=Path(),
        settings=case.settings,
        device="cpu",
    )
    return build(run, **arguments)


def steps(case, benchmark):
    stream = benchmark.train_stream
    is_joint = find_method(case.domain, case.strategy).joint
    return [list(stream)] if is_joint else [[experience] for experience in stream]


class Outputs(SupervisedPlugin):
    def __init__(self):
        super().__init__()
        self.batches = []

    def after_eval_iteration(self, strategy, **kwargs):
        self.batches.append(strategy.mb_output.clone())


def outputs(strategy, experiences):
    recorder = Outputs()
    strategy.plugins.append(recorder)
    strategy.eval(experiences)
    strategy.plugins.remove(recorder)
    return recorder.batches


def same(first, second):
    return len(first) == len(second) and all(map(torch.equal, first, second))


@functools.cache
def undisturbed(case):
    benchmark, strategy = make(case)
    for step in steps(case, benchmark):
        strategy.train(step)
    return benchmark, strategy, outputs(strategy, benchmark.test_stream)


@pytest.fixture(params=CASES, ids=str, scope="module")
def case(request):
    return request.param


class FrozenWatch(SupervisedPlugin):
    """Collects the parameters that move while they are frozen."""

    def __init__(self):
        super().__init__()
        self.moved = []

    def before_training_epoch(self, strategy, **kwargs):
        self._frozen = [
            (name, parameter, parameter.clone())
            for name, parameter in strategy.model.named_parameters()
            if not parameter.requires_grad
        ]

    def after_training_epoch(self, strategy, **kwargs):
        self.moved += [name for name, now, then in self._frozen if not now.equal(then)]


def test_same_seed_gives_the_same_result_and_frozen_parameters_stay(case):
    expected = undisturbed(case)[2]
    watch = FrozenWatch()
    benchmark, strategy = make(case, plugins=[watch])
    for step in steps(case, benchmark):
        strategy.train(step)
    assert same(outputs(strategy, benchmark.test_stream), expected)
    assert watch.moved == []


def test_evaluation_at_any_time_changes_nothing(case):
    expected = undisturbed(case)[2]
    benchmark, strategy = make(case, eval_every=1)
    strategy.eval(benchmark.test_stream)
    for step in steps(case, benchmark):
        strategy.train(step, eval_streams=[benchmark.valid_stream])
    assert same(outputs(strategy, benchmark.test_stream), expected)


def test_scrambled_test_labels_leave_predictions_unchanged(case):
    expected = undisturbed(case)[2]
    benchmark, strategy = make(case)
    for experience in benchmark.test_stream:
        (source,) = experience.dataset._sources
        before = source.labels.clone()
        source.labels.copy_(before.roll(1))
        assert not source.labels.equal(before)
    for step in steps(case, benchmark):
        strategy.train(step)
    assert same(outputs(strategy, benchmark.test_stream), expected)


def test_a_prediction_does_not_depend_on_what_is_queried_with_it(case):
    benchmark, strategy, _ = undisturbed(case)
    if case.is_pooled:
        pytest.skip(POOLED)
    experience = benchmark.test_stream[0]
    together = torch.cat(outputs(strategy, experience))
    for row in (0, 7):
        alone = experience.logging()
        alone._dataset = experience.dataset.subset([row])
        (output,) = outputs(strategy, alone)
        torch.testing.assert_close(output[0], together[row], atol=1e-3, rtol=1e-3)


def test_a_checkpoint_goes_on_exactly(case, tmp_path):
    expected = undisturbed(case)[2]
    benchmark, strategy = make(case)
    for step in steps(case, benchmark)[:2]:
        strategy.train(step)
    save_checkpoint(strategy, tmp_path / "checkpoint")

    benchmark, strategy = make(case)
    strategy, done = maybe_load_checkpoint(strategy, tmp_path / "checkpoint")
    for step in steps(case, benchmark)[done:]:
        strategy.train(step)
    assert done > 0
    assert same(outputs(strategy, benchmark.test_stream), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_it_runs_on_cuda(case):
    benchmark, strategy = make(case, device="cuda")
    for step in steps(case, benchmark):
        strategy.train(step)
    batches = outputs(strategy, benchmark.test_stream)
    assert all(batch.is_cuda and batch.isfinite().all() for batch in batches)
