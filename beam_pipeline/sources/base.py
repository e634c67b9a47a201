"""What every kind of input offers to the pipeline."""

import abc
import dataclasses
import itertools
import posixpath
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any, ClassVar

from beam_pipeline import rows
from beam_pipeline.rows import Rows
from beam_pipeline.staging import Staging
from shardmill import image_files, image_names, storage
from shardmill.decoding import Pixels
from shardmill.errors import Rejected
from shardmill.manifest import Column
from shardmill.storage import Entry, Range

CHUNK_ROWS = 16_384
ENTRIES_LOOKED_AT = 20_000  # The launcher's look at a folder is bounded. The pipeline lists all of it.
_FILES_ANNOUNCED = 128
IMAGE_FEATURES = {"image": "bytes", "height": "int64", "width": "int64", "channels": "int64", "encoding": "bytes"}
PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval", "dev"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Image = bytes | Pixels | Rejected


class NotAnImage(Rejected):
    """Neither its name nor its first bytes are an image's, so it is passed over rather than rejected."""


class Source(abc.ABC):
    """An input. It travels in the job graph, so it holds no list of files or rows."""

    kind: ClassVar[str]
    root: str
    has_images = True
    has_labels = True
    has_own_split = False
    is_sorted_by_label = False  # If so, `--split_by=order` cuts each class by itself.
    columns: list[Column] = []
    warnings: list[str] = []

    @abc.abstractmethod
    def tasks(self, staging: Staging) -> Iterable[Any]:
        """Cuts the listing into small picklable tasks, which run in parallel."""

    @abc.abstractmethod
    def scan(self, task: Any, staging: Staging) -> Iterator[Rows]:
        """A row for each input of the task, with its source, size, stamp, label and any split of its own."""

    @abc.abstractmethod
    def read(self, table: Rows) -> Iterator[Image]:
        """For each row, a file's bytes, bare pixels, or the reason why there are none."""

    def detached(self, staging: Staging) -> "Source":
        """This source, with anything that lives only in the launcher's memory moved to staging."""
        return self

    def details(self) -> dict[str, Any]:
        """What the manifest should say about it."""
        return {}


@dataclasses.dataclass(frozen=True)
class Location:
    """The launcher's first look at `--input`: one file, or the top of a folder."""

    path: str
    output: str
    is_file: bool
    entries: list[Entry]

    @classmethod
    def look(cls, path: str, output: str) -> "Location":
        if found := storage.at(path).stat(path):
            return cls(path, output, True, [found._replace(name=posixpath.basename(path))])
        entries = itertools.islice(storage.at(path).children(path), ENTRIES_LOOKED_AT)
        visible = (entry for entry in entries if not image_names.is_litter(entry.name))
        return cls(path, output, False, sorted(entry for entry in visible if storage.join(path, entry.name) != output))

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path) if self.is_file else self.path

    @property
    def files(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.entries if not entry.is_folder}


def own_splits(parts: Collection[str]) -> dict[str, str]:
    """Which split each of an input's parts becomes. A single part is not a split."""
    if len(set(parts)) < 2:
        return {}
    return {part: "eval" if part == "test" and "eval" not in parts else part for part in parts}


def label_name(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def chunks(items: Iterable[Any], size: int = CHUNK_ROWS) -> Iterator[list[Any]]:
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


def read_files(root: str, table: Rows, others_may_be_there: bool) -> Iterator[Image]:
    """Reads the files that the rows name, overlapping the requests where that helps."""

    def read(row: tuple[str, int]) -> Image:
        path, size = row
        try:
            if others_may_be_there and not image_files.looks_like_image(path):
                return NotAnImage()
            return image_files.read(path, size)
        except Rejected as reason:
            return reason

    def announced() -> Iterator[tuple[str, int]]:
        for chunk in chunks(files, _FILES_ANNOUNCED):
            store.expect(Range(path, 0, size) for path, size in chunk)
            yield from chunk

    files = [(locate(root, source), size) for source, size in rows.tuples(table, "source", "size")]
    store = storage.at(files[0][0])
    return store.each(read, announced())


def locate(root: str, source: str) -> str:
    while source.startswith("../") and storage.is_remote(root):  # An object's name is literal.
        root, source = posixpath.dirname(root), source[3:]
    return source if source.startswith(("/", "gs://")) else f"{root}/{source}"
