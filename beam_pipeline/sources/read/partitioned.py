"""Pairs all the images of an input, in partitions. Each is given what its images need, and is paired as a sample is."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from beam_pipeline.sources import base, words
from beam_pipeline.sources.files import patterns, tree
from beam_pipeline.sources.files.tree import File, Walk
from beam_pipeline.sources.read import fields, file_joins, pairing_keys, reader, split_lists
from beam_pipeline.sources.read.annotations import pairing
from beam_pipeline.sources.read.annotations.conventions import Document, Entry
from beam_pipeline.sources.read.annotations.pairing import Pairing
from beam_pipeline.sources.read.annotations.parsing import Item
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.read.file_joins import FILES, ITEMS, NAMES, Claim
from beam_pipeline.sources.read.listing import Listing
from beam_pipeline.sources.read.paired import Chunks, PairedReader
from beam_pipeline.sources.read.table import OF_FILES, Piece
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import DOCUMENT_FORMATS, Part
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.joins import Keyed, Received
from beam_pipeline.staging.row_types import Kind, ListedRow
from beam_pipeline.staging.rows import Ints, Rows
from shardmill.format import inventory
from shardmill.images import image_names
from shardmill.options import as_list

_LINES_LOOKED_AT = 50


class Wanted(NamedTuple):
    """A template for the files of a part's items. With wildcards, it has the `known` fields of those."""

    part: int
    template: str
    is_annotation: bool
    known: list[str] | None


class SideFiles(NamedTuple):
    """A task: claims the files that the parts name, and reads these lists, which several parts may share."""

    split_lists: dict[str, str]


