"""The Reddit graph, as DGL publishes it."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from zipfile import ZipFile

import numpy as np

from benchmarks_graph.readers.arrays import (
    MASKS,
    GraphArrays,
    check_node_numbers,
    class_numbers,
    finite_features,
    simple_edges,
)
from benchmarks_graph.readers.limits import check_size
from benchmarks_graph.readers.npz import NumericNpz
from benchmarks_graph.readers.ogb import Location

__all__ = ["REDDIT_NODES", "read_reddit"]

REDDIT_NODES = "reddit_data.npz"


def read_reddit(folder: Location, *, directed: bool, labelled: bool) -> GraphArrays:
    """Read the folder that holds ``reddit_data.npz`` and ``reddit_graph.npz``."""
    with _open(folder / REDDIT_NODES) as npz:
        features = finite_features(npz.where, npz.read("feature", "feature values"))
        nodes = len(features)
        check_size(npz.where, "nodes", nodes)
        check_size(npz.where, "features", features.shape[1])
        labels, masks = np.full(nodes, -1), {}
        if labelled:
            labels = class_numbers(
                f"{npz.where}: 'label'", npz.read("label", "nodes"), nodes
            )
            parts = class_numbers(
                f"{npz.where}: 'node_types'", npz.read("node_types", "nodes"), nodes
            )
            masks = {key: parts == part for part, key in enumerate(MASKS, start=1)}
    with _open(folder / "reddit_graph.npz") as npz:
        sources, targets = (_ends(npz, key, nodes) for key in ("row", "col"))
        if sources.shape != targets.shape:
            raise ValueError(f"{npz.where}: 'row' and 'col' differ in length.")
    edges = simple_edges(sources, targets, nodes, directed=directed)
    return GraphArrays(features, edges, labels, masks)


def _ends(npz: NumericNpz, key: str, nodes: int) -> np.ndarray:
    ends = npz.read(key, "edges")
    check_node_numbers(f"{npz.where}: {key!r}", ends, nodes)
    return ends.astype(np.int32, copy=False)


@contextmanager
def _open(file: Location) -> Iterator[NumericNpz]:
    if not file.is_file():
        raise FileNotFoundError(f"{file} is missing.")
    with ExitStack() as stack:
        source: IO[bytes] = stack.enter_context(file.open("rb"))
        if not isinstance(file, Path):
            # Inside an archive, each seek backwards would unpack the file again.
            unpacked = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(source, unpacked)
            source = unpacked
        yield NumericNpz(stack.enter_context(ZipFile(source)), file)
