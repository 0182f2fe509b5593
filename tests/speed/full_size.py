"""Whole streams on generated graphs of CGLB's sizes, each in a process of its own.

    python -m tests.speed.full_size [GRAPH:WHAT ...]

WHAT is a routing of Graph2Hyper, or naive or gem in CGLB's mini-batch mode.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import psutil
import torch
from avalanche.logging import BaseLogger
from avalanche.training import GEM, Naive
from avalanche.training.plugins import EvaluationPlugin

from avalanche_ext import Graph2Hyper, graph_arguments
from avalanche_ext.evaluation import continual_metrics
from benchmarks_graph import node_benchmark
from tests.speed.stand_ins import stand_in

GRAPHS = ["corafull", "arxiv", "reddit", "products"]
EVERYTHING = [
    *(f"{graph}:{routing}" for graph in GRAPHS for routing in ("pooled", "node")),
    "reddit:naive",
    "reddit:gem",
]
MINIBATCHES = {"fanouts": (10, 25), "train_mb_size": 2000, "train_epochs": 2}


def measure(name, what, scale, tasks):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    idle = psutil.Process().memory_info().rss / 2**20
    data = stand_in(name, scale)
    start = time.process_time()
    benchmark = node_benchmark(data)
    del data
    graph = benchmark.graph
    evaluator = EvaluationPlugin(continual_metrics(True), loggers=[BaseLogger()])
    if what in ("pooled", "node"):
        strategy = Graph2Hyper(graph=graph, routing=what, evaluator=evaluator)
    else:
        arguments = graph_arguments(graph, evaluator=evaluator, **MINIBATCHES)
        strategy = (
            Naive(**arguments)
            if what == "naive"
            else GEM(patterns_per_exp=100, **arguments)
        )
    for experience in benchmark.train_stream[:tasks]:
        strategy.train(experience)
        metrics = strategy.eval(benchmark.test_stream[: experience.stage + 1])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {
        "seconds": time.process_time() - start,
        "peak_mb": peak,
        "added_mb": peak - idle,
        "tasks": experience.stage + 1,
        "accuracy": metrics["AverageAccuracy/test"],
    }


def measure_apart(name, what, scale=1.0, tasks=None):
    # Linux hands a parent's peak memory down through exec, but not through a fork.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(measure, name, what, scale, tasks).result()


if __name__ == "__main__":
    for job in sys.argv[1:] or EVERYTHING:
        name, what = job.split(":")
        cost = measure_apart(
            name, what, tasks=None if what in ("pooled", "node") else 5
        )
        print(
            f"{name:9} {what:7} {cost['tasks']} tasks {cost['seconds']:6.0f} s "
            f"{cost['peak_mb'] / 1024:5.1f} GB  accuracy {cost['accuracy']:.3f}",
            flush=True,
        )
