"""What `predictions.parquet` says about itself, so that a later job knows which of its rows still hold."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill import storage


class Origin(NamedTuple):
    """It is kept in the file's metadata. That of an earlier release, or of a damaged file, is empty."""

    job_id: str = ""
    settings: str = ""  # A hash of the model, the input's path and the options that decide a row.

    def as_metadata(self) -> dict[str, str]:
        return {f"shardmill.{name}": value for name, value in self._asdict().items()}


@contextlib.contextmanager
def opened(path: str) -> Iterator[pq.ParquetFile]:
    """Opens a file of predictions, to be read a part at a time."""
    with storage.at(path).open(path) as file:
        yield pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)


def origin_of(path: str) -> Origin:
    """Returns the origin of the predictions at this path."""
    if storage.at(path).stat(path):
        with contextlib.suppress(pa.ArrowInvalid), opened(path) as file:
            metadata = file.schema_arrow.metadata or {}
            return Origin(*(metadata.get(key.encode(), b"").decode() for key in Origin().as_metadata()))
    return Origin()
