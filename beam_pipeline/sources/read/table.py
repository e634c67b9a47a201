"""Tables whose rows name images, and plain tables whose rows are the records. The chunks are listed in parallel."""

import collections
import functools
import hashlib
import itertools
import posixpath
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgpack
import numpy as np
import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.sources.read import fields, folder, reader
from beam_pipeline.sources.read.class_files import Classes
from beam_pipeline.sources.read.fields import Fields, Finder
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.tables import column_types, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from beam_pipeline.sources.tables.table_files import RowsTree
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.images import image_names
from shardmill.options import as_list

_FILES_PER_TASK, _ROWS_SAMPLED = 2048, 24


class Piece(NamedTuple):
    """A task: the rows of one of the reader's `tables`, from number `start` on."""

    table: int
    start: int = 0
    staged: str = ""  # The file in staging that holds them.
    images: Tree | None = None


class TableReader(reader.Reader[Any]):
    """With an `image_root`, a record's name starts from there."""

    kind = "table"
    _classes: collections.Counter[str]

    @functools.cached_property
    def tables(self) -> list[tuple[int, str]]:
        """The number of the part and the name of each file."""
        return [(number, name) for name, number in self.matching_files().items()]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_image_tree"}

    @property
    def images(self) -> Tree:
        return self._image_tree

    @functools.cached_property
    def _image_tree(self) -> Tree:
        own, root = self.files.tree, self.parts[0].image_root
        return Tree(root or own.root, own.output) if root or isinstance(own, RowsTree) else own

    def _look(self) -> None:
        self.has_images = any(part.image or part.files for part in self.parts)
        self.images_are_files &= self.has_images
        self.containers = self.images.containers if self.images_are_files else {}
        with_items = {number for number, _ in self.tables}
        self.empty_parts = [
            number for number, part in enumerate(self.parts) if not (part.files or number in with_items)
        ]
        self._survey()

    def _survey(self) -> None:
        survey = self.survey
        for table in self._first_tables:
            (number, name), first = self.tables[table], self.first_items(table)
            roles = self.roles[number]
            self.check_fields(number, first)
            column = templates.only_field(roles.part.label)
            if column and self.has_images and not roles.part.classes:
                roles.classes = Classes(base.distinct_names(table_files.class_names(self.files.tree, name, column)))
            roles.has_lists = roles.are_lists(first) or bool(roles.classes.names)
        for table, (number, _) in enumerate(self.tables):
            for items in itertools.islice(self.items(table), 1 if self.is_trial else None):
                survey.see(self.roles[number], items)
        for number, part in enumerate(self.parts):
            if part.files and part.join:
                items = folder.sample_of(self.files, part)[0]
                for joined in self.joined_tables[number]:
                    survey.see_columns(part, joined.as_joined(items))
                    items = joined.added_to(items.slice(0, 0), part)
        for roles in self.roles:
            roles.whole_numbers = survey.whole_numbers
        self._classes = survey.classes
        self.subsets |= survey.subsets
        if self.target.name == "tags":
            self.class_list = self.parts[0].label_columns or self.roles[0].classes.by_position

    @property
    def _first_tables(self) -> list[int]:
        """The first table of each part."""
        return sorted({number: table for table, (number, _) in reversed(list(enumerate(self.tables)))}.values())

    def _source_of(self, table: int, tree: Tree | None = None) -> tuple[Tree, str, Dialect, str | None]:
        number, name = self.tables[table]
        part = self.parts[number]
        held = templates.only_field(as_list(part.image)[0]) if part.records and part.image else None
        return tree or self.files.tree, name, Dialect(self.options.table_encoding, part.delimiter, part.header), held

    def _completed(self, table: int, chunk: pa.Table, is_checked: bool = False) -> Fields:
        number, name = self.tables[table]
        captures = patterns.first_match(self.parts[number].patterns, name) or {}
        return self.joined(number, fields.with_captures(chunk, captures, [captures] * len(chunk)), is_checked)

    def first_items(self, table: int) -> Fields:
        """Returns the first chunk of a table."""
        return self._completed(table, table_files.first_chunk(*self._source_of(table)), is_checked=True)

    def items(self, table: int, tree: Tree | None = None) -> Iterator[Fields]:
        """Yields the chunks of a table, without any images that it holds."""
        return (self._completed(table, chunk) for chunk in table_files.read(*self._source_of(table, tree)))

    def sampled_fields(self, number: int) -> Fields:
        table = next((table for table, (own, _) in enumerate(self.tables) if own == number), None)
        return fields.blank(0) if table is None else self.first_items(table)

    def _sampled(self) -> Iterator[Rows]:
        for table in self._first_tables:
            first = self.first_items(table)
            chosen = (
                first.take(base.sample_evenly(range(len(first)), _ROWS_SAMPLED)) if self.images_are_files else first
            )
            yield self.rows_of(Piece(table), chosen.slice(0, _ROWS_SAMPLED), self.images.find)

    def sampled_classes(self) -> collections.Counter[str]:
        return self._classes

    def details(self) -> dict[str, Any]:
        return {"image_root": self.images.root} if self.has_images else {}

    def tasks(self, staging: Staging) -> Iterable[Any]:
        """Streams each table once, and leaves its chunks in staging for the workers."""
        images = self.images.indexed(staging)
        for table in range(len(self.tables)):
            start = 0
            for items in self.items(table, images if self.images == self.files.tree else None):
                for batch in items.to_batches(_FILES_PER_TASK if self.has_images else None):
                    with staging.create() as (name, file), pa.ipc.new_stream(file, batch.schema) as stream:
                        stream.write_batch(batch)
                    yield Piece(table, start, name, images)
                    start += len(batch)

    def scan(self, task: Any, staging: Staging) -> Iterator[Rows]:
        items = pa.ipc.open_stream(storage.read(staging.path(task.staged))).read_all()
        yield self.rows_of(task, items, task.images.find)

    def rows_of(self, piece: Piece, items: Fields, find: Finder) -> Rows:
        """Returns a ListedRow for each row of a chunk."""
        number, files = self.tables[piece.table][0], self.files_of(piece, items, find)
        named = fields.with_regex(items, self.parts[number], [file.source for file in files])
        return rows.put(
            self.listed(number, named, files),
            position=np.arange(len(items)) + piece.start + piece.table * base.ROWS_PER_FILE,
            row_digest="" if self.has_images else _row_digests(items),
        )

    def files_of(self, piece: Piece, items: Fields, find: Finder) -> list[File]:
        """Returns the image file of each row, or the reason why there is none. A row itself is named FILE#NUMBER."""
        number, name = self.tables[piece.table]
        wanted, numbers = as_list(self.parts[number].image), range(piece.start, piece.start + len(items))
        if not wanted:
            return [File(f"{posixpath.basename(name)}#{row}") for row in numbers]
        found = fields.located(items, wanted, find)
        expected = [""] * len(items) if all(found) else fields.paths(items, wanted[0])
        return [
            file or File(path or f"{name}#{row}", problem=self._no_file(path) if path else "its path is empty")
            for file, path, row in zip(found, expected, numbers, strict=True)
        ]

    def _no_file(self, name: str) -> str:
        return f"there is no file at {self.images.path(name)} (see --image_root)"

    @property
    def used_paths(self) -> frozenset[str]:
        own = () if self.lists_every_file or isinstance(self.files.tree, RowsTree) else self.tables
        return super().used_paths | {self.files.tree.path(name) for _, name in own}

    @property
    def watched_paths(self) -> list[str]:
        if isinstance(self.files.tree, RowsTree):
            return []
        return super().watched_paths + [self.images.root] * self.images_are_files

    def unlisted_paths(self, image_folders: set[str]) -> Iterator[str]:
        """Besides the input's own files, these are the images that lie among those of the table."""
        yield from () if isinstance(self.files.tree, RowsTree) else super().unlisted_paths(image_folders)
        own = None if self.files.file else self.files.tree.path(self.files.within)
        outside = {folder for folder in image_folders if not (own and f"{folder}/".startswith(f"{own}/"))}
        paths = (path for path in self.images.paths_in(outside) if not posixpath.basename(path).startswith("."))
        yield from (path for path in paths if image_names.has_image_extension(path))


def _row_digests(items: Fields) -> list[str]:
    """Hashes the cells as text, so that a row keeps its split when a new row changes a column's type."""
    names = sorted(fields.columns(items))
    # One row at a time, since bytes take several times their size as text.
    cells = zip(*(map(column_types.as_name, items[name].to_pylist()) for name in names), strict=True)
    filled = ([pair for pair in zip(names, row, strict=True) if pair[1]] for row in cells)
    return [hashlib.sha256(msgpack.packb(row)).hexdigest() for row in filled]
