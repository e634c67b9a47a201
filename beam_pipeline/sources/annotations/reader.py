"""What each format of annotations offers."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from beam_pipeline.sources.files.tree import File, Tree
from shardmill.targets import TARGETS, Target


class Pair(NamedTuple):
    """An image's name, and its annotation: a file of its own, or the bytes that `parse` takes."""

    image: str
    annotation: File | bytes
    part: str = ""  # Of the input's own split, if the annotation says.
    group: str = ""

    @property
    def file(self) -> str:
        """The name of the annotation's own file, if it has one."""
        return self.annotation.source if isinstance(self.annotation, File) else ""


@dataclasses.dataclass
class Reader(abc.ABC):
    """One set of annotations. It travels in the job graph, so it holds patterns and no lists of files."""

    class_list: Sequence[str] = dataclasses.field(default=(), kw_only=True)
    target: ClassVar[Target] = TARGETS["boxes"]
    title: ClassVar[str]  # Such as "YOLO boxes".
    table_flags: ClassVar[Sequence[str]] = ("image_root", "group")

    @property
    @abc.abstractmethod
    def places(self) -> list[str]:
        """The files or folders that hold the annotations."""

    @property
    @abc.abstractmethod
    def folders(self) -> list[str]:
        """The folders that have to be listed."""

    @abc.abstractmethod
    def pairs(self, tree: Tree, files: Mapping[str, File]) -> Iterator[Pair]:
        """Yields a pair for each annotation. One whose image is not among the `files` has a name that says which."""

    @abc.abstractmethod
    def parse(self, data: bytes) -> Any:
        """Returns what the target's `fit` takes. Raises Rejected."""

    def is_annotation(self, name: str) -> bool:
        """Whether a listed file is an annotation, although it may look like an image."""
        return False

    def choices(self) -> dict[str, Any]:
        """Returns its own fields of the InputSpec."""
        return {}

    def settings(self) -> object:
        """Returns all that `parse` rests on besides its argument. When that changes, every annotation is read again."""
        return self.title, self.class_list


class AnnotationSet(NamedTuple):
    """A reader, with what the sample showed."""

    reader: Reader
    sample: list[Pair]
    rivals: list[str] = []  # Other annotations of the same images.
    is_tie: bool = False  # Whether nothing speaks for the reader's places over its rivals.
    warnings: list[str] = []
