"""Tricks that shorten a command's start. They change the whole process, so only processes of our own use them.

Measured on two cores: Beam loads in 0.4 s instead of 1.0 s without its optional packages, the garbage collector
would add a fifth to that, and pandas would cost each process 0.5 s and 50 MB.
"""

import contextlib
import functools
import gc
import importlib.abc
import inspect
import sys
from collections.abc import Iterator

# Beam loads these if they are installed. Name only what it works without.
_BEAM_EXTRAS = ("apache_beam.io.gcp", "apitools", "dill", "google.auth", "google.cloud", "pandas", "pymongo")


class _Hidden(importlib.abc.MetaPathFinder):
    def __init__(self, *names: str) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self._names:
            raise ModuleNotFoundError(f"A local build does not load {name}.", name=name)


@contextlib.contextmanager
def without_beam_extras() -> Iterator[None]:
    """Hides Beam's cloud connectors.

    If Beam is first imported in this block, it lacks them for the rest of the process.
    """
    hidden = _Hidden(*_BEAM_EXTRAS)
    sys.meta_path.insert(0, hidden)
    try:
        yield
    finally:
        sys.meta_path.remove(hidden)


@contextlib.contextmanager
def little_garbage_collection() -> Iterator[None]:
    """Makes the garbage collector run rarely.

    Loading Beam makes many objects and no garbage, so searching them is a waste, both now and at exit.
    """
    gc.set_threshold(1_000_000)
    yield
    gc.freeze()


def never_load_pandas() -> None:
    """Hides pandas from this process. pyarrow would load pandas just to check the types of its arguments."""
    sys.meta_path.insert(0, _Hidden("pandas"))


def end_stages_promptly() -> None:
    """Shortens the period of Beam's state sampler.

    Beam waits out a sampling thread's sleep of up to 0.2 s after each stage, which costs a short build 0.4 s.
    """
    from apache_beam.runners.worker.statesampler import StateSampler

    if "sampling_period_ms" in inspect.signature(StateSampler.__init__).parameters:
        StateSampler.__init__ = functools.partialmethod(StateSampler.__init__, sampling_period_ms=4)
