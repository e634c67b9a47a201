"""What each format of annotations offers."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from beam_pipeline.sources.annotations import outlines
from beam_pipeline.sources.files.tree import File, Tree
from shardmill.targets import TARGETS, Target


class Pair(NamedTuple):
    """An image's name, and its annotation: a file of its own, or the bytes that `parse` takes."""

    image: str
    annotation: File | bytes
    subset: str = ""  # Its predefined split, if the annotation says.
    group: str = ""
    document: str = ""  # The file that holds the annotation among others.

    @property
    def file(self) -> str:
        """The name of the annotation's own file, if it has one."""
        return self.annotation.source if isinstance(self.annotation, File) else ""


@dataclasses.dataclass
class Reader(abc.ABC):
    """One set of annotations. It travels in the job graph, so it holds patterns and no lists of files."""

    class_list: Sequence[str] = dataclasses.field(default=(), kw_only=True)
    # A value of --box_format, or None if the format leaves no doubt about what its numbers are.
    box_format: str | None = dataclasses.field(default=None, kw_only=True)
    draws_masks: bool = dataclasses.field(default=False, kw_only=True)  # From the outlines of the objects.
    title: ClassVar[str]  # Such as "YOLO boxes".
    supported_flags: ClassVar[Sequence[str]] = ("image_root", "group")

    @property
    def target(self) -> Target:
        """What `annotation` is for."""
        return TARGETS["mask" if self.draws_masks else "boxes"]

    @property
    def description(self) -> str:
        """Words that follow "images with"."""
        return f"masks drawn from {self.title.replace('boxes', 'outlines')}" if self.draws_masks else self.title

    @property
    def declares_its_format(self) -> bool:
        """Whether a standard or a header speaks for its `box_format`."""
        return True

    @property
    def dataset_classes(self) -> Sequence[str]:
        """The classes in the order in which a first build numbers them."""
        return outlines.with_background(self.class_list) if self.draws_masks else self.class_list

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
        """Returns a BoxAnnotation or a MaskAnnotation. Raises Rejected."""

    @abc.abstractmethod
    def sampled(self, tree: Tree, pairs: list[Pair]) -> Iterator[tuple[str, Any]]:
        """Yields the names of a few images, each with what `parse` gives for it. `pairs` is the sample."""

    def annotation(self, data: bytes) -> Any:
        """Returns what the target's `fit` takes. Raises Rejected."""
        found = self.parse(data)
        return outlines.as_mask(found, self.dataset_classes) if self.draws_masks else found

    def is_annotation(self, name: str) -> bool:
        """Whether a listed file is an annotation, although it may look like an image."""
        return False

    def choices(self) -> dict[str, Any]:
        """Returns its own fields of the InputSpec."""
        return {}

    def settings(self) -> object:
        """Returns all that `parse` rests on besides its argument. When that changes, every annotation is read again."""
        return self.description, self.class_list, self.box_format


class AnnotationSet(NamedTuple):
    """A reader, with what the sample showed."""

    reader: Reader
    sample: list[Pair]
    rivals: list[str] = []  # Other annotations of the same images.
    choices: list[str] = []  # If nothing speaks for the reader's over those: the values of --annotations for each.
    image_folders: list[str] = []  # If several have pictures of these names, and nothing speaks for one of them.
    warnings: list[str] = []
    assumptions: list[str] = []
    used: frozenset[str] = frozenset()  # The files that name the classes.
