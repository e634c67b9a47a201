"""Objects in Amazon S3, or on a server that speaks its protocol, through one shared client."""

import contextlib
import errno
import functools
import io
import posixpath
import re
import uuid
from collections.abc import Callable, Iterator
from typing import IO, Any

import boto3
import botocore.exceptions as errors
import tenacity
import urllib3.exceptions
import xxhash
from boto3.s3.transfer import TransferConfig
from botocore.config import Config

from shardmill.storage.base import EVERYTHING, Entry, R, Span
from shardmill.storage.bucket import BlockReader, BucketStore, bucket_and_name

RETRY_SECONDS = 120.0
TRANSFER = TransferConfig(multipart_threshold=64 << 20, multipart_chunksize=64 << 20, max_concurrency=4)
_OVERLAP = 32
_AMAZON = re.compile(r"https://s3[\w.-]*\.amazonaws\.com(\.cn)?/?")
_TIME = re.compile(rb"<LastModified>[^<]*</LastModified>")
_BROKEN_CONNECTION = (
    errors.ConnectionError,
    errors.HTTPClientError,
    errors.IncompleteReadError,
    errors.FlexibleChecksumError,
    urllib3.exceptions.HTTPError,
)
_PASSING_CODES = re.compile("RequestTimeout|ConditionalRequestConflict|Throttl")  # KMS throttles with status 400.
_NOT_FOUND = ("404", "NoSuchKey", "NoSuchBucket")
_CREDENTIALS = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, here and on every worker."


