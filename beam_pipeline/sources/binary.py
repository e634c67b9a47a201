"""Files of equal-sized records, which are listed and read in parallel ranges."""

import abc
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from isal import igzip
from isal.igzip_lib import IsalError

from beam_pipeline import rows
from beam_pipeline.rows import Rows
from beam_pipeline.sources import base
from beam_pipeline.staging import Staging
from shardmill import storage
from shardmill.decoding import Pixels
from shardmill.errors import ShardmillError


@dataclasses.dataclass(frozen=True)
class RecordFile:
    name: str
    stamp: int
    part: str
    count: int
    header_bytes: int
    record_bytes: int


@dataclasses.dataclass
class BinarySource(base.Source):
    root: str
    files: list[RecordFile]

    def __post_init__(self) -> None:
        self.files = sorted(self.files, key=lambda file: file.part != "train")
        self._splits = base.own_splits({file.part for file in self.files} - {""})
        self.has_own_split = bool(self._splits)

    @abc.abstractmethod
    def labels(self, file: RecordFile, start: int, stop: int) -> list[str]: ...

    @abc.abstractmethod
    def pixels(self, file: RecordFile, record: bytes) -> Pixels: ...

    def details(self) -> dict[str, Any]:
        return {"first_numbers": self._first_numbers()}

    def _first_numbers(self) -> dict[str, int]:
        """Records are numbered on from one file to the next."""
        starts = itertools.accumulate((file.count for file in self.files), initial=0)
        return {file.name: start for file, start in zip(self.files, starts, strict=False)}

    def tasks(self, staging: Staging) -> Iterator[tuple[RecordFile, int]]:
        return ((file, start) for file in self.files for start in range(0, file.count, base.CHUNK_ROWS))

    def scan(self, task: tuple[RecordFile, int], staging: Staging) -> Iterator[Rows]:
        file, start = task
        stop = min(file.count, start + base.CHUNK_ROWS)
        yield rows.new(
            stop - start,
            source=[f"{file.name}#{record}" for record in range(start, stop)],
            number=np.arange(start, stop) + self._first_numbers()[file.name],
            size=file.record_bytes,
            stamp=file.stamp,
            status=rows.UNREAD,
            label=self.labels(file, start, stop),
            split=self._splits.get(file.part, ""),
        )

    def read(self, table: Rows) -> Iterator[base.Image]:
        files = {file.name: file for file in self.files}
        places = (source.rpartition("#") for source in table["source"].to_pylist())
        for name, wanted in itertools.groupby(places, lambda place: place[0]):
            file = files[name]
            with opened(self.root, name) as stream:
                for _, _, number in wanted:
                    stream.seek(file.header_bytes + int(number) * file.record_bytes)
                    record = stream.read(file.record_bytes)
                    if len(record) < file.record_bytes:
                        raise ShardmillError(
                            f"{self.root}/{name} should hold {file.count:,} records but ends before record "
                            f"{int(number):,}. It was probably cut short: download it again."
                        )
                    yield self.pixels(file, record)
                if int(number) == file.count - 1:
                    stream.read(1)  # gzip checks its CRC only at the very end.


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
