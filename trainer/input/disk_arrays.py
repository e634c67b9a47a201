"""Arrays that may be larger than memory, in the folder of the cache."""

import contextlib
import dataclasses
import math
import os
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import ShardmillError

_BLOCK = 1 << 20


@dataclasses.dataclass(frozen=True)
class Rows:
    """An array whose rows are large, and are read when they are asked for. Unlike a mapped file, it holds no memory."""

    read: Callable[[int], NDArray[Any]]
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        """Takes a number, a slice or an array of numbers."""
        chosen: Any = np.arange(self.count)[rows] if isinstance(rows, slice) else rows
        return np.stack([self.read(row) for row in chosen.tolist()]) if np.ndim(chosen) else self.read(chosen)


def written(rows: Iterable[NDArray[Any]]) -> Rows:
    """Returns rows of one shape, which are kept in a file that vanishes with them."""
    with explaining_errors(cache_folder()):
        file, count = _temporary_file(), 0
        for row in rows:
            file.write(row.tobytes())
            count += 1
        file.flush()

    def read(number: int) -> NDArray[Any]:
        return np.frombuffer(os.pread(file.fileno(), row.nbytes, number * row.nbytes), row.dtype).reshape(row.shape)

    weakref.finalize(read, file.close)
    return Rows(read, count)


def cache_folder() -> Path:
    """Returns the cache's folder. Everything in it can be computed again."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shardmill")
    return Path(os.environ.get("SHARDMILL_CACHE") or usual)


def on_disk(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Returns an array that may be larger than memory. Its file vanishes with it."""
    with explaining_errors(cache_folder()), _temporary_file() as file:
        # On a full disk, writing to a hole in a mapped file would kill the process by SIGBUS.
        size = math.prod(shape) * np.dtype(dtype).itemsize
        file.writelines(bytes(min(_BLOCK, size - start)) for start in range(0, size, _BLOCK))
        file.flush()
        return np.memmap(file, dtype, "r+", shape=shape)


def _temporary_file() -> IO[bytes]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=cache_folder())


@contextlib.contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    """Turns a failure of the disk or of SQLite into an error that names the cache."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise ShardmillError(
            f"The cache at {path} cannot be used ({error}). Delete it if it is damaged, or set SHARDMILL_CACHE to a "
            "folder that is writable and has room."
        ) from None
