"""Keeps libraries from loading the optional packages that a local build never uses."""

import contextlib
import importlib.abc
import sys
from collections.abc import Iterable, Iterator

# Beam loads these if they are installed, which doubles its loading time. Name only what it works without.
BEAM_EXTRAS = ("apache_beam.io.gcp", "apitools", "dill", "google.auth", "google.cloud", "pandas", "pymongo")


class Hidden(importlib.abc.MetaPathFinder):
    def __init__(self, *names: str) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self._names:
            raise ModuleNotFoundError(f"A local build does not load {name}.", name=name)


@contextlib.contextmanager
def hiding(names: Iterable[str]) -> Iterator[None]:
    hidden = Hidden(*names)
    sys.meta_path.insert(0, hidden)
    try:
        yield
    finally:
        sys.meta_path.remove(hidden)
