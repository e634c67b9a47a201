"""The worker processes of a local run.

Beam's own multi-process mode takes seconds to start, opens ports on every interface and hangs when a worker
dies. So the runner stays in one process, and the pipeline's steps hand their work to this pool.
"""

import concurrent.futures as futures
import contextlib
import importlib
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing import resource_tracker
from typing import Any

import loky

from beam_pipeline.engine import fast_start
from beam_pipeline.engine.progress import Progress
from shardmill import interrupts
from shardmill.errors import ShardmillError

_ONE_THREAD_EACH = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


class Pool:
    """Runs steps in other processes. The default has none, and runs them in the caller's thread."""

    def __init__(self, processes: int = 1, show_progress: bool = False) -> None:
        self.processes = processes
        self.progress = Progress(show_progress)
        self.executor: loky.ProcessPoolExecutor | None = None
        self.is_stopped = False
        self._earlier_threads = set(threading.enumerate())

    @contextlib.contextmanager
    def running(self, preload: str) -> Iterator["Pool"]:
        """Starts the processes at once, so that they import the module `preload` while the caller loads Beam."""
        with warnings.catch_warnings():
            # loky renews a process whose memory has grown, as after a large photo, and warns about it.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            try:
                if self.processes > 1:
                    self._start(preload)
                yield self
            finally:
                self.stop()

    def _start(self, preload: str) -> None:
        self.executor = loky.ProcessPoolExecutor(
            self.processes, initializer=_prepare, initargs=(os.getpid(), preload), env=_ONE_THREAD_EACH
        )
        resource_tracker.ensure_running()  # Started below, it would let Ctrl-C through again.
        with interrupts.postponed():  # Ctrl-C reaches the whole process group, and is ours to handle.
            self.executor.submit(int)

    def stop(self) -> None:
        """Ends the work in flight, so that nothing writes to staging any more."""
        self.is_stopped = True
        self.progress.close()
        if self.executor:
            self.executor.shutdown(kill_workers=True)
            # This daemon thread frees loky's semaphores. If Python exits first, loky reports them as leaked.
            for thread in set(threading.enumerate()) - self._earlier_threads:
                if thread.name == "QueueFeederThread":
                    thread.join(timeout=1)


class TaskQueue:
    """Keeps two tasks for each process under way. A task is bounded in bytes, so the work in flight is too."""

    def __init__(self, pool: Pool, step: Callable[[Any, Any], Iterable[Any]]) -> None:
        self._pool, self._step = pool, step
        self._pending: dict[futures.Future[Any], Any] = {}

    def submit(self, job: Any, task: Any) -> Iterator[Any]:
        """Yields the results that are ready, of this task or of earlier ones."""
        if self._pool.is_stopped:
            raise ShardmillError("The build was stopped.")
        if not self._pool.executor:
            yield from self._step(job, task)
            self._pool.progress.done(task)
            return
        with explaining_death():
            self._pending[self._pool.executor.submit(self._step, job, task)] = task
        yield from self.drain(down_to=2 * self._pool.processes - 1)

    def drain(self, down_to: int = 0) -> Iterator[Any]:
        """Yields results until only `down_to` tasks are still under way."""
        while len(self._pending) > down_to:
            for finished in futures.wait(self._pending, return_when=futures.FIRST_COMPLETED).done:
                with explaining_death():
                    results = finished.result()
                self._pool.progress.done(self._pending.pop(finished))
                yield from results


@contextlib.contextmanager
def explaining_death() -> Iterator[None]:
    """Turns the death of a worker into an error for the user."""
    try:
        yield
    except loky.BrokenProcessPool:
        raise ShardmillError(
            "A worker process died, most likely because the machine ran out of memory. Nothing was published. "
            "Run the build again, with fewer --workers if it recurs."
        ) from None


def _prepare(parent: int, preload: str) -> None:
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    fast_start.never_load_pandas()
    importlib.import_module(preload)


def _exit_with(parent: int) -> None:
    """Ends this worker when its parent has died, since a killed parent cannot stop its workers."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
