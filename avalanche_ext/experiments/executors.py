"""Run a grid of jobs here, in local processes or on a Dask cluster."""

import logging
import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from tqdm import tqdm

__all__ = ["run_all"]

Job = TypeVar("Job")
Result = TypeVar("Result")

_log = logging.getLogger(__name__)

_dask_thread = threading.local()


def run_all(
    function: Callable[[Job], Result],
    jobs_list: Iterable[Job],
    *,
    processes: int = 1,
    scheduler: str | None = None,
) -> Iterator[tuple[Job, Result | Exception]]:
    """Yield each job with its result, or with its exception, as it finishes.

    A job that fails does not stop the others. An exception from another process
    carries that process's traceback as a note.

    :param function: a module-level callable that workers can import. Dask calls it
        again for a job whose worker died, so it must be idempotent.
    :param jobs_list: picklable arguments, one for each call.
    :param processes: how many local processes to use; 1 means this process.
    :param scheduler: the address of a Dask scheduler to run on instead.
    """
    if processes < 1:
        raise ValueError(f"the number of processes must be at least 1, not {processes}")
    if scheduler is not None and processes > 1:
        raise ValueError("give either a number of processes or a scheduler, not both")
    jobs = list(jobs_list)
    if scheduler is not None:
        return _run_on_dask(function, jobs, scheduler)
    if processes > 1:
        return _run_in_processes(function, jobs, processes)
    return _run_here(function, jobs)


def _run_here(
    function: Callable[[Job], Result], jobs: list[Job]
) -> Iterator[tuple[Job, Result | Exception]]:
    for job in jobs:
        outcome: Result | Exception
        try:
            outcome = function(job)
        except Exception as error:
            # The frames would keep a failed run's tensors alive during the next.
            traceback.clear_frames(error.__traceback__)
            outcome = error
        yield job, outcome


def _attempt(call: bytes) -> Any:
    """Return a job's result, or its exception in a form that survives pickling."""
    try:
        function, job = pickle.loads(call)
        return function(job)
    except Exception as error:
        try:
            portable: Exception = pickle.loads(pickle.dumps(error))
        except Exception:
            portable = RuntimeError(f"{type(error).__name__}: {error}")
        portable.add_note(traceback.format_exc().rstrip())
        return portable


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # tqdm's own lock is a named semaphore, which a killed process leaks noisily.
    tqdm.set_lock(threading.RLock())
    try:
        while True:
            connection.send(_attempt(connection.recv_bytes()))
    except (EOFError, ConnectionError):
        return


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


class _Worker:
    """A process with a pipe of its own, so that its death costs only its own job.

    The standard library's pools fail every pending job, or hang, when one dies.
    """

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end,), daemon=True)
        with far_end:
            if threading.current_thread() is not threading.main_thread():
                self.process.start()
                return
            # The child inherits the ignored signal, so Ctrl-C is quiet even during
            # the seconds that it spends importing.
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                self.process.start()
            finally:
                signal.signal(signal.SIGINT, handler)

    def give(self, call: bytes) -> None:
        try:
            self.connection.send_bytes(call)
        except ConnectionError:
            self.process.kill()  # collect() reports it

    def collect(self) -> Any:
        """Return the job's outcome, or raise ChildProcessError if the process died."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
        code = self.process.exitcode or 0
        if code < 0:
            raise ChildProcessError(
                f"the worker process was killed by signal {-code}, "
                "perhaps because memory ran out"
            )
        raise ChildProcessError(f"the worker process exited with status {code}")

    def stop(self, grace_seconds: float) -> None:
        self.connection.close()
        self.process.join(grace_seconds)
        self.process.kill()
        self.process.join()


def _run_in_processes(
    function: Callable[[Job], Result], jobs: list[Job], processes: int
) -> Iterator[tuple[Job, Result | Exception]]:
    waiting = deque(jobs)
    running: dict[_Worker, Job] = {}

    def give_next_job(worker: _Worker) -> None:
        running[worker] = waiting.popleft()
        worker.give(pickle.dumps((function, running[worker])))

    try:
        while waiting or running:
            while waiting and len(running) < processes:
                give_next_job(_Worker())
            ready = wait([worker.connection for worker in running])
            for worker in [each for each in running if each.connection in ready]:
                job = running[worker]
                try:
                    outcome = worker.collect()
                except ChildProcessError as error:
                    outcome = error
                if waiting and worker.process.is_alive():
                    give_next_job(worker)
                else:
                    worker.stop(grace_seconds=10)  # to flush its output
                    del running[worker]
                yield job, outcome
    finally:
        for worker in running:
            worker.stop(grace_seconds=0)


def _run_on_dask(
    function: Callable[[Job], Result], jobs: list[Job], address: str
) -> Iterator[tuple[Job, Result | Exception]]:
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise ValueError(
            "running on a scheduler needs Dask: pip install 'avalanche-ext[cluster]'"
        ) from error
    try:
        client = Client(address, set_as_default=False)
    except OSError as error:
        raise OSError(f"no Dask scheduler answers at {address}") from error
    except ValueError as error:
        raise ValueError(
            f"{address!r} is not a scheduler address such as tcp://host:8786: {error}"
        ) from error
    with client:
        if not client.nthreads():
            _log.warning("The scheduler at %s has no workers yet: waiting.", address)
        # Pickled here, because Dask would look inside a job for tasks of its own.
        # Only a process's death is retried: a job's own exception is returned.
        calls = [pickle.dumps((function, job)) for job in jobs]
        submitted = [
            client.submit(_run_beside_dask, call, pure=False, retries=2)
            for call in calls
        ]
        futures = dict(zip(submitted, jobs, strict=True))
        for future in as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = error
            # Dask would run a finished job again if the worker that holds it died.
            job = futures.pop(future)
            future.release()
            yield job, outcome


def _run_beside_dask(call: bytes) -> Any:
    """Run a job in a process that belongs to this thread of a Dask worker.

    Runs seed and draw from their process's random state. In the worker itself its
    other jobs would draw from that too, and so does Dask's own code.
    """
    worker = getattr(_dask_thread, "worker", None)
    if worker is None or not worker.process.is_alive():
        # Dask's workers are daemons, which may not have children lest those be
        # orphaned. Ours exit with their parent.
        multiprocessing.current_process().daemon = False
        worker = _dask_thread.worker = _Worker()
    worker.give(call)
    return worker.collect()
