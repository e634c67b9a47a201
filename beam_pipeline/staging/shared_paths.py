"""Checks that a worker sees the launcher's disk. Otherwise it would find a folder empty, or write to its own."""

import functools
import os
import socket
from collections.abc import Iterable

from shardmill.errors import ShardmillError


def visible(paths: Iterable[str | None]) -> tuple[str, ...]:
    """Returns those of the paths that are a file or a folder with something in it, on this machine."""
    return tuple(path for path in map(os.path.abspath, filter(None, paths)) if _has_content(path))


def of_output(output: str) -> tuple[str, ...]:
    """Returns what is `visible` of an output. One that does not exist yet is known by the folder above it."""
    return visible([output]) or visible([os.path.dirname(output)])


@functools.lru_cache(maxsize=16)
def check(paths: tuple[str, ...]) -> None:
    """Raises unless this machine has the paths that were `visible` where the job was started."""
    for path in paths:
        if not _has_content(path):
            raise ShardmillError(
                f"A worker on {socket.gethostname()} cannot reach {path}, which is there on the machine that started "
                "the job. Mount it at the same path on every worker, or move it to a bucket. Nothing was published."
            )


def _has_content(path: str) -> bool:
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except OSError:
        return os.path.isfile(path)
