"""Local files and `gs://` objects behind one interface.

Beam's FileSystems is not used: the trainer cannot import it, its `match` and `delete` read names as
globs, and it builds a new GCS client for every call.
"""

import functools
import os
import posixpath

from shardmill.errors import UsageError
from shardmill.storage.base import Entry, Range, Span, Store
from shardmill.storage.local import LocalStore

__all__ = ["Entry", "Range", "Span", "Store", "at", "is_remote", "join", "normalise", "read", "write"]

join = posixpath.join
_LOCAL = LocalStore()


def is_remote(path: str) -> bool:
    """Whether the path is in Cloud Storage."""
    return path.startswith("gs://")


def normalise(path: str | os.PathLike[str]) -> str:
    """Returns a user's path in the form that every worker understands."""
    text = os.fspath(path)
    if is_remote(text):
        return text.rstrip("/")
    if "://" in text or not text:
        raise UsageError(f"The path {text!r} is not supported. Give a local path or gs://BUCKET/PATH.")
    return os.path.abspath(os.path.expanduser(text))


def at(path: str) -> Store:
    """Returns the store that holds this path."""
    return _remote(os.getpid()) if is_remote(path) else _LOCAL


@functools.cache
def _remote(process: int) -> Store:
    """Returns one client for each process, as connections do not survive a fork."""
    from shardmill.storage.gcs import GcsStore

    return GcsStore()


def read(path: str) -> bytes:
    """Returns a whole file."""
    return at(path).read(path)


def write(path: str, data: bytes) -> None:
    """Writes a file that appears whole or not at all."""
    with at(path).create(path) as file:
        file.write(data)
