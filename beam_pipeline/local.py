"""The processes and the progress bar of a local run.

Beam's own multi-process mode takes seconds to start, opens ports on every interface and hangs when a worker
dies. So the runner stays in one process, and its steps hand their work to this pool.
"""

import concurrent.futures as futures
import contextlib
import importlib
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import loky
from tqdm import tqdm

from beam_pipeline import imports
from shardmill.errors import ShardmillError

_running: dict[str, "Workers"] = {}


class Workers:
    """With one process or fewer, work runs in the caller's thread."""

    def __init__(self, processes: int = 1, progress: bool = False) -> None:
        self.processes = processes
        self.pool = None
        self._progress = progress
        self._bar: tqdm[Any] | None = None
        self._activity = ""
        self.stopped = False
        if processes > 1:
            # loky renews a process whose memory has grown, as after a large photo, and warns about it.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            quiet = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
            self.pool = loky.ProcessPoolExecutor(processes, initializer=_prepare, initargs=(os.getpid(),), env=quiet)
            self.pool.submit(int)  # Starts the processes now, so that they load while Beam does.

    @contextlib.contextmanager
    def serving(self, build_id: str) -> Iterator[None]:
        _running[build_id] = self
        try:
            yield
        finally:
            self.close()
            del _running[build_id]

    def close(self) -> None:
        self.stopped = True
        if self._bar is not None:
            self._bar.close()
        if self.pool:
            self.pool.shutdown(kill_workers=True)

    def queue(self, step: Callable[[Any, Any], Iterable[Any]], job: Any) -> "Queue":
        return Queue(self, step, job)

    def expect(self, task: Any) -> None:
        """A task that has a `progress`, an activity and a count of records, adds to the bar."""
        if self._progress and hasattr(task, "progress"):
            activity, records = task.progress
            if self._bar is None or activity != self._activity:
                if self._bar is not None:
                    self._bar.close()
                self._bar, self._activity = tqdm(desc=activity, total=0, unit="", leave=False, disable=None), activity
            self._bar.total += records

    def done(self, task: Any) -> None:
        if self._bar is not None and hasattr(task, "progress"):
            self._bar.update(task.progress[1])


def workers_of(build_id: str) -> Workers:
    return _running.get(build_id) or Workers()


class Queue:
    """Keeps two tasks for each process under way. A task is bounded in bytes, so the work in flight is too."""

    def __init__(self, workers: Workers, step: Callable[[Any, Any], Iterable[Any]], job: Any) -> None:
        self._workers, self._step, self._job = workers, step, job
        self._pending: dict[futures.Future[Any], Any] = {}

    def submit(self, task: Any) -> Iterator[Any]:
        """Gives the results that are ready, of this task or of earlier ones."""
        if self._workers.stopped:
            raise ShardmillError("The build was stopped.")
        if not self._workers.pool:
            yield from self._step(self._job, task)
            self._workers.done(task)
            return
        with _explaining_death():
            self._pending[self._workers.pool.submit(self._step, self._job, task)] = task
        yield from self.drain(down_to=2 * self._workers.processes - 1)

    def drain(self, down_to: int = 0) -> Iterator[Any]:
        while len(self._pending) > down_to:
            for finished in futures.wait(self._pending, return_when=futures.FIRST_COMPLETED).done:
                with _explaining_death():
                    results = finished.result()
                self._workers.done(self._pending.pop(finished))
                yield from results


@contextlib.contextmanager
def _explaining_death() -> Iterator[None]:
    try:
        yield
    except loky.BrokenProcessPool:
        raise ShardmillError(
            "A worker process died, most likely because the machine ran out of memory. Nothing was published. "
            "Run the build again, with fewer --workers if it recurs."
        ) from None


def _prepare(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    # pyarrow would load pandas just to check argument types, at 0.5 s and 50 MB for each process.
    sys.meta_path.insert(0, imports.Hidden("pandas"))
    importlib.import_module("beam_pipeline.write")


def _exit_with(parent: int) -> None:
    """A killed parent cannot stop its workers."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