class PartitionedReader(PairedReader):
    """`file_joins` describes the steps. An item's key in ITEMS is called its home."""

    _wanted: list[Wanted]
    _home: str  # What the home follows from: an image's "path", its "stem", or "nothing", which gives them all one.

    def prepare(self) -> None:
        super().prepare()
        self._wanted = []
        for number, part in enumerate(self.parts):
            own = self.sampled_fields(number).schema.names if part.has_class_in_paths else []
            images = [(text, False, [templates.CLASS]) for text in as_list(part.image)]
            for text, is_annotation, known in [*images, *((text, True, own) for text in part.annotation_files)]:
                self._wanted.append(
                    Wanted(number, text, is_annotation, known if templates.has_wildcards(text, known) else None)
                )
        self._home = self._kind_of_home()

    def _kind_of_home(self) -> str:
        """Documents and lists give only the ends of paths. So does a row, if its image may have several paths."""
        by_ends = any(part.split_lists or _has_documents(part) for part in self.parts)
        vague = [as_list(one.image) for one in self.parts if as_list(one.image)[1:] or "*" in str(one.image)]
        stems = [set(map(pairing_keys.stem, texts)) for texts in vague]
        is_stem_in_doubt = any(len(own) > 1 or "*" in min(own) for own in stems) and bool(by_ends or self.parts[1:])
        lists = (dict([one]) for part in self.parts for one in part.split_lists.items())
        lines = (split_lists.lines(self.files.tree, one, self.options.table_encoding) for one in lists)
        firsts = (line for own in lines for line in itertools.islice(own, _LINES_LOOKED_AT))
        if is_stem_in_doubt or any(len(set(map(pairing_keys.stem, _names_in(line)))) > 1 for line in firsts):
            return "nothing"
        return "stem" if by_ends or vague else "path"

    def _homes(self, images: Iterable[str]) -> Ints:
        if self._home == "stem":
            images = map(pairing_keys.stem, images)
        return file_joins.keys(images) * (self._home != "nothing")

    @property
    def joins(self) -> set[int]:
        return super().joins | {FILES, ITEMS, NAMES}

    def tasks(self, staging: Staging) -> Iterator[Any]:
        yield from super().tasks(staging)
        yield from file_joins.walks(self.files.tree, tree.with_those_above(self.starts, self.folders))
        yield from {repr(part.split_lists): SideFiles(part.split_lists) for part in self.parts}.values()

    def scan(self, task: Walk | SideFiles | list[Piece], staging: Staging) -> Iterator[Rows | Keyed]:
        if isinstance(task, Walk):
            tops = tuple(self.folders)
            found = (one for one in self.files.tree.files(task, staging) if one.source.startswith(tops))
            for chunk in file_joins.in_chunks(found):
                yield from self._of_files(chunk)
        elif isinstance(task, SideFiles):
            yield file_joins.claims([*self.side_files, *(name for _, name in self.tables)], Claim.USED)
            yield from self._of_lists(task.split_lists)
        else:
            yield from super().scan(task, staging)

    def _of_files(self, files: list[File]) -> Iterator[Rows | Keyed]:
        yield file_joins.claims([file.source for file in files], Claim.LISTED)
        files = [file for file in files if not tree.is_hidden(file.source)]
        exact = [one.template for one in self._wanted if one.known is None]
        own = _that_may_fit(files, exact)
        yield Keyed(FILES, ("files",), tree.as_rows(own), file_joins.keys(file.source for file in own))
        for wanted in (one for one in self._wanted if one.known is not None):
            own = _that_may_fit(files, [wanted.template])
            key = pairing_keys.of_template(wanted.template, wanted.known or ())
            keys = file_joins.keys(key(base.label_name(one.source)) for one in own)
            yield Keyed(FILES, ("files",), tree.as_rows(own), keys)
        if any(part.split_lists for part in self.parts):  # A line may mean any namesake of an item's image.
            names = [file.source for file in files if image_names.has_image_extension(file.source)]
            yield Keyed(ITEMS, ("images",), _named(names), self._homes(names))
        for number in (number for number, part in enumerate(self.parts) if part.files):
            items, own = self.matched(number, files)
            yield from self.onward(number, OF_FILES, fields.with_files(items, own)) if own else ()

    def _of_lists(self, lists: dict[str, str]) -> Iterator[Keyed]:
        lines = enumerate(split_lists.lines(self.files.tree, lists, self.options.table_encoding))
        for chunk in base.chunks(lines, base.CHUNK_ROWS):
            homes = self._homes(next(iter(_names_in(line)), "") for _, line in chunk)
            yield Keyed(ITEMS, ("lines", repr(lists)), _packed(chunk), homes)
            # Every partition must know which splits have a list.
            subsets = [(-1, split_lists.Line([], subset)) for subset in {line.subset for _, line in chunk}]
            yield Keyed(ITEMS, ("lines", repr(lists)), _packed(subsets), None)

    def with_all_fields(self, number: int, table: int, items: Fields) -> Iterator[Rows | Keyed]:
        if table == OF_FILES:
            homes = self._homes(file.source for file in fields.own_files(items))
        else:
            homes = self._homes(fields.paths(items, as_list(self.parts[number].image)[0]))
        yield Keyed(ITEMS, ("items", number, table), items, homes)
        for place, wanted in ((place, one) for place, one in enumerate(self._wanted) if one.part == number):
            texts, own = fields.paths(items, wanted.template, as_pattern=wanted.known is not None), homes
            if wanted.is_annotation and _has_documents(self.parts[number]):  # Its entries find their own homes.
                texts, own = list(distinct := set(texts)), homes[: len(distinct)]
            key = pairing_keys.of_template(wanted.template, wanted.known or ())
            paths = (
                texts if wanted.known is None else (key(base.label_name(pairing_keys.example(one))) for one in texts)
            )
            yield file_joins.requests((place,), texts, own, file_joins.keys(paths))

    def join(self, received: Received) -> Iterator[Rows | Keyed]:
        steps = {FILES: self._answers, ITEMS: self._paired, NAMES: self._others}
        return steps.get(received.join, super().join)(received)

    def _answers(self, received: Received) -> Iterator[Keyed]:
        listing = Listing(self.files.tree, sorted(file_joins.files_in(received)))
        for (place,), asked in received.of("requests"):
            number, _, is_annotation, known = self._wanted[place]
            part, texts = self.parts[number], asked["text"].to_pylist()
            if known is None:
                found = [(row, file) for row, file in enumerate(listing.find(texts)) if file]
            else:
                matches = pairing.owned_matches(texts, listing)
                found = [(row, file) for row, text in enumerate(texts) for _, file in matches.get(text, ())]
            names = [file.source for _, file in found]
            if is_annotation and _has_documents(part):
                yield from self._entries(number, sorted(set(names)))
                continue
            homes = asked["home"].to_numpy()[np.array([row for row, _ in found], np.int64)]
            yield Keyed(ITEMS, ("files",), tree.as_rows([file for _, file in found]), homes)
            if is_annotation and part.mask:
                yield Keyed(ITEMS, ("masks", number), _named(names), self._homes(names))
            elif is_annotation and part.boxes_format == "yolo":
                yield file_joins.folder_marks(ITEMS, (number,), names)

    def _entries(self, number: int, documents: list[str]) -> Iterator[Keyed]:
        yield file_joins.claims(documents, Claim.USED)
        whole = Pairing(Listing(self.files.tree, ()), self.parsers, self.options.table_encoding)
        for name in documents:
            for chunk in base.chunks(enumerate(whole.document(number, name).entries), base.CHUNK_ROWS):
                homes = self._homes(fields.tidy(entry.name) for _, entry in chunk)
                yield Keyed(ITEMS, ("entries", number, name), _packed(chunk), homes)

    def _paired(self, received: Received) -> Iterator[Rows | Keyed]:
        documents = (File(name) for (_, name), _ in received.of("entries"))
        listing = Listing(self.files.tree, sorted([*documents, *file_joins.files_in(received)]), has_all_wanted=True)
        pairs = _OfPartition(listing, self.parsers, self.options.table_encoding, received=received)
        for number in range(len(self.parts)):
            for listed, items in self.rows_of_part(number, pairs, self._items(number, received, listing)):
                yield file_joins.claims(listed["source"].to_pylist(), Claim.INPUT)
                yield file_joins.claims([file.source for item in items for _, file in item.files], Claim.USED)
                yield rows.put(listed, **self.parsers[number].columns(items), position=0) if items else listed
        yield file_joins.claims(list(pairs.reasons), Claim.LEFT_OUT, list(pairs.reasons.values()))
        yield reader.other_rows([(name, inventory.NO_FILE) for name in pairs.without_image()])

    def _items(self, number: int, received: Received, listing: Listing) -> Chunks:
        for (part, table), unordered in received.of("items"):
            if part == number:
                items = fields.in_order(unordered)
                if table == OF_FILES:
                    yield items, self.listed(number, items, fields.own_files(items))
                else:
                    yield items, self.rows_in(table, items, listing)

    def _others(self, received: Received) -> Iterator[Rows]:
        found = list(file_joins.unclaimed(received))
        if used := [name for name, claim, _ in found if claim == Claim.USED]:
            yield ListedRow.new(1, source=used[0], kind=Kind.USED, position=len(used))
        unused = ((name, reason or self._why_unused(name)) for name, claim, reason in found if claim != Claim.USED)
        yield reader.other_rows(list(unused))

    def _why_unused(self, name: str) -> str:
        if tree.is_hidden(name):
            return inventory.HIDDEN
        if any(reader.is_excluded(part, name) for part in self.parts):
            return inventory.LEFT_OUT
        if _matches((text for part in self.parts if part.files for text in part.annotation_files), name):
            return inventory.NO_IMAGE
        is_image = image_names.has_image_extension(name)
        if is_image and _matches((text for part in self.parts for text in as_list(part.files or part.image)), name):
            return inventory.NO_ANNOTATION if self.parts[0].is_annotated else inventory.NO_ROW
        return ""


