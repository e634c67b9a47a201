"""Turns the annotation of a row into what its target fits to the image."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgpack
import msgspec

from beam_pipeline.sources import base
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.read.annotations import conventions, labelme, mask_coding, outlines, voc, yolo
from beam_pipeline.sources.read.annotations.mask_coding import MaskCoding
from beam_pipeline.sources.read.class_files import Classes
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected
from shardmill.targets import Target
from shardmill.targets.boxes import BoxAnnotation
from shardmill.text import natural_key

_DECODER = msgspec.msgpack.Decoder(BoxAnnotation)
_BOXES_SAMPLED = 40


@dataclasses.dataclass(slots=True)
class Item:
    """An image of one part, and its annotation. That lies in `files`, or has been read as `boxes` already."""

    part: int
    image: str
    files: list[tuple[str, File]] = dataclasses.field(default_factory=list)  # Each with any class that its path gives.
    boxes: BoxAnnotation | None = None
    document: str = ""  # The file that holds the annotation among others.

    @property
    def annotation_file(self) -> str:
        """The name of the first file that holds its annotation, if any does."""
        return self.files[0][1].source if self.files else self.document


class Example(NamedTuple):
    """An item of a sample. Its files are opened only when they are asked for."""

    name: str  # Of its annotation's file.
    boxes: BoxAnnotation | None  # If they have been read already.
    annotation: Callable[[], bytes]
    image: Callable[[], bytes]


Read = Callable[[File], bytes]


@dataclasses.dataclass
class Parser:
    """Reads the annotations of one part."""

    part: Part
    classes: Classes
    target: Target
    class_list: Sequence[str] = ()  # The order in which a first build numbers the classes.
    coding: MaskCoding | None = None

    @property
    def draws_masks(self) -> bool:
        return bool(self.part.boxes) and self.target.name == "mask"

    def _settings(self) -> bytes:
        """Returns all that `annotation` rests on besides its arguments. When that changes, each is read again."""
        coding = self.coding and (self.coding.kind, self.coding.values, self.coding.colours)
        names = [name for name in self.class_list if not name.isdigit()]  # More numbers change no annotation.
        return repr((self.part.boxes, self.part.rename, self.classes.names, self.target.name, names, coding)).encode()

    def boxes(self, data: bytes) -> BoxAnnotation:
        """Returns the objects in a file of the part's format. Raises Rejected."""
        spec = self.part.boxes
        if spec and spec.format == "yolo":
            return yolo.parse(data, self.classes.by_position, spec, self.draws_masks)
        return voc.parse(data) if spec and spec.format == "voc" else labelme.parse(data, self.draws_masks)

    def annotation(self, boxes: BoxAnnotation | None, files: Sequence[tuple[str, bytes]]) -> Any:
        """Returns what the target's `fit` takes. Raises Rejected."""
        if self.coding:
            return self.coding.parse(files)
        found = boxes or self.boxes(files[0][1])
        for _, data in files[1:]:
            further = self.boxes(data)
            found.boxes, found.outlines = found.boxes + further.boxes, found.outlines + further.outlines
        if renamed := self.part.rename.get("label"):
            found.boxes = [box._replace(name=renamed.get(box.name, box.name)) for box in found.boxes]
        return outlines.as_mask(found, self.class_list) if self.draws_masks else found

    def sampled_boxes(self, items: Iterable[Item], read: Read) -> Iterator[BoxAnnotation]:
        """Yields the objects of those of some items that can be read."""
        for item in items:
            with contextlib.suppress(Rejected):
                yield item.boxes or self.boxes(read(item.files[0][1]))

    def columns(self, items: Sequence[Item]) -> dict[str, list[Any]]:
        """Returns the columns of ListedRows that hold the annotations of some of the part's items."""
        settings, packed, stamps = self._settings(), [], []
        for item in items:
            boxes = msgspec.msgpack.encode(item.boxes) if item.boxes else b""
            packed.append(msgpack.packb((item.part, boxes, item.files), unicode_errors="surrogateescape"))
            files = repr([(name, file[:3]) for name, file in item.files]).encode()
            stamps.append(rows.hash_bytes(settings + boxes + files))
        names = [tree.as_utf8(item.annotation_file) for item in items]
        return {"annotation": packed, "annotation_stamp": stamps, "annotation_file": names}


def describe(
    parsers: Sequence[Parser], examples: Sequence[Item], read: Read, listed: Mapping[int, Iterable[str]]
) -> tuple[list[str], collections.Counter[str], list[str]]:
    """Completes the parsers from a sample and the classes that their documents list.

    Returns the input's list of classes, those of the sample, and sentences on how the annotations are read.
    """
    masked = [item for item in examples if parsers[item.part].part.mask]
    masks = mask_coding.sampled(masked, lambda item: read(item.files[0][1]))
    counts, found = collections.Counter[str](), list[BoxAnnotation]()
    for number, parser in enumerate(parsers):
        if parser.part.mask:
            named = sorted({name for item in examples for name, _ in item.files if name}, key=natural_key)
            parser.coding = mask_coding.of_part(parser.part, parser.classes, masks, named)
            parser.class_list = parser.coding.class_list
            continue
        has_ids = parser.draws_masks or parser.part.boxes and parser.part.boxes.format == "yolo"
        stated = parser.classes.by_position if has_ids else parser.classes.names.values()
        names = list(stated or dict.fromkeys(name for own in listed.values() for name in own))
        own = [item for item in examples if item.part == number]
        if parser.draws_masks and not names:  # A mask needs the id of each class before any is drawn.
            names = _classes_in(parser.sampled_boxes(examples, read), parser.part)
        renamed = parser.part.rename.get("label", {})
        names = [renamed.get(name, name) for name in names]
        parser.class_list = outlines.with_background(dict.fromkeys(names)) if parser.draws_masks else names
        found += parser.sampled_boxes(base.sample_evenly(own, _BOXES_SAMPLED), read)
    class_list = list(dict.fromkeys(name for parser in parsers for name in parser.class_list))
    if parsers[0].target.name == "mask":
        mask_coding.check_count(len(class_list))
    counts.update([name for name in class_list if name and not name.isdigit()] or class_list)  # Numbers may fill gaps.
    counts = counts or collections.Counter(box.name for one in found for box in one.boxes)
    first = parsers[0]
    said = (
        first.coding.assumption if first.coding else conventions.assumption(found, conventions.numbers_of(first.part))
    )
    return class_list, counts, [said]


def _classes_in(annotations: Iterable[BoxAnnotation], part: Part) -> list[str]:
    names = sorted({box.name for one in annotations for box in one.boxes}, key=natural_key)
    is_numbered = names and part.boxes_format == "yolo"
    return list(map(str, range(min(int(names[-1]), 255) + 1))) if is_numbered else names


def read(table: Rows, parsers: Sequence[Parser], read_files: Callable[[Rows], Iterator[base.Image]]) -> Iterator[Any]:
    """Yields, for each row, what an AnnotatedTarget's `fit` takes, or a Rejected."""
    found = [msgpack.unpackb(packed) for packed in table["annotation"].to_pylist()]
    files = [File(*file) for _, _, own in found for _, file in own]
    contents = read_files(ListedRow.new(len(files), **tree.columns(files))) if files else iter(())
    for part, boxes, own in found:
        data: list[tuple[str, Any]] = [(name, next(contents)) for name, _ in own]
        try:
            for reason in (one for _, one in data if isinstance(one, Rejected)):
                raise type(reason)(f"its annotation cannot be read: {reason}")
            yield parsers[part].annotation(_DECODER.decode(boxes) if boxes else None, data)
        except Rejected as reason:
            yield reason
