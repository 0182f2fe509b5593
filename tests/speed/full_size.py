"""Whole streams on generated graphs of CGLB's sizes, each in a process of its own.

    python -m tests.speed.full_size [GRAPH:WHAT:EDGES ...]

``stream_job.py`` explains WHAT.
"""

import sys

from tests.speed.processes import stream

GRAPHS = ["corafull", "arxiv", "reddit", "products"]
EVERYTHING = [
    *(f"{graph}:pooled:within-task" for graph in GRAPHS[:3]),
    *(f"{graph}:analytic:within-task" for graph in GRAPHS),
    *(f"{graph}:analytic:growing" for graph in GRAPHS[:2]),
    "reddit:naive:within-task",
    "reddit:gem:within-task",
]

if __name__ == "__main__":
    for job in sys.argv[1:] or EVERYTHING:
        name, what, edges = job.split(":")
        cost = stream(name, what, edges, tasks=5 if what in ("naive", "gem") else None)
        print(
            f"{job:32} {cost['tasks']} tasks {cost['seconds']:6.0f} s "
            f"{cost['peak_gb']:5.1f} GB  accuracy {cost['accuracy']:.3f}",
            flush=True,
        )
