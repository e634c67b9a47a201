"""What Cloud Storage and S3 have in common: flat names, objects that appear whole, and requests that take time."""

import abc
import bisect
import collections
import contextlib
import io
import itertools
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

from shardmill.storage.base import EVERYTHING, Entry, R, Range, Span, Store, T

BLOCK_BYTES = 4 << 20  # A stream is fetched in blocks of this size.
PAGE_NAMES = 1000
_MOST_PROBES = 300
_MOST_BLOCKS = 32  # A Parquet file is read at one place for each of its columns.
_GAP_BYTES = 256 << 10  # Fetching this much takes less time than another request.


class BucketStore(Store):
    """Keeps up to `overlap` requests under way."""

    def __init__(self, overlap: int) -> None:
        self._overlap, self._thread = overlap, threading.local()
        self._threads = ThreadPoolExecutor(overlap, initializer=setattr, initargs=(self._thread, "is_ours", True))

    @abc.abstractmethod
    def _list(self, bucket: str, prefix: str, delimiter: str, span: Span) -> Iterator[Entry]:
        """Yields the objects and the folders below a prefix, with their full names. It may go beyond the span."""

    @abc.abstractmethod
    def _upload(self, file: IO[bytes], path: str) -> None:
        """Stores a file that has just been written."""

    def _entries(self, folder: str, delimiter: str, span: Span) -> Iterator[Entry]:
        bucket, prefix = bucket_and_name(folder.rstrip("/") + "/")
        for entry in self._list(bucket, prefix, delimiter, span):
            name = entry.name[len(prefix) : -1 if entry.is_folder else None]
            # A doubled slash makes a folder with no name. A console makes an empty folder from an object named so.
            if name and not name.endswith("/") and span.holds(name):
                yield entry._replace(name=name)

    def children(self, folder: str) -> Iterator[Entry]:
        return self._entries(folder, "/", EVERYTHING)

    def walk(self, folder: str, leave_out: str = "") -> Iterator[Entry]:
        return self.walk_span(folder, leave_out, EVERYTHING)

    def walk_span(self, folder: str, leave_out: str, span: Span) -> Iterator[Entry]:
        entries = self._entries(folder, "", span)
        return (entry for entry in entries if not f"{folder}/{entry.name}".startswith(leave_out + "/"))

    def spans(self, folder: str) -> list[Span]:
        """Returns ranges of names to list in parallel.

        A prefix that fills a page is cut at each character that follows it.
        """
        starts, crowded, probes = {""}, collections.deque([""]), itertools.count()

        def page(start: str, beginning: str) -> list[str]:
            entries = self.walk_span(folder, "", Span(start, _after(beginning)))
            return sorted(entry.name for entry in itertools.islice(entries, PAGE_NAMES))

        while crowded and next(probes) < _MOST_PROBES:
            start = beginning = crowded.popleft()
            while len(names := page(start, beginning)) == PAGE_NAMES and next(probes) < _MOST_PROBES:
                longer = names[-1][: len(beginning) + 1]
                crowded.append(longer)
                start = _after(longer)
                starts |= {longer, start}
        edges = sorted(starts)
        return [Span(start, stop) for start, stop in zip(edges, [*edges[1:], ""], strict=True)]

    def read_ranges(self, ranges: Iterable[Range]) -> list[bytes]:
        """Fetches ranges that lie close together in one request."""
        wanted, requests = list(ranges), list[Range]()
        for path, offset, size in sorted(wanted):
            last = requests[-1] if requests else Range("", 0, 0)
            is_near = path == last.path and offset <= last.offset + last.size + _GAP_BYTES
            if is_near and last.size < BLOCK_BYTES:
                requests[-1] = last._replace(size=max(last.size, offset + size - last.offset))
            else:
                requests.append(Range(path, offset, size))
        served = collections.defaultdict(list)
        for where in wanted:
            served[requests[bisect.bisect(requests, where[:2], key=lambda request: request[:2]) - 1]].append(where)

        def fetch(request: Range) -> dict[Range, bytes]:
            data = memoryview(self.read(*request))
            return {where: bytes(data[where.offset - request.offset :][: where.size]) for where in served[request]}

        found = {where: data for pieces in self.each(fetch, list(served)) for where, data in pieces.items()}
        return [found[where] for where in wanted]

    @contextlib.contextmanager
    def create(self, path: str, durable: bool = True) -> Iterator[IO[bytes]]:
        # Spooling first means that a failure uploads nothing, and that a retry can rewind.
        with tempfile.TemporaryFile() as file:
            yield file
            file.flush()
            self._upload(file, path)

    def delete_within(self, folder: str, chosen: Callable[[str], object]) -> None:
        list(self.each(self.delete, [f"{folder}/{entry.name}" for entry in self.walk(folder) if chosen(entry.name)]))

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        if hasattr(self._thread, "is_ours"):  # If all our threads waited for others of them, none would go on.
            yield from map(function, items)
            return
        running: collections.deque[Future[R]] = collections.deque()
        for item in items:
            running.append(self._threads.submit(function, item))
            if len(running) > self._overlap:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class BlockReader(io.RawIOBase):
    """Holds its own blocks, since a text reader goes round the buffer of a BufferedReader in steps of 8 kB."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._at = read, size, 0
        self._blocks: dict[int, bytes] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        number, offset = divmod(self._at, BLOCK_BYTES)
        if number not in self._blocks:
            self._blocks.pop(number - 2, None)  # A reader that has come this far has left that one behind.
            if len(self._blocks) == _MOST_BLOCKS:
                del self._blocks[next(iter(self._blocks))]
            self._blocks[number] = self._read(number * BLOCK_BYTES, BLOCK_BYTES)
        data = memoryview(self._blocks[number])[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def bucket_and_name(path: str) -> tuple[str, str]:
    """Returns the two parts of a path such as s3://BUCKET/NAME."""
    bucket, _, name = path.partition("://")[2].partition("/")
    return bucket, name


def _after(beginning: str) -> str:
    """Returns the first text that sorts after every name with this beginning. For no beginning there is none."""
    return beginning[:-1] + chr(ord(beginning[-1]) + 1) if beginning else ""
