"""Files of equal-sized records, as MNIST's IDX files and CIFAR's are. They are listed and read in parallel ranges."""

import abc
import contextlib
import functools
import itertools
import math
import posixpath
import re
import shutil
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from isal import igzip
from isal.igzip_lib import IsalError

from beam_pipeline.sources import base
from beam_pipeline.sources.files import archives
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.read import fields, reader
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.images.decoding import Pixels

IDX_IMAGES = re.compile(r"(?P<set>[^/]*?)images[-.]idx[134]-ubyte(\.gz)?$", re.IGNORECASE)
CIFAR_100 = re.compile(r"(^|/)(train|test)\.bin$")
_UNSIGNED_BYTES = b"\0\0\x08"
_RECORDS_SAMPLED = 1000


class RecordFile(NamedTuple):
    """A file of `count` records after a header, and the file that has their labels."""

    path: str
    part: int
    stamp: int
    count: int  # type: ignore[assignment]
    header_bytes: int
    record_bytes: int
    shape: tuple[int, ...]
    labels: str


class RecordRange(NamedTuple):
    """A task: the records of one file from `start` on. `container` is that file, or its unpacked copy."""

    name: str
    container: str
    start: int


class BinaryReader(reader.Reader[RecordRange]):
    """Records are named FILE#NUMBER, from the folder that holds all the files. Each has the field `label`."""

    images_are_files = stores_columns = False

    @abc.abstractmethod
    def _described(self, path: str, part: int, entry: storage.Entry) -> RecordFile: ...

    @abc.abstractmethod
    def _labels(self, file: RecordFile, start: int, stop: int) -> dict[str, bytes]:
        """Returns the labels of a range of records, by their field."""

    @abc.abstractmethod
    def _pixels(self, file: RecordFile, record: bytes) -> Pixels: ...

    @functools.cached_property
    def _files(self) -> dict[str, RecordFile]:
        found = self.matching_files()
        folder = base.folder_of(posixpath.commonprefix(list(found)))
        self.root, paths = self.files.tree.path(folder), {name: self.files.tree.path(name) for name in found}
        entries = ((name, storage.at(path).stat(path)) for name, path in paths.items())
        return {
            name.removeprefix(folder): self.files.tree.once(
                (name, found[name]), functools.partial(self._described, paths[name], found[name], one)
            )
            for name, one in entries
            if one
        }

    def _items(self, name: str, start: int, stop: int) -> Fields:
        file = self._files[name]
        labels = {field: pa.array(list(numbers)) for field, numbers in self._labels(file, start, stop).items()}
        own = file.path.removeprefix(f"{self.files.tree.root}/")
        return self.joined(file.part, fields.with_captures_of_file(pa.table(labels), self.parts[file.part], own))

    def sampled_fields(self, number: int) -> Fields:
        name = next((name for name, file in self._files.items() if file.part == number), None)
        return self._items(name, 0, min(_RECORDS_SAMPLED, self._files[name].count)) if name else fields.blank(0)

    def _sampled(self) -> Iterator[Rows]:
        self.empty_parts = sorted(set(range(len(self.parts))) - {file.part for file in self._files.values()})
        for name, file in self._files.items():
            self.check_fields(file.part, self._items(name, 0, 1))
            yield self._rows(RecordRange(name, "", 0), _RECORDS_SAMPLED)

    @property
    def used_paths(self) -> frozenset[str]:
        return super().used_paths | {path for file in self._files.values() for path in (file.path, file.labels)}

    def details(self) -> dict[str, Any]:
        """The numbering of the records runs on from one file to the next."""
        starts = itertools.accumulate((file.count for file in self._files.values()), initial=0)
        return {"first_numbers": dict(zip(self._files, starts, strict=False))}

    def tasks(self, staging: Staging) -> Iterator[RecordRange]:
        for name, file in self._files.items():
            container = _unpacked(file.path, staging)
            yield from (RecordRange(name, container, start) for start in range(0, file.count, base.CHUNK_ROWS))

    def scan(self, task: RecordRange, staging: Staging) -> Iterator[Rows]:
        yield self._rows(task, base.CHUNK_ROWS)

    def _rows(self, task: RecordRange, most: int) -> Rows:
        name, container, start = task
        file = self._files[name]
        numbers = range(start, min(file.count, start + most))
        offsets = (file.header_bytes + number * file.record_bytes for number in numbers)
        places = zip(numbers, offsets, strict=True)
        records = [File(f"{name}#{number}", file.record_bytes, file.stamp, "", container, at) for number, at in places]
        listed = self.listed(file.part, self._items(name, numbers.start, numbers.stop), records)
        return rows.put(listed, position=np.array(numbers) + self.details()["first_numbers"][name])

    def read(self, table: Rows) -> Iterator[base.Image]:
        for source, record in zip(table["source"].to_pylist(), archives.read_within(table), strict=True):
            name, _, number = source.rpartition("#")
            file = self._files[name]
            if not isinstance(record, bytes) or len(record) < file.record_bytes:
                raise ShardmillError(
                    f"{file.path} should hold {file.count:,} records but ends before record {int(number):,}. It was "
                    "probably cut short: download it again."
                )
            pixels = self._pixels(file, record)
            yield np.ascontiguousarray(pixels.transpose(1, 0, 2) if self.parts[file.part].transposed else pixels)