@dataclasses.dataclass(kw_only=True)
class _OfPartition(Pairing):
    """Takes from a partition of ITEMS what a Pairing would read from whole files."""

    received: Received
    _read: set[tuple[int, str]] = dataclasses.field(default_factory=set)

    def masks(self, number: int, items: list[Item]) -> set[str]:
        tables = self.received.tables.get(("masks", number), ())
        return super().masks(number, items) | {name for table in tables for name in table["source"].to_pylist()}

    def are_in_folders_of_labels(self, number: int, paths: list[str], found: Iterable[File]) -> list[bool]:
        return file_joins.are_in_marked_folders(self.received, (number,), paths)

    def document(self, number: int, name: str) -> Document:
        self._read.add((number, name))
        return Document([], _unpacked(self.received.tables.get(("entries", number, name), ()), Entry))

    def images(self) -> Iterable[str]:
        return (name for _, table in self.received.of("images") for name in table["source"].to_pylist())

    def lines(self, number: int, images: list[str]) -> list[split_lists.Line]:
        tables = self.received.tables.get(("lines", repr(self.parsers[number].part.split_lists)), ())
        return list(_unpacked(tables, split_lists.Line))

    def without_image(self) -> list[str]:
        for number, name in {role for role, _ in self.received.of("entries")} - self._read:
            for entry in self.document(number, name).entries:
                self._have_images.setdefault(f"{entry.name} in {name}", False)
        return super().without_image()


def _named(names: list[str]) -> pa.Table:
    return pa.table([pa.array(names, pa.string())], ["source"])


def _packed(numbered: list[tuple[int, Any]]) -> pa.Table:
    numbers, values = zip(*numbered, strict=True)
    return pa.table([numbers, list(map(msgspec.msgpack.encode, values))], ["number", "value"])


def _unpacked(tables: Iterable[pa.Table], kind: type[base.T]) -> Iterator[base.T]:
    numbered = sorted(row for table in tables for row in rows.tuples(table, "number", "value"))
    return map(msgspec.msgpack.Decoder(kind).decode, (value for _, value in numbered))


def _has_documents(part: Part) -> bool:
    return part.boxes_format in DOCUMENT_FORMATS


def _names_in(line: split_lists.Line) -> list[str]:
    """Returns the cells that may name an image. Beside another cell, `train` is the line's split."""
    paths = list(filter(None, map(fields.tidy, line.paths)))
    return [path for path in paths if path.lower() not in words.SUBSETS] or paths


def _that_may_fit(files: list[File], texts: list[str]) -> list[File]:
    """Only a template's end is certain, since a field may lead out of the folder at its start."""
    lasts = (list(patterns.pieces(text))[-1] for text in texts)
    ends = tuple(last.rpartition("/")[2] if isinstance(last, str) and last.isascii() else "" for last in lasts)
    return [file for file in files if file.source.endswith(ends)]


def _matches(texts: Iterable[str], name: str) -> bool:
    return patterns.first_match(list(texts), name) is not None
