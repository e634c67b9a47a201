"""Joins a reader's annotations with the images. One worker does that, and holds the names of all the files."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgpack

from beam_pipeline.sources import base
from beam_pipeline.sources.annotations.reader import Pair, Reader
from beam_pipeline.sources.annotations.settings import OwnSplit
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.sources.folder import name_labels
from beam_pipeline.sources.spec import InputSpec
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import Kind, ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected
from shardmill.images import image_names
from shardmill.storage import Range
from shardmill.text import abbreviate

_ROWS_PER_TASK = 2048


@dataclasses.dataclass
class AnnotatedSource(base.Source[Range]):
    """A row's `annotation` is a packed File, or the packed bytes that the reader's `parse` takes."""

    kind = "annotated"

    root: str
    tree: Tree
    reader: Reader
    own_split: OwnSplit
    splits: dict[str, str] = dataclasses.field()  # It does not inherit the default.
    sample: list[base.Example]
    classes: collections.Counter[str]  # Of the sample.
    group_regex: str | None = None  # Its first group, or else all that it matches in an image's path, is the group.
    groups_copies: bool = False
    has_groups: bool = False
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.target, self.table_flags = self.reader.target, self.reader.table_flags
        self.containers, self.class_list = self.tree.containers, self.reader.class_list

    @property
    def description(self) -> str:
        two_tone = "black and white " if self.spec.is_black_and_white else ""
        lists = f", with the split in {abbreviate(list(self.own_split.lists), 3)}" if self.own_split.lists else ""
        copies = ", with the copies of one source as a group" if self.groups_copies else ""
        return f"images with {two_tone}{self.reader.title}, from {abbreviate(self.reader.places, 4)}{lists}{copies}"

    def examples(self) -> list[base.Example]:
        return self.sample

    def sampled_classes(self) -> collections.Counter[str]:
        return self.classes

    def sampled_images(self) -> Iterator[bytes]:
        return self.tree.sampled_images([example.source for example in self.sample])

    @property
    def spec(self) -> InputSpec:
        reader = self.reader
        return InputSpec(self.kind, format=reader.title, annotations=tuple(reader.places), **reader.choices())

    def tasks(self, staging: Staging) -> Iterator[Range]:
        for chunk in base.chunks(self._rows(staging), _ROWS_PER_TASK):
            files, *columns = zip(*chunk, strict=True)
            named = dict(
                zip(
                    ("kind", "input_split", "group", "annotation", "annotation_stamp", "skipped_as"),
                    columns,
                    strict=True,
                )
            )
            yield from staging.save([ListedRow.new(len(chunk), **tree.columns(files), **named)])

    def scan(self, task: Range, staging: Staging) -> Iterator[Rows]:
        yield staging.load(ListedRow, [task])

    def read(self, table: Rows) -> Iterator[base.Image]:
        return self.tree.read(table, others_may_be_there=False)

    def annotations(self, table: Rows) -> Iterator[Any]:
        found = [msgpack.unpackb(packed) for packed in table["annotation"].to_pylist()]
        files = [File(*one) for one in found if not isinstance(one, bytes)]
        contents = self.read(ListedRow.new(len(files), **tree.columns(files))) if files else iter(())
        for one in found:
            data = one if isinstance(one, bytes) else next(contents)
            try:
                if isinstance(data, Rejected):
                    raise type(data)(f"its annotation cannot be read: {data}")
                yield self.reader.parse(bytes(data))
            except Rejected as reason:
                yield reason

    def _rows(self, staging: Staging) -> Iterator[tuple[File, str, str, str, bytes, int, str]]:
        folders = sorted(set(self.reader.folders))
        outermost = [one for one in folders if not any(_lies_in(one, other) for other in folders)]
        listed = (file for file in self.tree.files_under(outermost, staging) if file.source[-1:] not in "/")
        files = {file.source: file for file in listed if not image_names.is_hidden(file.source.replace("../", ""))}
        parts, unpaired = self.own_split.read_lists(self.tree), set(files)
        settings = repr(self.reader.settings()).encode()
        for pair in self.reader.pairs(self.tree, files):
            file, annotation = files.get(pair.image), pair.annotation
            unpaired -= {pair.image, pair.file}
            if file is None or self.reader.is_annotation(pair.image):
                yield _unused(pair.image, "no image")
            elif file.problem or not tree.is_utf8(file.source):
                problem = file.problem or "its name is not valid UTF-8; rename it"
                yield File(tree.as_utf8(file.source), problem=problem), Kind.INPUT, "", "", b"", 0, ""
            else:
                version = annotation if isinstance(annotation, bytes) else repr(annotation[:3]).encode()
                split = self.splits.get(pair.part or self.own_split.part(pair.image, parts), "")
                stamp = rows.hash_bytes(settings + version)
                yield file, Kind.INPUT, split, self._group(pair), msgpack.packb(annotation), stamp, ""
        for name in sorted(unpaired):
            extension = image_names.extension(name)
            yield _unused(name, "no annotation" if extension in image_names.IMAGE_EXTENSIONS else extension)

    def _group(self, pair: Pair) -> str:
        if self.group_regex and (match := re.search(self.group_regex, pair.image)):
            return match[1 if match.re.groups else 0] or ""
        return pair.group or (name_labels.exported_from(pair.image, "") if self.groups_copies else "")


def _lies_in(folder: str, other: str) -> bool:
    return folder != other and folder.startswith(other) and not folder.removeprefix(other).startswith("../")


def _unused(name: str, file_type: str) -> tuple[File, str, str, str, bytes, int, str]:
    return File(tree.as_utf8(name)), Kind.SKIPPED, "", "", b"", 0, tree.as_utf8(file_type)
