"""Objects in Google Cloud Storage, through one shared client."""

import collections
import contextlib
import errno
import functools
import io
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import google.auth.exceptions
import requests
from google.api_core import exceptions
from google.cloud.storage import Blob, Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

from shardmill.storage.base import EVERYTHING, Entry, R, Span, Store, T

OVERLAP = 10  # The size of the client's connection pool.
BLOCK_BYTES = 4 << 20  # A stream is fetched in blocks of this size.
PAGE_NAMES = 1000
_MOST_BLOCKS = 32  # A Parquet file is read at one place for each of its columns.
_MOST_PROBES = 300
RETRY = DEFAULT_RETRY.with_timeout(120)


@contextlib.contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except exceptions.NotFound:
        raise FileNotFoundError(errno.ENOENT, "No such object or bucket", path) from None
    except exceptions.PreconditionFailed:
        raise OSError(f"{path} was replaced while it was being read") from None
    except google.auth.exceptions.GoogleAuthError as error:
        raise OSError(f"No access to {path}: {error} Run `gcloud auth application-default login`.") from None
    except (exceptions.GoogleAPIError, requests.RequestException, InvalidResponse, DataCorruption) as error:
        raise OSError(f"Cloud Storage failed on {path}: {error}") from None


class GcsStore(Store):
    """Uses Application Default Credentials. An entry's stamp is its object's generation."""

    def __init__(self) -> None:
        with _as_os_errors("gs://"):
            self._client = Client(project=None)
        self._threads = ThreadPoolExecutor(OVERLAP)

    def _blob(self, path: str) -> Blob:
        bucket, name = _bucket_and_name(path)
        return self._client.bucket(bucket).blob(name)

    def _list(self, folder: str, delimiter: str | None, span: Span = EVERYTHING) -> Iterator[Entry]:
        bucket, prefix = _bucket_and_name(folder.rstrip("/") + "/")
        offsets = {name: prefix + end for name, end in zip(("start_offset", "end_offset"), span, strict=True) if end}
        with _as_os_errors(folder):
            pages = self._client.list_blobs(bucket, prefix=prefix, delimiter=delimiter, retry=RETRY, **offsets).pages
            for page in pages:
                for name in page.prefixes:
                    if name != f"{prefix}/":  # A doubled slash makes a folder with no name.
                        yield Entry(name[len(prefix) : -1], is_folder=True)
                for blob in page:
                    # A name that ends in a slash is the console's stand-in for an empty folder.
                    if not blob.name.endswith("/") and span.holds(blob.name[len(prefix) :]):
                        yield Entry(blob.name[len(prefix) :], blob.size, blob.generation)

    def read(self, path: str, offset: int = 0, size: int | None = None, generation: int | None = None) -> bytes:
        if size == 0:
            return b""
        download = functools.partial(
            (blob := self._blob(path)).download_as_bytes, retry=RETRY, if_generation_match=generation
        )
        with _as_os_errors(path):
            try:
                if size is None:
                    return download()[offset:]
                part = download(start=offset, end=offset + size - 1, checksum=None, raw_download=True)
            except exceptions.Forbidden:
                raise PermissionError(errno.EACCES, "No permission to read the object", path) from None
            except exceptions.RequestRangeNotSatisfiable:
                blob.reload(retry=RETRY)
                part = b""
            # An object that is stored with `Content-Encoding: gzip` can be unpacked only as a whole.
            return self.read(path, offset)[:size] if blob.content_encoding == "gzip" else part

    def open(self, path: str) -> IO[bytes]:
        blob = self._blob(path)
        with _as_os_errors(path):
            blob.reload(retry=RETRY)
            if blob.content_encoding != "gzip":
                return io.BufferedReader(
                    _BlockReader(functools.partial(self.read, path, generation=blob.generation), blob.size)
                )
            file = tempfile.TemporaryFile()  # noqa: SIM115  (the caller closes it)
            blob.download_to_file(file, retry=RETRY)
        file.seek(0)
        return file

    def stat(self, path: str) -> Entry | None:
        bucket, name = _bucket_and_name(path)
        with _as_os_errors(path):
            blob = self._client.bucket(bucket).get_blob(name, retry=RETRY) if name else None
        return Entry(path, blob.size, blob.generation) if blob else None

    def children(self, folder: str) -> Iterator[Entry]:
        return self._list(folder, "/")

    def walk(self, folder: str, leave_out: str = "") -> Iterator[Entry]:
        return self.walk_span(folder, leave_out, EVERYTHING)

    def walk_span(self, folder: str, leave_out: str, span: Span) -> Iterator[Entry]:
        entries = self._list(folder, None, span)
        return (entry for entry in entries if not f"{folder}/{entry.name}".startswith(leave_out + "/"))

    def spans(self, folder: str) -> list[Span]:
        """Returns ranges of names to list in parallel.

        A prefix that fills a page is cut at each character that follows it.
        """
        starts, crowded, probes = {""}, collections.deque([""]), itertools.count()

        def page(start: str, beginning: str) -> list[str]:
            entries = self._list(folder, None, Span(start, _after(beginning)))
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

    @contextlib.contextmanager
    def create(self, path: str, durable: bool = True) -> Iterator[IO[bytes]]:
        # Spooling first means that a failure uploads nothing, and that a retry can rewind.
        with tempfile.TemporaryFile() as file:
            yield file
            with _as_os_errors(path):
                self._blob(path).upload_from_file(file, size=file.tell(), rewind=True, retry=RETRY)

    def swap(self, path: str, expected: bytes | None, data: bytes) -> bool:
        found = self.stat(path)
        if (self.read_if_present(path) if found else None) != expected:
            return False
        with _as_os_errors(path):
            try:
                self._blob(path).upload_from_string(data, if_generation_match=found.stamp if found else 0, retry=RETRY)
            except exceptions.PreconditionFailed:
                return self.read_if_present(path) == data  # A retry of our own write fails the same way.
        return True

    def link(self, source: str, target: str) -> None:
        original, copy = self._blob(source), self._blob(target)
        with _as_os_errors(source):
            # One call may not finish a large object. It then gives a token with which the next goes on.
            token = copy.rewrite(original, retry=RETRY)[0]
            while token:
                token = copy.rewrite(original, token, retry=RETRY)[0]

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), _as_os_errors(path):
            self._blob(path).delete(retry=RETRY)

    def delete_within(self, folder: str, chosen: Callable[[str], object]) -> None:
        list(self.each(self.delete, [f"{folder}/{entry.name}" for entry in self.walk(folder) if chosen(entry.name)]))

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        running: collections.deque[Future[R]] = collections.deque()
        for item in items:
            running.append(self._threads.submit(function, item))
            if len(running) > OVERLAP:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class _BlockReader(io.RawIOBase):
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


def _after(beginning: str) -> str:
    """Returns the first text that sorts after every name with this beginning. For no beginning there is none."""
    return beginning[:-1] + chr(ord(beginning[-1]) + 1) if beginning else ""


def _bucket_and_name(path: str) -> tuple[str, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    return bucket, name
