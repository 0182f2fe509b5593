"""Time and peak memory of SplitProducts on generated files of Products' size.

    python tests/speed/read_products.py [--scale 1.0]

It needs about 4 GB of scratch space, and fails if memory passes 12 GB.
"""

import argparse
import gzip
import io
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

NODES, EDGES, FEATURES, CLASSES = 2_449_029, 61_859_140, 100, 47
MEMORY_LIMIT_GB = 12


def packed(table: np.ndarray, form: str = "%d") -> bytes:
    text = io.BytesIO()
    np.savetxt(text, table, fmt=form, delimiter=",")
    return gzip.compress(text.getvalue(), compresslevel=1)


def feature_blocks(nodes: int, rng: np.random.Generator) -> list[bytes]:
    """One block of rows over and over: gzip members may simply follow each other."""
    block = rng.standard_normal((10_000, FEATURES))
    repeats, rest = divmod(nodes, len(block))
    return [packed(block, "%.8f")] * repeats + [packed(block[:rest], "%.8f")]


def edge_blocks(nodes: int, edges: int, rng: np.random.Generator) -> Iterator[bytes]:
    """Fresh random edges, since the reader would drop repeated ones."""
    numerals = np.arange(nodes).astype("S8")
    for start in range(0, edges, 1_000_000):
        pairs = rng.integers(nodes, size=(min(1_000_000, edges - start), 2))
        text = numerals[pairs].view(np.uint8)
        text[:, 7], text[:, 15] = ord(","), ord("\n")
        yield gzip.compress(text[text != 0].tobytes(), compresslevel=1)


def write_archive(path: Path, scale: float) -> None:
    rng = np.random.default_rng(0)
    nodes, edges = round(NODES * scale), round(EDGES * scale)
    labels = rng.integers(CLASSES - 1, size=nodes)
    labels[nodes // 2] = CLASSES - 1
    train, valid, test = np.split(np.arange(nodes), [nodes * 8 // 100, nodes // 10])
    members: dict[str, Iterable[bytes]] = {
        "raw/edge": edge_blocks(nodes, edges, rng),
        "raw/node-feat": feature_blocks(nodes, rng),
        "raw/node-label": [packed(labels)],
        "raw/num-node-list": [packed(np.array([nodes]))],
        "raw/num-edge-list": [packed(np.array([edges]))],
        "split/sales_ranking/train": [packed(train)],
        "split/sales_ranking/valid": [packed(valid)],
        "split/sales_ranking/test": [packed(test)],
    }
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, blocks in members.items():
            with archive.open(f"products/{name}.csv.gz", "w") as member:
                member.writelines(blocks)


def read(root: Path, title: str) -> None:
    from benchmarks_graph import SplitProducts

    start = time.perf_counter()
    benchmark = SplitProducts(root=root)
    seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(
        f"{title}: {benchmark.n_experiences} tasks in {seconds:.0f} s, "
        f"peak memory {peak:.1f} GB"
    )
    if peak > MEMORY_LIMIT_GB:
        sys.exit(f"That is past the limit of {MEMORY_LIMIT_GB} GB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.read:
        read(Path(arguments.read[0]), arguments.read[1])
        return
    with tempfile.TemporaryDirectory() as root:
        # With the archive in its place in the cache, nothing is downloaded.
        archive = Path(root, "products", "raw", "products.zip")
        write_archive(archive, arguments.scale)
        print(f"Archive: {archive.stat().st_size / 1e9:.1f} GB", flush=True)
        for title in ("From the archive", "From the cache"):
            command = [sys.executable, __file__, "--read", root, title]
            subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
