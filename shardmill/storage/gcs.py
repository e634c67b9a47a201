"""Objects in Google Cloud Storage, through one shared client."""

import collections
import contextlib
import errno
import io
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

from shardmill.storage.base import Entry, R, Store, T

OVERLAP = 10  # The size of the client's connection pool.
STREAM_BUFFER = 8 << 20
RETRY = DEFAULT_RETRY.with_timeout(120)


@contextlib.contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except exceptions.NotFound:
        raise FileNotFoundError(errno.ENOENT, "No such object or bucket", path) from None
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

    def _list(self, folder: str, delimiter: str | None) -> Iterator[Entry]:
        bucket, prefix = _bucket_and_name(folder.rstrip("/") + "/")
        with _as_os_errors(folder):
            for page in self._client.list_blobs(bucket, prefix=prefix, delimiter=delimiter, retry=RETRY).pages:
                for name in page.prefixes:
                    yield Entry(name[len(prefix) : -1], is_folder=True)
                for blob in page:
                    if not blob.name.endswith("/"):  # The console's stand-in for an empty folder.
                        yield Entry(blob.name[len(prefix) :], blob.size, blob.generation)

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        if size == 0:
            return b""
        span = {} if size is None else {"start": offset, "end": offset + size - 1, "checksum": None}
        with _as_os_errors(path):
            try:
                return self._blob(path).download_as_bytes(retry=RETRY, **span)
            except exceptions.RequestRangeNotSatisfiable:
                return b""

    def open(self, path: str) -> IO[bytes]:
        found = self.stat(path)
        if found is None:
            raise FileNotFoundError(errno.ENOENT, "No such object", path)
        return io.BufferedReader(_RangeReader(self, path, found.size), STREAM_BUFFER)

    def stat(self, path: str) -> Entry | None:
        bucket, name = _bucket_and_name(path)
        with _as_os_errors(path):
            blob = self._client.bucket(bucket).get_blob(name, retry=RETRY) if name else None
        return Entry(path, blob.size, blob.generation) if blob else None

    def children(self, folder: str) -> Iterator[Entry]:
        return self._list(folder, "/")

    def walk(self, folder: str, leave_out: str = "") -> Iterator[Entry]:
        entries = self._list(folder, None)
        return (entry for entry in entries if not f"{folder}/{entry.name}".startswith(leave_out + "/"))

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
            original.bucket.copy_blob(original, copy.bucket, copy.name, retry=RETRY)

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


class _RangeReader(io.RawIOBase):
    def __init__(self, store: GcsStore, path: str, size: int) -> None:
        self._store, self._path, self._size, self._at = store, path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._store.read(self._path, self._at, max(0, min(len(buffer), self._size - self._at)))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def _bucket_and_name(path: str) -> tuple[str, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    return bucket, name
