"""One run, from its last finished experience to its result."""

import logging
import pickle
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import torch
from avalanche.checkpointing import maybe_load_checkpoint
from avalanche.logging import BaseLogger
from avalanche.training.determinism.rng_manager import RNGManager
from avalanche.training.plugins import EvaluationPlugin
from filelock import FileLock

from avalanche_ext.compat.checkpoint import save_checkpoint
from avalanche_ext.compat.deprecation import without_deprecations
from avalanche_ext.evaluation import continual_metrics
from avalanche_ext.experiments.catalog import Method
from avalanche_ext.experiments.costs import Costs
from avalanche_ext.experiments.plan import Run
from avalanche_ext.experiments.progress import run_loggers
from avalanche_ext.experiments.registry import find_benchmark, find_method, resolve
from avalanche_ext.experiments.results import read_result, write_result
from avalanche_ext.storage import write_model

__all__ = ["build", "execute"]

CHECKPOINT = "checkpoint.pkl"
_LIBRARIES = ["avalanche-ext", "avalanche-lib", "torch", "torch-geometric", "numpy"]

_log = logging.getLogger(__name__)


def execute(run: Run) -> dict[str, Any]:
    """Finish ``run``, wherever it stopped, and return its result."""
    costs = Costs()
    torch.set_num_threads(run.settings["threads"])
    with costs.measure("build"):
        benchmark, strategy = build(run)
    # The folder appears only now, so that bad input leaves none behind.
    run.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(run.folder / ".lock"), without_deprecations():
        path = run.folder / "result.json"
        if not path.exists():
            strategy.evaluator.costs = costs
            _learn(run, benchmark, strategy)
            _save_model(run, strategy)
            write_result(path, _result(run, benchmark, strategy))
        for leftover in (run.folder / CHECKPOINT, *run.folder.rglob(".*.partial")):
            leftover.unlink(missing_ok=True)
    return read_result(path)


def build(run: Run, **arguments: Any) -> tuple[Any, Any]:
    """The benchmark and the untrained strategy, with every generator seeded."""
    domain, entry = find_benchmark(run.benchmark)
    method = find_method(domain, run.strategy)
    device = _device(run.device)
    settings = {**run.settings, "from": run.start}
    RNGManager.set_random_seeds(run.seed)
    benchmark = resolve(entry.builder)(run.data, run.seed, settings)
    metrics = continual_metrics(balanced=domain.name == "graph")
    evaluator = EvaluationPlugin(metrics, loggers=[BaseLogger()], collect_all=False)
    arguments = {"evaluator": evaluator, "plugins": [], "device": device, **arguments}
    if run.start and method.loader:
        load = resolve(method.loader)
        return benchmark, load(run.start, benchmark, settings, **arguments)
    return benchmark, resolve(method.builder)(benchmark, settings, **arguments)


def _device(name: str) -> str:
    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device cuda was asked for, but torch finds no GPU.")
    # Avalanche moves a checkpoint between devices only if they are numbered.
    return "cuda:0" if name != "cpu" and torch.cuda.is_available() else "cpu"


def _method(run: Run) -> Method:
    return find_method(find_benchmark(run.benchmark)[0], run.strategy)


def _stream(run: Run) -> str:
    return "test" if run.settings["test"] else "valid"


def _learn(run: Run, benchmark: Any, strategy: Any) -> None:
    train, scored = benchmark.train_stream, benchmark.streams[_stream(run)]
    steps = [list(train)] if _method(run).joint else [[e] for e in train]
    checkpoint = run.folder / CHECKPOINT
    done = _resume(strategy, checkpoint)
    costs, epochs = strategy.evaluator.costs, strategy.train_epochs
    title = f"{run.dataset} {run.strategy} seed {run.seed}"
    with run_loggers(run.folder, title, done * epochs, len(steps) * epochs) as loggers:
        for step in steps[done:]:
            strategy.evaluator.loggers = loggers
            with costs.measure("train"):
                strategy.train(step)
            with costs.measure("eval"):
                strategy.eval(scored[: step[-1].current_experience + 1])
                if step is steps[-1] and run.settings["test"]:
                    strategy.eval(benchmark.valid_stream)
            # Loggers hold open files, and the path of a folder that may move.
            strategy.evaluator.loggers = []
            strategy.evaluator.reset_last_metrics()
            save_checkpoint(strategy, checkpoint)


def _resume(strategy: Any, checkpoint: Path) -> int:
    try:
        _, done = maybe_load_checkpoint(
            strategy, checkpoint, map_location=strategy.device
        )
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(
            f"{checkpoint} is damaged ({error}). Delete it to start this run again."
        ) from error
    if done:
        _log.warning(
            "Resuming %s after %d experience(s).", checkpoint.parent.name, done
        )
    return done


def _save_model(run: Run, strategy: Any) -> None:
    folder = run.folder / "model"
    if hasattr(strategy, "save"):
        strategy.save(folder)
    else:
        write_model(folder, run.strategy, run.settings, strategy.model.state_dict())


def _result(run: Run, benchmark: Any, strategy: Any) -> dict[str, Any]:
    matrix, task_id, parameters = strategy.evaluator.metrics
    settings, stream, costs = run.settings, _stream(run), strategy.evaluator.costs
    is_told = settings.get("setting") == "task-il"
    start = run.fingerprints["from"]
    return {
        "benchmark": run.benchmark,
        "strategy": run.strategy,
        "seed": run.seed,
        "domain": find_benchmark(run.benchmark)[0].name,
        "dataset": run.dataset,
        "data_fingerprint": run.fingerprints["data"],
        "data_note": benchmark.note,
        "protocol": {**run.protocol, **({"from": start} if start else {})},
        "routing": "task" if is_told else settings.get("routing", _method(run).routing),
        "variant": run.variant,
        "tuned": run.tuned,
        "stream": stream,
        "config": {
            **settings,
            "data": run.data and str(run.data),
            "from": run.start and str(run.start),
            "device": strategy.device.type,
        },
        "versions": {"python": python_version(), **{n: version(n) for n in _LIBRARIES}},
        "accuracy_matrix": matrix.matrix(stream),
        "average_accuracy": matrix.average_accuracy(stream),
        "backward_transfer": matrix.backward_transfer(stream),
        "validation_accuracy": matrix.average_accuracy("valid"),
        "task_id_accuracy": task_id.result().get(stream),
        "parameters": parameters.result(),
        "train_seconds": costs.seconds["train"],
        "eval_seconds": costs.seconds["eval"],
        "peak_memory_mb": costs.peak_memory_mb,
        **(strategy.summary() if hasattr(strategy, "summary") else {}),
    }
