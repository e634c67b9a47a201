"""Local files, `gs://` objects and `s3://` objects behind one interface.

Beam's FileSystems is not used: the trainer cannot import it, its `match` and `delete` read names as
globs, and it builds a new GCS client for every call.
"""

import functools
import os
import posixpath
import re

from shardmill.errors import ShardmillError, UsageError
from shardmill.storage.base import Entry, Range, Span, Store
from shardmill.storage.local import LocalStore

__all__ = ["Entry", "Range", "Span", "Store", "at", "is_absolute", "is_remote", "join", "normalise", "read", "write"]

join = posixpath.join
_LOCAL = LocalStore()
_SCHEMES = ("gs://", "s3://")
_BUCKET = re.compile(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?")


def is_remote(path: str) -> bool:
    """Whether the path is in a bucket, which has no locks, no links and no real folders."""
    return path.startswith(_SCHEMES)


def is_absolute(path: str) -> bool:
    """Whether the path means the same from every folder."""
    return path.startswith(("/", *_SCHEMES))


def normalise(path: str | os.PathLike[str], working_folder: str = "") -> str:
    """Returns a user's path in the form that every worker understands. A relative one starts from `working_folder`."""
    text = os.fspath(path)
    if is_remote(text):
        if not _BUCKET.fullmatch(text.split("/")[2]):
            raise UsageError(f"The path {text!r} names no bucket. Is a variable unset? Give {text[:5]}BUCKET/PATH.")
        return text.rstrip("/")
    if "://" in text or not text:
        raise UsageError(
            f"The path {text!r} is not supported. Give a local path, gs://BUCKET/PATH or s3://BUCKET/PATH."
        )
    return os.path.abspath(os.path.join(working_folder, os.path.expanduser(text)))


def at(path: str) -> Store:
    """Returns the store that holds this path."""
    return _remote(path.partition(":")[0], os.getpid()) if is_remote(path) else _LOCAL


@functools.cache
def _remote(scheme: str, process: int) -> Store:
    """Returns one client for each process, as connections do not survive a fork."""
    if scheme == "gs":
        from shardmill.storage.gcs import GcsStore

        return GcsStore()
    try:
        from shardmill.storage.s3 import S3Store
    except ImportError as error:
        raise ShardmillError(
            f's3:// needs the `s3` extra ({error}). In the checkout, run: pip install ".[s3]"'
        ) from None
    return S3Store()


def read(path: str) -> bytes:
    """Returns a whole file."""
    return at(path).read(path)


def write(path: str, data: bytes) -> None:
    """Writes a file that appears whole or not at all."""
    with at(path).create(path) as file:
        file.write(data)
