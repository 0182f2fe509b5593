"""A saved model's answers for a graph file, as a CSV file."""

import logging
import warnings
from pathlib import Path

from avalanche_ext.storage import read_manifest
from avalanche_ext.strategies.graph2hyper import Graph2Hyper
from benchmarks_graph.predictions import write_predictions
from benchmarks_graph.readers import read_graph

__all__ = ["predict_file"]

_log = logging.getLogger(__name__)


def predict_file(model: Path, data: Path, out: Path) -> int:
    """Write every node's label to ``out``, and return how many nodes there are."""
    inputs = [data / name for name in ("nodes.csv", "edges.csv")] + [data]
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"{out} is part of the input. Give --out another name.")
    strategy = Graph2Hyper.load(model)
    directed = read_manifest(model, "graph2hyper")["config"]["inputs"]["directed"]
    graph = read_graph(data, directed=directed, labelled=False)
    try:
        with warnings.catch_warnings(record=True) as notices:
            labels, confidence = strategy.predict(graph, return_confidence=True)
    except ValueError as error:
        raise ValueError(f"{inputs[0] if data.is_dir() else data}: {error}") from None
    for notice in notices:
        _log.warning("Warning: %s", notice.message)
    ids = getattr(graph, "node_ids", range(len(labels)))
    write_predictions(out, ids, labels, confidence)
    return len(labels)