class IdxReader(BinaryReader):
    """A part names files such as `train-images-idx3-ubyte.gz`, and each has `train-labels-idx1-ubyte.gz` beside it."""

    kind = "idx"

    def _described(self, path: str, part: int, entry: storage.Entry) -> RecordFile:
        folder, name = posixpath.split(path)
        start = IDX_IMAGES.sub(r"\g<set>labels", name)
        form = re.compile(rf"{re.escape(start)}[-.]idx1-ubyte(\.gz)?", re.IGNORECASE)
        beside = (one for one, is_folder in storage.at(folder).names(folder) if form.fullmatch(one) and not is_folder)
        if not (labels := min(beside, default=None)):
            raise ShardmillError(f"{path} has no label file. Put {start}-idx1-ubyte beside it.")
        (count, *shape), (label_count,) = _dimensions(path, (3, 4)), _dimensions(f"{folder}/{labels}", (1,))
        if count != label_count:
            raise ShardmillError(
                f"{path} has {count:,} images but {labels} has {label_count:,} labels. They are not a pair: download "
                "both again."
            )
        if not count:
            raise ShardmillError(f"{path} holds no images: its header counts 0. Download it again.")
        height, width, channels = whole = (*shape, 1)[:3]
        if channels not in (1, 3) or not 0 < height * width <= image_names.MAX_PIXELS:
            raise ShardmillError(f"{path} has images of shape {shape}, which is not a grey or RGB image.")
        return RecordFile(
            path, part, entry.stamp, count, 8 + 4 * len(shape), math.prod(shape), whole, f"{folder}/{labels}"
        )

    def _labels(self, file: RecordFile, start: int, stop: int) -> dict[str, bytes]:
        def look() -> bytes:
            with _opened(file.labels) as stream:
                return stream.read()[8:]

        values = self.files.tree.once(file.labels, look)
        if len(values) != file.count:
            raise ShardmillError(
                f"{file.labels} should hold {file.count:,} labels but holds {len(values):,}. Download it again."
            )
        return {"label": values[start:stop]}

    def _pixels(self, file: RecordFile, record: bytes) -> Pixels:
        return np.frombuffer(record, np.uint8).reshape(file.shape)


class CifarReader(BinaryReader):
    """A record has its label and then three colour planes. In CIFAR-100, a `coarse_label` comes first."""

    kind = "cifar"

    def _described(self, path: str, part: int, entry: storage.Entry) -> RecordFile:
        size = 3 * 32 * 32 + (2 if CIFAR_100.search(path) else 1)
        if not entry.size or entry.size % size:
            raise ShardmillError(
                f"{path} has {entry.size:,} bytes, which is not a whole number of {size:,}-byte records. It was "
                "probably cut short: download it again."
            )
        return RecordFile(path, part, entry.stamp, entry.size // size, 0, size, (3, 32, 32), path)

    def _labels(self, file: RecordFile, start: int, stop: int) -> dict[str, bytes]:
        size, names = file.record_bytes, self.roles[file.part].classes.names
        data = storage.at(file.path).read(file.path, start * size, (stop - start) * size)
        own = ("coarse_label", "label")[math.prod(file.shape) - size :]
        found = {field: data[place::size] for place, field in enumerate(own)}
        for field in self.parts[file.part].fields_in((), "label") & found.keys():
            if names and max(found[field]) >= len(names):
                raise ShardmillError(
                    f"{file.path} has label {max(found[field])}, but the names file beside it lists {len(names)} "
                    "classes. One of them is from another set, or damaged: download both again."
                )
        return found

    def _pixels(self, file: RecordFile, record: bytes) -> Pixels:
        return np.frombuffer(record[-math.prod(file.shape) :], np.uint8).reshape(file.shape).transpose(1, 2, 0)


def _dimensions(path: str, ranks: tuple[int, ...]) -> tuple[int, ...]:
    with _opened(path) as stream:
        header = stream.read(20).ljust(20, b"\0")
    if header[:3] != _UNSIGNED_BYTES or header[3] not in ranks:
        raise ShardmillError(
            f"{path} starts with {header[:4].hex()}, not as an IDX file of unsigned bytes with {ranks[0]} "
            "dimensions does. It may be a failed download: fetch it again."
        )
    return struct.unpack_from(f">{header[3]}I", header, 4)


def _unpacked(path: str, staging: Staging) -> str:
    """Returns the path of a file's plain bytes. A gzipped file is unpacked to staging, since it cannot be sought in."""
    with _opened(path) as stream:
        if not isinstance(stream, igzip.IGzipFile):
            return path
        with staging.create() as (name, copy):
            shutil.copyfileobj(stream, copy)
    return staging.path(name)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    """Decompresses by content, since browsers unpack a download and leave its `.gz`."""
    with storage.at(path).open(path) as file:
        compressed = file.read(3) == b"\x1f\x8b\x08" and not path.endswith(".bin")
        file.seek(0)
        try:
            yield igzip.IGzipFile(fileobj=file, mode="rb") if compressed else file  # type: ignore[misc]
        except (EOFError, igzip.BadGzipFile, IsalError) as error:  # type: ignore[misc]  # Its stub is wrong.
            raise ShardmillError(f"{path} is damaged or cut short ({error}). Download it again.") from None
