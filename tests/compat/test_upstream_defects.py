"""Each test shows a defect in Avalanche, then that our workaround mends it.

When the first half of one fails, Avalanche has fixed it: delete the workaround.
"""

import contextlib
import errno
import pickle
import warnings

import pytest
import torch
from avalanche import checkpointing, training
from avalanche.benchmarks import nc_benchmark
from avalanche.logging import BaseLogger
from avalanche.training.plugins import EvaluationPlugin
from torch.utils.data import TensorDataset

from avalanche_ext import save_checkpoint
from avalanche_ext.compat.agem import PicklableMemoryPlugin
from avalanche_ext.compat.deprecation import without_deprecations
from avalanche_ext.compat.mas import NonZeroLossPlugin
from avalanche_ext.compat.optimizer import Adam
from avalanche_ext.compat.random_state import KeepRandomStatePlugin
from avalanche_ext.compat.synaptic_intelligence import CloneSnapshotsPlugin


@pytest.fixture
def stream():
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(16, 3), torch.arange(16) % 4)
    data.targets = data.tensors[1].tolist()
    return nc_benchmark(data, data, 2, task_labels=False, seed=0).train_stream


def make(kind, *plugins, optimizer=Adam, criterion=None, **options):
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 4)
    return kind(
        model=model,
        optimizer=optimizer(model.parameters(), lr=0.1),
        criterion=criterion or torch.nn.CrossEntropyLoss(),
        train_mb_size=2,
        plugins=list(plugins),
        evaluator=EvaluationPlugin(loggers=[BaseLogger()]),
        **options,
    )


def test_synaptic_intelligence_equals_naive_on_a_cpu(stream):
    def weights(*arguments, **options):
        strategy = make(*arguments, **options)
        strategy.train(stream)
        return strategy.model.weight

    kind, naive = training.SynapticIntelligence, weights(training.Naive)
    assert weights(kind, si_lambda=1e3).equal(naive)
    assert not weights(kind, CloneSnapshotsPlugin(), si_lambda=1e3).allclose(naive)


def test_mas_raises_on_a_loss_of_zero(stream):
    def perfect(logits, labels):
        return 0 * logits.sum()

    with pytest.raises(ValueError, match="Loss is not available"):
        make(training.MAS, criterion=perfect).train(stream)
    mended = make(training.MAS, NonZeroLossPlugin(), criterion=perfect)
    mended.train(stream)
    assert mended.clock.train_exp_counter == 2


def test_evaluation_draws_from_the_global_generator(stream):
    for plugins, is_kept in [([], False), ([KeepRandomStatePlugin()], True)]:
        strategy = make(training.Naive, *plugins)
        before = torch.get_rng_state()
        strategy.eval(stream)
        assert torch.get_rng_state().equal(before) == is_kept


def test_torchs_optimizers_cannot_be_checkpointed(tmp_path):
    strategy = make(training.Naive, optimizer=torch.optim.Adam)
    with pytest.raises((TypeError, pickle.PicklingError)):
        checkpointing.save_checkpoint(strategy, tmp_path / "theirs")
    save_checkpoint(strategy, tmp_path / "by reference")
    checkpointing.save_checkpoint(make(training.Naive), tmp_path / "our subclass")
    for name in ("by reference", "our subclass"):
        loaded, _ = checkpointing.maybe_load_checkpoint(strategy, tmp_path / name)
        assert isinstance(loaded.optimizer, torch.optim.Adam)


def test_agem_cannot_be_checkpointed(stream, tmp_path):
    theirs = make(training.AGEM, patterns_per_exp=4)
    mended = make(training.AGEM, PicklableMemoryPlugin(), patterns_per_exp=4)
    for strategy in (theirs, mended):
        strategy.train(stream[0])
    with pytest.raises(TypeError, match="generator"):
        save_checkpoint(theirs, tmp_path / "saved")
    save_checkpoint(mended, tmp_path / "saved")
    assert checkpointing.maybe_load_checkpoint(theirs, tmp_path / "saved")[1] == 1


def test_a_failed_write_destroys_the_last_checkpoint(tmp_path):
    class Unsavable:
        def __reduce__(self):
            raise OSError(errno.ENOSPC, "No space left on device")

    for save, survives in [
        (checkpointing.save_checkpoint, False),
        (save_checkpoint, True),
    ]:
        strategy, path = make(training.Naive), tmp_path / "saved"
        save(strategy, path)
        good = path.read_bytes()
        strategy.extra = Unsavable()
        with pytest.raises(OSError, match="No space"):
            save(strategy, path)
        assert (path.read_bytes() == good) == survives
    assert list(tmp_path.iterdir()) == [path]


def test_replay_warns_of_avalanches_own_code_past_any_filter(stream, monkeypatch):
    shown = []
    monkeypatch.setattr(warnings, "showwarning", lambda *what: shown.append(what[1]))
    for guard, is_shown in [
        (without_deprecations, False),
        (contextlib.nullcontext, True),
    ]:
        with warnings.catch_warnings(action="ignore"), guard():
            make(training.Replay).train(stream)
        assert (DeprecationWarning in shown) == is_shown
