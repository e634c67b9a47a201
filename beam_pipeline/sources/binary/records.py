"""Files of equal-sized records, which are listed and read in parallel ranges."""

import abc
import contextlib
import dataclasses
import itertools
import shutil
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from isal import igzip
from isal.igzip_lib import IsalError

from beam_pipeline.sources import base, reading
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import ListedRow, Status
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images.decoding import Pixels


@dataclasses.dataclass(frozen=True)
class RecordFile:
    """A file of `count` records after a header. `part` is train, test or empty."""

    name: str
    stamp: int
    part: str
    count: int
    header_bytes: int
    record_bytes: int


@dataclasses.dataclass(frozen=True)
class RecordRange:
    """A task: the records of one file from `start` on. `container` is that file, or its unpacked copy."""

    file: RecordFile
    container: str
    start: int


@dataclasses.dataclass
class BinarySource(base.Source[RecordRange]):
    """Records are named FILE#NUMBER."""

    root: str
    files: list[RecordFile]

    def __post_init__(self) -> None:
        self.files = sorted(self.files, key=lambda file: file.part != "train")
        self._splits = base.own_splits({file.part for file in self.files} - {""})
        self.has_own_split = bool(self._splits)

    @abc.abstractmethod
    def labels(self, file: RecordFile, start: int, stop: int) -> list[str]:
        """The labels of a range of records."""

    @abc.abstractmethod
    def pixels(self, file: RecordFile, record: bytes) -> Pixels:
        """The picture in one record."""

    def details(self) -> dict[str, Any]:
        return {"first_numbers": self._first_numbers()}

    def _first_numbers(self) -> dict[str, int]:
        """Records are numbered on from one file to the next."""
        starts = itertools.accumulate((file.count for file in self.files), initial=0)
        return {file.name: start for file, start in zip(self.files, starts, strict=False)}

    def tasks(self, staging: Staging) -> Iterator[RecordRange]:
        for file in self.files:
            container = self._unpacked(file, staging)
            yield from (RecordRange(file, container, start) for start in range(0, file.count, base.CHUNK_ROWS))

    def _unpacked(self, file: RecordFile, staging: Staging) -> str:
        """A gzipped file is unpacked once, since every seek in it would unpack it from the start."""
        with opened(self.root, file.name) as stream:
            if not isinstance(stream, igzip.IGzipFile):
                return storage.join(self.root, file.name)
            with staging.create() as (name, copy):
                shutil.copyfileobj(stream, copy)
        return staging.path(name)

    def scan(self, task: RecordRange, staging: Staging) -> Iterator[Rows]:
        file = task.file
        numbers = np.arange(task.start, min(file.count, task.start + base.CHUNK_ROWS))
        yield ListedRow.new(
            len(numbers),
            source=[f"{file.name}#{number}" for number in numbers.tolist()],
            position=numbers + self._first_numbers()[file.name],
            container=task.container,
            offset=file.header_bytes + numbers * file.record_bytes,
            size=file.record_bytes,
            stamp=file.stamp,
            status=Status.UNREAD,
            label=self.labels(file, task.start, task.start + len(numbers)),
            split=self._splits.get(file.part, ""),
        )

    def read(self, table: Rows) -> Iterator[base.Image]:
        files = {file.name: file for file in self.files}
        for source, record in zip(table["source"].to_pylist(), reading.read_within(table), strict=True):
            name, _, number = source.rpartition("#")
            file = files[name]
            if len(record) < file.record_bytes:
                raise ShardmillError(
                    f"{self.root}/{name} should hold {file.count:,} records but ends before record "
                    f"{int(number):,}. It was probably cut short: download it again."
                )
            yield self.pixels(file, record)


@contextlib.contextmanager
def opened(root: str, name: str) -> Iterator[IO[bytes]]:
    """Decompresses by content, since browsers unpack a download and leave its `.gz`."""
    path = storage.join(root, name)
    with storage.at(path).open(path) as file:
        compressed = file.read(3) == b"\x1f\x8b\x08" and not name.endswith(".bin")
        file.seek(0)
        try:
            yield igzip.IGzipFile(fileobj=file, mode="rb") if compressed else file  # type: ignore[misc]
        except (EOFError, igzip.BadGzipFile, IsalError) as error:  # type: ignore[misc]  # Its stub is wrong.
            raise ShardmillError(f"{path} is damaged or cut short ({error}). Download it again.") from None
