"""Small graphs, written in each publisher's layout."""

import gzip
import io
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
from scipy import sparse


def random_graph(class_sizes, seed=0):
    """Edges go one way, with a loop and a repeat. Feature 0 is the node's number."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(len(class_sizes)).repeat(class_sizes))
    nodes = len(labels)
    x = rng.integers(4, size=(nodes, 5)) / 4
    x[:, 0] = np.arange(nodes)
    edges = np.sort(rng.integers(nodes, size=(8 * nodes, 2)))
    edges = np.concatenate([edges, edges[:1], [[3, 3]]])
    parts = np.empty(nodes, dtype=int)
    for label, size in enumerate(class_sizes):
        parts[labels == label] = np.arange(size) % 3
    return SimpleNamespace(x=x, edges=edges, labels=labels, parts=parts)


def edge_set(pairs, directed):
    listed = {(a, b) for a, b in np.asarray(pairs).tolist() if a != b}
    return listed if directed else listed | {(b, a) for a, b in listed}


def npz_bytes(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def zip_bytes(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def csr_parts(name, matrix):
    matrix = sparse.csr_array(matrix)
    parts = ("data", "indices", "indptr", "shape")
    return {f"{name}_{part}": np.array(getattr(matrix, part)) for part in parts}


def adjacency(edges, nodes):
    return sparse.coo_matrix((np.full(len(edges), 2.5), edges.T), shape=(nodes, nodes))


def gnn_benchmark_arrays(graph):
    """As in CoraFull's file, the names of nodes and classes are pickled."""
    return {
        **csr_parts("adj", adjacency(graph.edges, len(graph.x))),
        **csr_parts("attr", graph.x),
        "labels": graph.labels,
        "idx_to_node": np.array({0: "paper"}),
        "idx_to_class": np.array({0: "topic"}),
    }


def gzipped(table):
    rows = np.reshape(table, (len(table), -1)).tolist()
    return gzip.compress("".join(",".join(map(str, r)) + "\n" for r in rows).encode())


def ogb_files(graph, name="arxiv", split="time"):
    tables = {
        "raw/edge": graph.edges,
        "raw/node-feat": graph.x,
        "raw/node-label": graph.labels,
        "raw/num-node-list": [len(graph.x)],
        "raw/num-edge-list": [len(graph.edges)],
    }
    for part, stem in enumerate(["train", "valid", "test"]):
        tables[f"split/{split}/{stem}"] = np.flatnonzero(graph.parts == part)
    files = {f"{name}/{stem}.csv.gz": gzipped(table) for stem, table in tables.items()}
    return files | {f"{name}/RELEASE_v1.txt": b"", f"{name}/mapping/README.md": b""}


def reddit_files(graph):
    both_ways = np.array(sorted(edge_set(graph.edges, directed=False)))
    matrix = io.BytesIO()
    sparse.save_npz(matrix, adjacency(both_ways, len(graph.x)))
    return {
        "reddit_graph.npz": matrix.getvalue(),
        "reddit_data.npz": npz_bytes(
            feature=graph.x,
            label=graph.labels,
            node_types=graph.parts + 1,
            node_ids=np.arange(len(graph.x)),
        ),
    }


@contextmanager
def serving():
    """A loopback server of ``files``. It sends only half of the paths in ``cut``."""
    site = SimpleNamespace(files={}, cut=set(), requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            if self.path not in site.files:
                self.send_error(404)
                return
            body = site.files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if self.path in site.cut else body)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        site.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield site
        finally:
            server.shutdown()
            thread.join()
