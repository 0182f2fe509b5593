"""Builders of the graph strategies."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from avalanche import training

from avalanche_ext.experiments.catalog import Settings
from avalanche_ext.plugins.cat import CaTPlugin
from avalanche_ext.plugins.oracle import TaskOraclePlugin
from avalanche_ext.plugins.subgraph_replay import ERGNNPlugin, SSMPlugin
from avalanche_ext.plugins.twp import TWPPlugin
from avalanche_ext.strategies.graph2hyper import Graph2Hyper
from avalanche_ext.strategies.graph2hyper_options import Graph2HyperOptions
from avalanche_ext.strategies.graph_training import FULL_BATCH, graph_arguments
from avalanche_ext.strategies.tpp import TPP


def _arguments(
    benchmark: Any, settings: Settings, common: dict[str, Any], *plugins: Any
) -> dict[str, Any]:
    fanouts = settings["fanouts"]
    if isinstance(fanouts, int):
        fanouts = [fanouts] * settings["layers"] if fanouts else None
    return graph_arguments(
        benchmark.graph,
        settings["backbone"],
        hidden=settings["hidden"],
        layers=settings["layers"],
        fanouts=fanouts,
        lr=settings["lr"],
        weight_decay=settings["weight_decay"],
        train_epochs=settings["epochs"],
        train_mb_size=settings["batch_size"] or FULL_BATCH,
        **{**common, "plugins": [*plugins, *common["plugins"]]},
    )


def _options(settings: Settings) -> dict[str, Any]:
    names = (field.name for field in fields(Graph2HyperOptions))
    return {name: settings[name.removeprefix("train_")] for name in names}


def graph2hyper(benchmark: Any, settings: Settings, **common: Any) -> Any:
    return Graph2Hyper(graph=benchmark.graph, **_options(settings), **common)


def saved_graph2hyper(
    folder: Path, benchmark: Any, settings: Settings, **common: Any
) -> Any:
    return Graph2Hyper.load(folder, benchmark.graph, **_options(settings), **common)


def naive(benchmark: Any, settings: Settings, **common: Any) -> Any:
    return training.Naive(**_arguments(benchmark, settings, common))


def ewc(benchmark: Any, settings: Settings, **common: Any) -> Any:
    # One penalty with summed importances costs the same at any number of tasks.
    return training.EWC(
        ewc_lambda=settings["ewc_lambda"],
        mode="online",
        decay_factor=1.0,
        **_arguments(benchmark, settings, common),
    )


def lwf(benchmark: Any, settings: Settings, **common: Any) -> Any:
    return training.LwF(
        alpha=settings["alpha"],
        temperature=settings["temperature"],
        **_arguments(benchmark, settings, common),
    )


def gem(benchmark: Any, settings: Settings, **common: Any) -> Any:
    return training.GEM(
        patterns_per_exp=settings["memories"],
        memory_strength=settings["margin"],
        **_arguments(benchmark, settings, common),
    )


def agem(benchmark: Any, settings: Settings, **common: Any) -> Any:
    return training.AGEM(
        patterns_per_exp=settings["memories"],
        sample_size=max(settings["memories"], benchmark.n_experiences),
        **_arguments(benchmark, settings, common),
    )


def mas(benchmark: Any, settings: Settings, **common: Any) -> Any:
    return training.MAS(
        lambda_reg=settings["mas_lambda"], **_arguments(benchmark, settings, common)
    )


def si(benchmark: Any, settings: Settings, **common: Any) -> Any:
    return training.SynapticIntelligence(
        si_lambda=settings["si_lambda"], **_arguments(benchmark, settings, common)
    )


def replay(benchmark: Any, settings: Settings, **common: Any) -> Any:
    return training.Replay(
        mem_size=settings["memories"] * benchmark.n_experiences,
        **_arguments(benchmark, settings, common),
    )


def cumulative(benchmark: Any, settings: Settings, **common: Any) -> Any:
    return training.Cumulative(**_arguments(benchmark, settings, common))


def joint(benchmark: Any, settings: Settings, **common: Any) -> Any:
    return training.JointTraining(**_arguments(benchmark, settings, common))


def oracle(benchmark: Any, settings: Settings, **common: Any) -> Any:
    arguments = _arguments(benchmark, settings, common, TaskOraclePlugin())
    return training.JointTraining(**arguments)


def tpp(benchmark: Any, settings: Settings, **common: Any) -> Any:
    names = "hidden", "prompts", "pretrain_epochs", "lr", "weight_decay"
    options = {name: settings[name] for name in names}
    epochs = settings["epochs"]
    return TPP(graph=benchmark.graph, train_epochs=epochs, **options, **common)


def twp(benchmark: Any, settings: Settings, **common: Any) -> Any:
    plugin = TWPPlugin(
        settings["loss_weight"], settings["topology_weight"], settings["sparsity"]
    )
    return training.Naive(**_arguments(benchmark, settings, common, plugin))


def ergnn(benchmark: Any, settings: Settings, **common: Any) -> Any:
    plugin = ERGNNPlugin(settings["memories"], settings["radius"])
    return training.Naive(**_arguments(benchmark, settings, common, plugin))


def ssm(benchmark: Any, settings: Settings, **common: Any) -> Any:
    plugin = SSMPlugin(settings["memories"], settings["neighbours"])
    return training.Naive(**_arguments(benchmark, settings, common, plugin))


def cat(benchmark: Any, settings: Settings, **common: Any) -> Any:
    if settings["batch_size"] or settings["fanouts"]:
        raise ValueError(
            "cat trains on its whole memory: it takes no batch_size or fanouts."
        )
    plugin = CaTPlugin(
        settings["memories"], settings["condense_steps"], settings["condense_lr"]
    )
    return training.Naive(**_arguments(benchmark, settings, common, plugin))
