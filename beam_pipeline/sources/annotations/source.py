"""Joins a reader's annotations with the images. One worker does that, and holds the names of all the files."""

import collections
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import msgpack

from beam_pipeline.sources import base
from beam_pipeline.sources.annotations.own_split import OwnSplit
from beam_pipeline.sources.annotations.reader import Pair, Reader
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.tree import File, InputFiles
from beam_pipeline.sources.folder import name_labels
from beam_pipeline.sources.spec import InputSpec
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import Kind, ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected
from shardmill.format import inventory
from shardmill.images import image_names
from shardmill.storage import Range
from shardmill.text import abbreviate

_ROWS_PER_TASK, _UNPAIRED_OPENED = 2048, 100
_COLUMNS = ("kind", "input_split", "group", "annotation", "annotation_stamp", "annotation_file", "skipped_as")
_Row = tuple[File, str, str, str, bytes, int, str, str]  # A file, and those columns.


@dataclasses.dataclass
class AnnotatedSource(base.Source[Range]):
    """A row's `annotation` is a packed File, or the packed bytes that the reader's `parse` takes."""

    kind = "annotated"
    images_are_files = lists_every_file = True

    root: str
    files: InputFiles = dataclasses.field()
    reader: Reader = dataclasses.field()
    own_split: OwnSplit
    splits: dict[str, str] = dataclasses.field()  # It does not inherit the default.
    sample: list[base.Example]
    classes: collections.Counter[str]  # Of the sample.
    assumed: list[str]
    used_names: frozenset[str]  # The documents, and the files that name the classes or list the split.
    leaves_out_unlisted: bool
    group_regex: str | None = None  # Its first group, or else all that it matches in an image's path, is the group.
    groups_copies: bool = False
    has_groups: bool = False

    def __post_init__(self) -> None:
        self.tree = self.files.tree
        self.target, self.supported_flags = self.reader.target, self.reader.supported_flags
        self.containers, self.class_list = self.tree.containers, self.reader.dataset_classes

    @property
    def description(self) -> str:
        lists = f", with the split in {abbreviate(list(self.own_split.lists), 3)}" if self.own_split.lists else ""
        copies = ", with the copies of one source as a group" if self.groups_copies else ""
        return f"images with {self.reader.description}, from {abbreviate(self.reader.places, 4)}{lists}{copies}"

    @property
    def assumptions(self) -> list[str]:
        return self.assumed

    def examples(self) -> list[base.Example]:
        return self.sample

    def sampled_classes(self) -> collections.Counter[str]:
        return self.classes

    def sampled_images(self) -> Iterator[bytes]:
        return self.tree.sampled_images([example.source for example in self.sample])

    @property
    def spec(self) -> InputSpec:
        reader = self.reader
        return InputSpec(
            self.kind,
            format=reader.title,
            annotations=tuple(reader.places),
            box_format=reader.box_format,
            **reader.choices(),
        )

    def tasks(self, staging: Staging) -> Iterator[Range]:
        for chunk in base.chunks(self._rows(staging), _ROWS_PER_TASK):
            files, *columns = zip(*chunk, strict=True)
            named = dict(zip(_COLUMNS, columns, strict=True))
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
                yield self.reader.annotation(bytes(data))
            except Rejected as reason:
                yield reason

    def _listing(self, staging: Staging) -> dict[str, File]:
        """Returns the files of the input, and those of the folders outside it that the reader needs."""
        folders = sorted({*self.reader.folders, *([] if self.files.file else [self.files.within])})
        outermost = [one for one in folders if not any(_lies_in(one, other) for other in folders)]
        return {file.source: file for file in self.tree.files_under(outermost, staging) if file.source[-1:] not in "/"}

    def _rows(self, staging: Staging) -> Iterator[_Row]:
        listing = self._listing(staging)
        files = {name: file for name, file in listing.items() if not image_names.is_hidden(name.replace("../", ""))}
        pairs = self.reader.pairs(
            self.tree, {name: file for name, file in files.items() if name not in self.used_names}
        )
        images = (
            name for name in files if image_names.has_image_extension(name) and not self.reader.is_annotation(name)
        )
        listed = self.own_split.listed(self.tree, images)
        listed_subsets, settings = set(listed.values()), repr(self.reader.settings()).encode()
        inputs, used, reasons = (
            set[str](),
            set(self.used_names),
            dict.fromkeys(listing.keys() - files.keys(), inventory.HIDDEN),
        )
        for pair in pairs:
            file, annotation = files.get(pair.image), pair.annotation
            subset = pair.subset or self.own_split.subset(pair.image, listed, listed_subsets)
            if file is None:
                yield _other(pair.image, Kind.SKIPPED, inventory.NO_FILE)
            elif self.reader.is_annotation(pair.image):
                reasons[pair.image] = inventory.NO_IMAGE
            elif subset is None and self.leaves_out_unlisted:
                reasons |= {pair.image: inventory.NOT_LISTED, pair.file: inventory.LEFT_OUT}
            else:
                inputs.add(pair.image)
                used.update(filter(None, [pair.file]))
                if file.problem or not tree.is_utf8(file.source):
                    problem = file.problem or "its name is not valid UTF-8; rename it"
                    yield File(tree.as_utf8(file.source), problem=problem), Kind.INPUT, "", "", b"", 0, "", ""
                    continue
                version = annotation if isinstance(annotation, bytes) else repr(annotation[:3]).encode()
                stamp, split = rows.hash_bytes(settings + version), self.splits.get(subset or "", "")
                yield (
                    file,
                    Kind.INPUT,
                    split,
                    self._group(pair),
                    msgpack.packb(annotation),
                    stamp,
                    tree.as_utf8(pair.file or pair.document),
                    "",
                )
        yield from (_other(name, Kind.USED) for name in sorted(used - inputs))
        reasons |= dict.fromkeys(
            self._not_annotations([files[one] for one in reasons if reasons[one] == inventory.NO_IMAGE]), ""
        )
        own_folders = tuple(self.reader.folders)
        for name in sorted(listing.keys() - inputs - used):
            lacks_one = image_names.has_image_extension(name) and name.startswith(own_folders)
            yield _other(name, Kind.SKIPPED, reasons.get(name, inventory.NO_ANNOTATION if lacks_one else ""))

    def _not_annotations(self, unpaired: list[File]) -> Iterator[str]:
        """Yields those of a few files with no image that hold something else, as a README among labels does."""
        if 0 < len(unpaired) <= _UNPAIRED_OPENED:
            found = self.annotations(ListedRow.new(len(unpaired), annotation=list(map(msgpack.packb, unpaired))))
            yield from (file.source for file, one in zip(unpaired, found, strict=True) if isinstance(one, Rejected))

    def _group(self, pair: Pair) -> str:
        if self.group_regex and (match := re.search(self.group_regex, pair.image)):
            return match[1 if match.re.groups else 0] or ""
        return pair.group or (name_labels.exported_from(pair.image, "") if self.groups_copies else "")


def _lies_in(folder: str, other: str) -> bool:
    return folder != other and folder.startswith(other) and not folder.removeprefix(other).startswith("../")


def _other(name: str, kind: str, reason: str = "") -> _Row:
    return File(tree.as_utf8(name)), kind, "", "", b"", 0, "", reason
