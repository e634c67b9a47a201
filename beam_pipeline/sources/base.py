"""What every kind of input offers to the pipeline."""

import abc
import itertools
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any, ClassVar, Generic, TypeVar

from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected
from shardmill.format.manifest import Column
from shardmill.images.decoding import Pixels

CHUNK_ROWS = 16_384
IMAGE_FEATURES = {"image": "bytes", "height": "int64", "width": "int64", "channels": "int64", "encoding": "bytes"}
PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval", "dev"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Task = TypeVar("Task")
T = TypeVar("T")
Image = bytes | Pixels | Rejected


class NotAnImage(Rejected):
    """Neither its name nor its first bytes are an image's, so it is passed over rather than rejected."""


class Source(abc.ABC, Generic[Task]):
    """Reads one input in the way that was chosen for it. It travels in the job graph, so it lists no files or rows.

    The pipeline calls `tasks` once, `scan` for each task, and `read` for the rows that are new or changed. An input
    that lies inside a larger file has that file as its `container`. If the container can be read only in one pass,
    `scan` copies the bytes to staging and names the copy instead.
    """

    kind: ClassVar[str]
    root: str
    has_images = True
    has_labels = True
    has_own_split = False
    is_sorted_by_label = False  # If so, `--split_by=order` cuts each class by itself.
    columns: list[Column] = []
    warnings: list[str] = []

    @abc.abstractmethod
    def tasks(self, staging: Staging) -> Iterable[Task]:
        """Cuts the listing into small picklable tasks, which run in parallel."""

    @abc.abstractmethod
    def scan(self, task: Task, staging: Staging) -> Iterator[Rows]:
        """A ListedRow for each input of the task, in tables of bounded size."""

    @abc.abstractmethod
    def read(self, table: Rows) -> Iterator[Image]:
        """For each row, a file's bytes, bare pixels, or the reason why there are none."""

    def staged(self, staging: Staging) -> "Source[Task]":
        """This source, with anything that lives only in this process's memory moved to staging."""
        return self

    def details(self) -> dict[str, Any]:
        """What the manifest should say about it."""
        return {}

    @property
    def schema(self) -> dict[str, str]:
        """The name and type of each feature of its records."""
        return {
            **(IMAGE_FEATURES if self.has_images else {}),
            **({"label": "int64"} if self.has_labels else {}),
            "source": "bytes",
            **{column.feature: column.stored_as for column in self.columns},
        }


def own_splits(parts: Collection[str]) -> dict[str, str]:
    """Which split each of an input's parts becomes. A single part is not a split."""
    if len(set(parts)) < 2:
        return {}
    return {part: "eval" if part == "test" and "eval" not in parts else part for part in parts}


def label_name(text: str) -> str:
    """One spelling for a name, since macOS and Linux store accents differently."""
    return unicodedata.normalize("NFC", text)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The items in lists of `size`."""
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk
