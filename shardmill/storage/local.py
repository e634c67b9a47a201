"""Files on this machine or on a mounted disk."""

import contextlib
import errno
import fcntl
import functools
import itertools
import os
import re
import shutil
import stat
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, ParamSpec

from shardmill.errors import ShardmillError
from shardmill.storage.base import Entry, R, Range, Store, T

P = ParamSpec("P")
UNFINISHED_FILE = re.compile(r"\.[0-9a-f]{32}\.tmp")
RETRY_PAUSES = (0.1, 0.4, 1.6)
_PASSING = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EBUSY, errno.ENOTCONN, errno.ECONNRESET}


def _retried(function: Callable[P, R]) -> Callable[P, R]:
    """Retries a function. It is a plain loop, as a retry library costs more per call than reading a small file."""

    @functools.wraps(function)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> R:
        for pause in RETRY_PAUSES:
            try:
                return function(*args, **kwargs)
            except OSError as error:
                if error.errno not in _PASSING:
                    raise
                time.sleep(pause)
        return function(*args, **kwargs)

    return retrying


@contextlib.contextmanager
def locked(path: str, if_held: str | None = None) -> Iterator[int]:
    """Holds a lock that ends when its holder dies. It waits for it, or else fails with the message `if_held`.

    It yields the lock's descriptor. A child process that inherits that holds the lock too.
    """
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if if_held else 0))
        except BlockingIOError:
            raise ShardmillError(if_held) from None
        yield file.fileno()


class LocalStore(Store):
    """Follows links, and retries the errors that a network disk gives in passing."""

    @_retried
    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        descriptor = os.open(path, os.O_RDONLY)  # A file object would cost three more system calls.
        try:
            return _read_at(descriptor, offset, os.fstat(descriptor).st_size if size is None else size)
        except OSError as error:
            error.filename = path
            raise
        finally:
            os.close(descriptor)

    def expect(self, ranges: Iterable[Range]) -> None:
        """Asks the system to fetch the ranges together, which is three times as fast for small, uncached reads."""
        if sys.platform != "linux":
            return
        ranges = list(ranges)
        if all(map(_is_cached, ranges[:1] + ranges[-1:])):  # Then the others probably are, and asking only costs time.
            return
        for path, in_file in itertools.groupby(ranges, lambda where: where.path):
            with contextlib.suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                try:
                    for _, offset, size in in_file:
                        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_WILLNEED)
                finally:
                    os.close(descriptor)

    def read_ranges(self, ranges: Iterable[Range]) -> list[bytes]:
        wanted = list(ranges)
        in_order = sorted(wanted)
        self.expect(in_order)
        found: dict[Range, bytes] = {}
        for path, in_file in itertools.groupby(in_order, lambda where: where.path):
            found |= _read_in_one_file(path, list(in_file))
        return [found[where] for where in wanted]

    @_retried
    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    @_retried
    def stat(self, path: str) -> Entry | None:
        try:
            found = os.stat(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
                return None
            raise
        return _entry(path, found) if stat.S_ISREG(found.st_mode) else None

    def children(self, folder: str, prefix: str = "") -> Iterator[Entry]:
        """Each name gets the `prefix` before it."""
        try:
            entries = _retried(os.scandir)(folder)
        except (FileNotFoundError, NotADirectoryError):
            return
        with entries:
            for entry in entries:
                try:
                    found = _stat(entry)
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                        raise
                    yield Entry(prefix + entry.name)  # A broken link: reading it will say so.
                    continue
                if stat.S_ISREG(found.st_mode):
                    yield _entry(prefix + entry.name, found)
                elif stat.S_ISDIR(found.st_mode):
                    yield Entry(prefix + entry.name, is_folder=True)

    def names(self, folder: str) -> Iterator[tuple[str, bool]]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), _retried(os.scandir)(folder) as entries:
            yield from (
                (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()) for entry in entries
            )

    def walk(self, folder: str, leave_out: str = "") -> Iterator[Entry]:
        # A link to the folder itself or to one above it would never end, so those are closed.
        above = {os.path.realpath(parent) for parent in Path(folder).parents}
        closed = frozenset(above | {os.path.realpath(leave_out)} if leave_out else above)
        waiting = [("", os.path.realpath(folder), closed)]  # Not recursion: Python allows only 1,000 levels.
        while waiting:
            prefix, real, closed = waiting.pop()
            if real in closed:
                continue
            closed |= {real}
            for entry in self.children(f"{folder}/{prefix}", prefix):
                if entry.is_folder:
                    inner = os.path.join(real, entry.name.removeprefix(prefix))
                    inner = os.path.realpath(inner) if os.path.islink(inner) else inner
                    waiting.append((f"{entry.name}/", inner, closed))
                else:
                    yield entry

    @contextlib.contextmanager
    def create(self, path: str, durable: bool = True) -> Iterator[IO[bytes]]:
        try:
            with _appearing_whole(path) as unfinished, open(unfinished, "wb", buffering=1 << 20) as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                error.filename = error.filename or path
            raise

    def compare_and_swap(self, path: str, expected: bytes | None, data: bytes) -> bool:
        with locked(os.path.join(os.path.dirname(path), ".swap.lock")):
            if self.read_if_present(path) != expected:
                return False
            with self.create(path) as file:
                file.write(data)
            return True

    @_retried
    def link(self, source: str, target: str) -> None:
        with _appearing_whole(target) as unfinished:
            try:
                os.link(source, unfinished)
            except OSError:  # exFAT and many network disks have no hard links.
                shutil.copyfile(source, unfinished)

    def delete(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def delete_within(self, folder: str, chosen: Callable[[str], object]) -> None:
        if os.path.islink(folder):
            return
        for parent, _, names in os.walk(folder, topdown=False):
            for name in names:
                path = os.path.join(parent, name)
                if chosen(os.path.relpath(path, folder)):
                    self.delete(path)
            with contextlib.suppress(OSError):  # It holds something that was not chosen.
                os.rmdir(parent)

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return map(function, items)


def _is_cached(where: Range) -> bool:
    try:
        with open(os.open(where.path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return sys.platform == "linux" and os.preadv(file.fileno(), [bytearray(1)], where.offset, os.RWF_NOWAIT) > 0
    except OSError:
        return False


_stat = _retried(os.DirEntry.stat)


@_retried
def _read_in_one_file(path: str, ranges: list[Range]) -> dict[Range, bytes]:
    with open(path, "rb", buffering=0) as file:
        return {where: _read_at(file.fileno(), where.offset, where.size) for where in ranges}


def _read_at(descriptor: int, offset: int, size: int) -> bytes:
    """Returns up to `size` bytes: a network disk may return fewer at a time."""
    data = os.pread(descriptor, size, offset)
    while len(data) < size and (more := os.pread(descriptor, size - len(data), offset + len(data))):
        data += more
    return data


@contextlib.contextmanager
def _appearing_whole(path: str) -> Iterator[str]:
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    unfinished = os.path.join(folder, f".{uuid.uuid4().hex}.tmp")
    try:
        yield unfinished
        os.replace(unfinished, path)
    finally:
        Path(unfinished).unlink(missing_ok=True)


def _entry(name: str, found: os.stat_result) -> Entry:
    """Like git, this also knows a file by its inode and the time of its last change, which no program can set."""
    identity = hash((found.st_mtime_ns, found.st_ctime_ns, found.st_ino)) | 1
    return Entry(name, found.st_size, found.st_mtime_ns, False, identity)
