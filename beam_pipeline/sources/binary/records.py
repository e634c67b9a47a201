"""Files of equal-sized records, which are listed and read in parallel ranges."""

import abc
import contextlib
import dataclasses
import itertools
import posixpath
import re
import shutil
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from isal import igzip
from isal.igzip_lib import IsalError

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice
from beam_pipeline.sources.files import archives, sampling
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.spec import InputSpec
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import Kind, ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images.decoding import Pixels
from shardmill.text import abbreviate

_EXAMPLES = 1000


@dataclasses.dataclass(frozen=True)
class RecordFile:
    """A file of `count` records after a header. `subset` is train, test or empty."""

    name: str
    stamp: int
    subset: str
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
    record_files: list[RecordFile]
    side_files: list[str]  # Those of the labels and of the classes' names.

    def __post_init__(self) -> None:
        self.record_files = sorted(self.record_files, key=lambda file: file.subset != "train")
        self.splits = words.named_splits(file.subset for file in self.record_files)

    @abc.abstractmethod
    def labels(self, file: RecordFile, start: int, stop: int) -> list[str]:
        """Returns the labels of a range of records."""

    @abc.abstractmethod
    def pixels(self, file: RecordFile, record: bytes) -> Pixels:
        """Returns the picture in one record."""

    @property
    def description(self) -> str:
        return f"{self.kind.upper()} records, from {abbreviate([file.name for file in self.record_files], 3)}"

    def examples(self) -> Iterator[base.Example]:
        for file in self.record_files:
            for number, label in enumerate(self.labels(file, 0, min(_EXAMPLES, file.count))):
                yield base.Example(f"{file.name}#{number}", label, self.splits.get(file.subset, ""))

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.kind)

    @property
    def used_paths(self) -> frozenset[str]:
        return frozenset(
            f"{self.root}/{name}" for name in [*(file.name for file in self.record_files), *self.side_files]
        )

    def details(self) -> dict[str, Any]:
        return {"first_numbers": self._first_numbers()}

    def _first_numbers(self) -> dict[str, int]:
        """Returns the number of each file's first record. The numbering runs on from one file to the next."""
        starts = itertools.accumulate((file.count for file in self.record_files), initial=0)
        return {file.name: start for file, start in zip(self.record_files, starts, strict=False)}

    def tasks(self, staging: Staging) -> Iterator[RecordRange]:
        for file in self.record_files:
            container = self._unpacked(file, staging)
            yield from (RecordRange(file, container, start) for start in range(0, file.count, base.CHUNK_ROWS))

    def _unpacked(self, file: RecordFile, staging: Staging) -> str:
        """Returns the path of the file's plain bytes.

        A gzipped file is unpacked to staging, since it cannot be sought in.
        """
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
            kind=Kind.INPUT,
            input_label=self.labels(file, task.start, task.start + len(numbers)),
            input_split=self.splits.get(file.subset, ""),
        )

    def read(self, table: Rows) -> Iterator[base.Image]:
        files = {file.name: file for file in self.record_files}
        for source, record in zip(table["source"].to_pylist(), archives.read_within(table), strict=True):
            name, _, number = source.rpartition("#")
            file = files[name]
            if not isinstance(record, bytes) or len(record) < file.record_bytes:
                raise ShardmillError(
                    f"{self.root}/{name} should hold {file.count:,} records but ends before record "
                    f"{int(number):,}. It was probably cut short: download it again."
                )
            yield self.pixels(file, record)


def home(sample: InputSample, pattern: re.Pattern[str]) -> tuple[str, dict[str, storage.Entry]]:
    """Returns the highest folder of the input that has a file whose name fits, and the input's files in that folder."""
    found = [path for path in sample.other_paths if pattern.fullmatch(posixpath.basename(path))]
    if not found or ("/" in found[0] and not sample.lacks_loose_images):
        return "", {}
    if sample.tree.containers:
        raise ShardmillError(
            f"{sample.path} holds binary records, such as {found[0]}. Unpack it, and give its folder as --input."
        )
    folders = sorted({posixpath.dirname(path) for path in found})
    if len(folders) > 1 and folders[0] and not all(f"{other}/".startswith(f"{folders[0]}/") for other in folders):
        choices = [Choice(sample.input_flag(folder)) for folder in folders]
        raise AmbiguousInput(f"{sample.path} holds binary records in several folders.", choices[:8])
    folder = sample.tree.path(folders[0])
    return folder, {name: entry for name, entry in files_in(folder).items() if sample.file in ("", name)}


def files_in(folder: str) -> dict[str, storage.Entry]:
    """Returns the visible files that lie directly in a folder."""
    entries = itertools.islice(storage.at(folder).children(folder), sampling.MOST_NAMES)
    return {entry.name: entry for entry in entries if not (entry.is_folder or entry.name.startswith("."))}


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