def _code(error: errors.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def _status(error: errors.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, errors.ClientError):
        return _status(error) in (429, 500, 502, 503, 504) or bool(_PASSING_CODES.search(_code(error)))
    return isinstance(error, _BROKEN_CONNECTION)


@contextlib.contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except errors.ClientError as error:
        if _code(error) in _NOT_FOUND:
            raise FileNotFoundError(errno.ENOENT, "No such object or bucket", path) from None
        if _status(error) == 412:
            raise OSError(f"{path} was replaced while it was being read") from None
        if _code(error) == "InvalidObjectState":
            raise OSError(errno.ENODATA, "The object is archived, and must be restored first", path) from None
        # Wrong keys get status 403 too, but they are no fault of one object.
        if _code(error) == "AccessDenied":
            raise PermissionError(errno.EACCES, f"No permission for {error.operation_name}", path) from None
        raise OSError(f"S3 failed on {path}: {error}") from None
    except (errors.NoCredentialsError, errors.PartialCredentialsError, errors.ProfileNotFound) as error:
        raise OSError(f"No access to {path}: {error}. {_CREDENTIALS}") from None
    except (errors.BotoCoreError, urllib3.exceptions.HTTPError) as error:
        raise OSError(f"S3 failed on {path}: {error}") from None


class S3Store(BucketStore):
    """Uses AWS's usual credentials and endpoint settings. An entry's stamp is a hash of its object's ETag."""

    def __init__(self) -> None:
        super().__init__(_OVERLAP)
        settings = Config(max_pool_connections=_OVERLAP, retries={"mode": "standard"}, parameter_validation=False)
        with _as_os_errors("s3://"):
            try:
                self._client = boto3.Session().client("s3", config=settings)
            except ValueError as error:
                raise OSError(f"The settings for S3 are wrong: {error}. Check AWS_ENDPOINT_URL.") from None
        # Parsing the objects' times, which we never use, would be most of the work of a listing.
        self._client.meta.events.register("before-parse.s3", _without_times)
        self._has_answered = False
        self._checked_buckets: set[str] = set()

    def _with_retries(self, path: str, request: Callable[..., R]) -> R:
        """Calls `request` with the bucket and the key of a path.

        boto3 gives up within seconds, and never retries a body that breaks off. That suits a wrong endpoint. A server
        that has answered before is given time to come back.
        """
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            stop=tenacity.stop_after_delay(RETRY_SECONDS if self._has_answered else 0),
            wait=tenacity.wait_random_exponential(0.2, max=10),
            reraise=True,
        )
        bucket, key = bucket_and_name(path)
        with _as_os_errors(path):
            result = retrying(request, Bucket=bucket, Key=key)
        self._has_answered = True
        return result

    def _page(self, path: str, **query: Any) -> dict[str, Any]:
        return self._with_retries(
            path, lambda Bucket, Key: self._client.list_objects_v2(Bucket=Bucket, Prefix=Key, **query)
        )

    def _list(self, bucket: str, prefix: str, delimiter: str, span: Span) -> Iterator[Entry]:
        query = {"Delimiter": delimiter} if delimiter else {}
        if span.start:  # S3 begins after a name, so this is one that sorts just before the span.
            query["StartAfter"] = f"{prefix}{span.start[:-1]}{chr(ord(span.start[-1]) - 1)}\U0010ffff"
        while True:
            page = self._page(f"s3://{bucket}/{prefix}", **query)
            yield from (Entry(folder["Prefix"], is_folder=True) for folder in page.get("CommonPrefixes", ()))
            yield from (Entry(one["Key"], one["Size"], _stamp(one["ETag"])) for one in page.get("Contents", ()))
            if not page["IsTruncated"] or span.stop and page["Contents"][-1]["Key"] >= prefix + span.stop:
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def spans(self, folder: str) -> list[Span]:
        """Only Amazon's general purpose buckets promise to list their names in order. Any other has one span."""
        is_amazon = _AMAZON.fullmatch(self._client.meta.endpoint_url)
        return (
            super().spans(folder) if is_amazon and not bucket_and_name(folder)[0].endswith("--x-s3") else [EVERYTHING]
        )

    def _get(self, path: str, **conditions: str) -> tuple[bytes, str]:
        """Returns an object's bytes and its ETag."""

        def request(**where: str) -> tuple[bytes, str]:
            try:
                response = self._client.get_object(**where, **conditions)
            except errors.ClientError as error:
                if _status(error) == 416:  # The range begins after the end.
                    return b"", ""
                raise
            return response["Body"].read(), response["ETag"]

        try:
            return self._with_retries(path, request)
        except PermissionError:
            if self.stat(path):
                raise
        # Under a policy for one folder, S3 does not admit that an object is missing.
        raise FileNotFoundError(errno.ENOENT, "No such object", path)

    def read(self, path: str, offset: int = 0, size: int | None = None, **conditions: str) -> bytes:
        if size is None:
            return self._get(path)[0][offset:]
        return self._get(path, Range=f"bytes={offset}-{offset + size - 1}", **conditions)[0] if size else b""

    def open(self, path: str) -> IO[bytes]:
        head = self._with_retries(path, self._client.head_object)
        read = functools.partial(self.read, path, IfMatch=head["ETag"])
        return io.BufferedReader(BlockReader(read, head["ContentLength"]))

    def stat(self, path: str) -> Entry | None:
        def request(**where: str) -> Entry | None:
            try:
                head = self._client.head_object(**where)
                return Entry(path, head["ContentLength"], _stamp(head["ETag"]))
            except errors.ClientError as error:
                if _status(error) == 404:
                    return None
                if _status(error) not in (400, 403):
                    raise
            # The answer to HEAD names no cause. A listing does, or else it shows an object that may not be read.
            try:
                listed = self._page(path, MaxKeys=1).get("Contents", ())
            except PermissionError:  # A policy for one folder allows only the names that go on with its slash.
                listed = self._page(f"{path}/", MaxKeys=1).get("Contents", ())
            found = (Entry(path, one["Size"], _stamp(one["ETag"])) for one in listed if one["Key"] == where["Key"])
            return next(found, None)

        return self._with_retries(path, request) if bucket_and_name(path)[1] else None

    def _upload(self, file: IO[bytes], path: str) -> None:
        def request(**where: str) -> None:
            with open(file.fileno(), "rb", closefd=False) as view:  # boto3 closes what it is given.
                view.seek(0)
                self._client.upload_fileobj(view, **where, Config=TRANSFER)

        self._with_retries(path, request)

    def _put_if(self, path: str, etag: str | None, data: bytes) -> bool:
        """Writes an object if it has this ETag, or is absent for None. Returns whether it did."""
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}

        def request(**where: str) -> bool:
            try:
                self._client.put_object(**where, Body=data, **condition)
            except errors.ClientError as error:
                if _status(error) == 412 or _code(error) == "NoSuchKey":
                    return False
                raise
            return True

        return self._with_retries(path, request)

    def _check_conditional_writes(self, folder: str) -> None:
        """Raises if the server overwrites an object although the write's condition is false."""
        bucket, trial = bucket_and_name(folder)[0], f"{folder}/.{uuid.uuid4().hex}.tmp"
        if bucket in self._checked_buckets:
            return
        self._put_if(trial, None, b"first")
        try:
            overwrites = any(list(self.each(lambda etag: self._put_if(trial, etag, b"next"), [None, f'"{32 * "0"}"'])))
        finally:
            self.delete(trial)
        if overwrites:
            raise OSError(
                f"The server of s3://{bucket} ignores conditional writes (If-None-Match or If-Match), so two builds "
                "could overwrite each other. Upgrade the server, or write the dataset elsewhere"
            )
        self._checked_buckets.add(bucket)

    def compare_and_swap(self, path: str, expected: bytes | None, data: bytes) -> bool:
        self._check_conditional_writes(posixpath.dirname(path))
        try:
            found, etag = self._get(path)
        except FileNotFoundError:
            found, etag = None, None
        # A retry of our own write is refused like another's write.
        return found == expected and (self._put_if(path, etag, data) or self.read_if_present(path) == data)

    def link(self, source: str, target: str) -> None:
        original = dict(zip(("Bucket", "Key"), bucket_and_name(source), strict=True))
        self._with_retries(target, functools.partial(self._client.copy, original, Config=TRANSFER))

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._with_retries(path, self._client.delete_object)


def _without_times(response_dict: dict[str, Any], operation_model: Any, **_: object) -> None:
    response_dict["headers"].pop("last-modified", None)
    if operation_model.name == "ListObjectsV2":
        response_dict["body"] = _TIME.sub(b"", response_dict["body"])


def _stamp(etag: str) -> int:
    """The time of an object would not do, as it has only whole seconds."""
    return xxhash.xxh3_64_intdigest(etag.strip('"').encode()) >> 2 or 1
