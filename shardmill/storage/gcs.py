"""Objects in Google Cloud Storage, through one shared client."""

import contextlib
import errno
import functools
import io
import tempfile
from collections.abc import Iterator
from typing import IO

import google.auth.exceptions
import requests
from google.api_core import exceptions
from google.cloud.storage import Blob, Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

from shardmill.storage.base import Entry, Span
from shardmill.storage.bucket import BlockReader, BucketStore, bucket_and_name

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


class GcsStore(BucketStore):
    """Uses Application Default Credentials. An entry's stamp is its object's generation."""

    def __init__(self) -> None:
        super().__init__(overlap=10)  # The size of the client's connection pool.
        with _as_os_errors("gs://"):
            self._client = Client(project=None)

    def _blob(self, path: str) -> Blob:
        bucket, name = bucket_and_name(path)
        return self._client.bucket(bucket).blob(name)

    def _list(self, bucket: str, prefix: str, delimiter: str, span: Span) -> Iterator[Entry]:
        offsets = {name: prefix + end for name, end in zip(("start_offset", "end_offset"), span, strict=True) if end}
        with _as_os_errors(f"gs://{bucket}/{prefix}"):
            listing = self._client.list_blobs(
                bucket, prefix=prefix, delimiter=delimiter or None, retry=RETRY, **offsets
            )
            for page in listing.pages:
                yield from (Entry(name, is_folder=True) for name in page.prefixes)
                yield from (Entry(blob.name, blob.size, blob.generation) for blob in page)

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
                    BlockReader(functools.partial(self.read, path, generation=blob.generation), blob.size)
                )
            file = tempfile.TemporaryFile()  # noqa: SIM115  (the caller closes it)
            blob.download_to_file(file, retry=RETRY)
        file.seek(0)
        return file

    def stat(self, path: str) -> Entry | None:
        bucket, name = bucket_and_name(path)
        with _as_os_errors(path):
            blob = self._client.bucket(bucket).get_blob(name, retry=RETRY) if name else None
        return Entry(path, blob.size, blob.generation) if blob else None

    def check_bucket(self, path: str) -> None:
        """Raises unless the bucket of a path exists, and its settings may be read."""
        with _as_os_errors(path):
            self._client.get_bucket(bucket_and_name(path)[0], retry=RETRY)

    def _upload(self, file: IO[bytes], path: str) -> None:
        with _as_os_errors(path):
            self._blob(path).upload_from_file(file, size=file.tell(), rewind=True, retry=RETRY)

    def compare_and_swap(self, path: str, expected: bytes | None, data: bytes) -> bool:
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
