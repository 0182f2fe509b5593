"""What a run costs in time and memory."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psutil

__all__ = ["Costs"]


@dataclass
class Costs:
    """Seconds by phase, and the most resident memory seen. It survives a resume."""

    seconds: dict[str, float] = field(default_factory=dict)
    peak_memory_mb: float = 0.0

    @contextmanager
    def measure(self, phase: str) -> Iterator[None]:
        # The system's own peak covers the process's life, and so earlier runs too.
        process, is_over = psutil.Process(), threading.Event()

        def watch() -> None:
            while True:
                resident = process.memory_info().rss / 2**20
                self.peak_memory_mb = max(self.peak_memory_mb, resident)
                if is_over.wait(0.05):
                    return

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        start = time.perf_counter()
        try:
            yield
        finally:
            elapsed = time.perf_counter() - start
            self.seconds[phase] = self.seconds.get(phase, 0.0) + elapsed
            is_over.set()
            watcher.join()
