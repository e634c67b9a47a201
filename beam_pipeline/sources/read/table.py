"""Tables whose rows are the records. A large one is surveyed and listed in sections, by the workers."""

import copy
import dataclasses
import functools
import hashlib
import itertools
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgpack
import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.sources.read import fields, folder, joined_tables, reader
from beam_pipeline.sources.read.class_files import Classes
from beam_pipeline.sources.read.fields import Fields, Finder
from beam_pipeline.sources.read.joined_tables import JoinedTable
from beam_pipeline.sources.read.survey import Survey
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.tables import column_types, in_memory, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from beam_pipeline.sources.tables.sections import Section
from beam_pipeline.sources.tables.table_files import RowsTree
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.joins import Keyed, Received
from beam_pipeline.staging.rows import Rows
from shardmill.errors import ShardmillError
from shardmill.options import as_list

LAUNCHER_CHUNKS = 8  # The launcher reads no more of an input's tables than this.
_ROWS_SAMPLED = 24
OF_FILES = -1  # In the place of a table's number, for the items of a part that has `files`.


class Piece(NamedTuple):
    """One of the reader's tables or a section of it, whose first row has the number `start`."""

    table: int
    section: Section | None = None
    start: int = 0


class Surveyed(NamedTuple):
    """What a worker found in a piece. The findings are empty if it could not be read."""

    piece: Piece
    rows: int
    findings: str


class TableReader(reader.Reader[Any]):
    """With an `image_root`, a record's name starts from there."""

    kind = "table"
    joined_chunks: int | None = LAUNCHER_CHUNKS
    _pieces: Sequence[Piece] = ()  # They are known once the workers have surveyed the tables.

    @functools.cached_property
    def tables(self) -> list[tuple[int, str]]:
        """The number of the part and the name of each file."""
        return [(number, name) for name, number in self.matching_files().items()]

    @functools.cached_property
    def _joined(self) -> dict[int, tuple[int, int]]:
        """The number of the part and of the join, for each joined table. These are numbered after the `tables`."""
        places = ((number, step) for number, part in enumerate(self.parts) for step in range(len(part.join)))
        return dict(enumerate(places, len(self.tables)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_image_tree"}

    @property
    def images(self) -> Tree:
        return self._image_tree

    @functools.cached_property
    def _image_tree(self) -> Tree:
        """It is made once, since a tree remembers its sample."""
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
        for table in self._first_tables.values():
            (number, name), first = self.tables[table], self.first_items(table)
            roles = self.roles[number]
            self.check_fields(number, first)
            column = templates.only_field(roles.part.label)
            if column and self.has_images and not roles.part.classes:
                roles.classes = Classes(base.distinct_names(table_files.class_names(self.files.tree, name, column)))
            roles.has_lists = roles.are_lists(first) or bool(roles.classes.names)
        survey.lacks_joined_rows = not all(one.is_whole for tables in self.joined_tables for one in tables)
        # Opening a table in an archive may cost a pass through that, and a DataFrame is in memory already.
        is_bounded = not self.files.tree.containers and self.files.file != in_memory.DATAFRAME
        limit = 1 if self.is_trial else None
        own = (
            (number, items)
            for table, (number, _) in enumerate(self.tables)
            for items in itertools.islice(self.items(table), limit)
        )
        for number, items in itertools.islice(own, LAUNCHER_CHUNKS if is_bounded else None):
            survey.see(self.roles[number], items)
        for table, (number, step) in self._joined.items():
            if self.parts[number].files:
                self._see_joined(survey, table, self.joined_tables[number][step])
        self.is_surveyed = not survey.lacks_joined_rows and next(own, None) is None
        self._conclude()
        if self.target.name == "tags":
            self.class_list = self.parts[0].label_columns or self.roles[0].classes.by_position

    def _see_joined(self, survey: Survey, table: int, rows_of_it: JoinedTable) -> None:
        number, step = self._joined[table]
        columns = rows_of_it.as_joined(self._fields_before[number][step])
        survey.see_columns(self.parts[number], columns)
        if not rows_of_it.is_whole and self.parts[number].fields_in((), "split").issubset(columns.schema.names):
            survey.see_splits(self.roles[number], columns)  # The sample may have none of these rows.

    @functools.cached_property
    def _fields_before(self) -> list[list[Fields]]:
        """For each part, no items, but with the fields that they have before each of its joins."""
        found = []
        for number, part in enumerate(self.parts):
            table = self._first_tables.get(number)
            if part.join and table is not None:
                items = self._with_captures(table, table_files.first_chunk(*self._source_of(table)))
            else:
                items = folder.sample_of(self.files, part)[0] if part.join and part.files else fields.blank(0)
            found.append([items.schema.empty_table()])
            for joined in self.joined_tables[number]:
                found[-1].append(joined.added_to(found[-1][-1], part).schema.empty_table())
        return found

    def _conclude(self) -> None:
        for roles in self.roles:
            roles.whole_numbers = self.survey.whole_numbers
        self._classes = self.survey.classes
        self.subsets |= self.survey.subsets

    def unsurveyed(self) -> Iterator[Piece]:
        """Cuts the tables into the pieces that the workers are to survey."""
        for table in range(len(self.tables) + len(self._joined)):
            tree, name, dialect, _ = self._source_of(table)
            yield from (
                Piece(table, one) for one in ([None] if tree.containers else table_files.cut(tree, name, dialect))
            )

    def surveyed(self, piece: Piece) -> Surveyed:
        """Surveys a piece on its own. A fault may only mean that its start was guessed wrong, so `settle` judges it."""
        survey, piece = copy.deepcopy((self.survey, piece))
        try:
            return Surveyed(piece, self._see(survey, piece), survey.findings)
        except ShardmillError:
            return Surveyed(piece, 0, "")

    def settle(self, results: Iterable[Surveyed]) -> None:
        """Takes in what the workers found. It reads a piece again if that adds something, or began within a row."""
        known, pieces, rows_before, last = {self.survey.findings}, [], 0, None
        for piece, count, findings in sorted(results, key=lambda one: (one.piece.table, _stop(one.piece.section))):
            table, section, is_placed = piece.table, piece.section, True
            if not (last and last.table == table):
                rows_before = 0
            elif section and (before := last.section):
                is_placed = section.start == before.end
                section = dataclasses.replace(
                    section, start=before.end, lines_before=before.lines_before + before.lines
                )
            pieces.append(last := Piece(table, section, rows_before))
            if not (is_placed and findings in known):
                count = self._see(self.survey, last)
                known.update([self.survey.findings, findings] if is_placed and findings else [])
            rows_before += count
        self._pieces, self.is_surveyed = pieces, True
        self._conclude()

    def _see(self, survey: Survey, piece: Piece) -> int:
        """Shows a piece to a survey, and returns the number of its rows."""
        count = 0
        for chunk in self._chunks_of(piece):
            count += len(chunk)
            if place := self._joined.get(piece.table):
                self._see_joined(survey, piece.table, JoinedTable(self.parts[place[0]].join[place[1]], [chunk]))
            else:
                survey.see(self.roles[self.tables[piece.table][0]], self._completed(piece.table, chunk))
        return count

    @property
    def _first_tables(self) -> dict[int, int]:
        """The first table of each part that has one."""
        found: dict[int, int] = {}
        for table, (number, _) in enumerate(self.tables):
            found.setdefault(number, table)
        return found

    def _source_of(self, table: int) -> tuple[Tree, str, Dialect, str | None]:
        if place := self._joined.get(table):
            join = self.parts[place[0]].join[place[1]]
            return self.files.tree, join.table, Dialect(self.options.table_encoding, join.delimiter, join.header), None
        number, name = self.tables[table]
        part = self.parts[number]
        held = templates.only_field(as_list(part.image)[0]) if part.records and part.image else None
        return self.files.tree, name, Dialect(self.options.table_encoding, part.delimiter, part.header), held

    def _chunks_of(self, piece: Piece) -> Iterator[Fields]:
        return fields.numbered(table_files.read(*self._source_of(piece.table), piece.section), piece.start)

    def _with_captures(self, table: int, chunk: pa.Table) -> Fields:
        number, name = self.tables[table]
        return fields.with_captures_of_file(chunk, self.parts[number], name)

    def _completed(self, table: int, chunk: pa.Table, is_checked: bool = False) -> Fields:
        return self.joined(self.tables[table][0], self._with_captures(table, chunk), is_checked)

    def first_items(self, table: int) -> Fields:
        """Returns the first chunk of a table."""
        (chunk,) = fields.numbered([table_files.first_chunk(*self._source_of(table))])
        return self._completed(table, chunk, is_checked=True)

    def items(self, table: int) -> Iterator[Fields]:
        """Yields the chunks of a table, without any images that it holds."""
        return (self._completed(table, chunk) for chunk in self._chunks_of(Piece(table)))

    def sampled_fields(self, number: int) -> Fields:
        table = self._first_tables.get(number)
        return fields.blank(0) if table is None else self.first_items(table)

    def _sampled(self) -> Iterator[Rows]:
        for table in self._first_tables.values():
            first = self.first_items(table)
            chosen = (
                first.take(base.sample_evenly(range(len(first)), _ROWS_SAMPLED)) if self.images_are_files else first
            )
            chosen = chosen.slice(0, _ROWS_SAMPLED)
            yield self.rows_of(table, chosen, self.files_of(table, chosen, self.images.find))

    def details(self) -> dict[str, Any]:
        return {"image_root": self.images.root} if self.has_images else {}

    def tasks(self, staging: Staging) -> Iterable[Any]:
        """A task is a list of pieces. Tables that the launcher could survey are small, and make one task."""
        whole = list(map(Piece, range(len(self.tables) + len(self._joined))))
        return [[piece] for piece in self._pieces] or [whole] * bool(whole)

    def scan(self, task: Any, staging: Staging) -> Iterator[Rows | Keyed]:
        for piece in copy.deepcopy(task):
            for chunk in self._chunks_of(piece):
                if place := self._joined.get(piece.table):
                    number, step = place
                    keys = rows.hashes(joined_tables.keys_of_rows(self.parts[number].join[step], chunk))
                    yield Keyed(step, ("rows", number), chunk, keys)
                    if not fields.row_numbers(chunk)[0]:  # A partition that gets no row still needs the columns.
                        yield Keyed(step, ("rows", number), chunk.slice(0, 0), None)
                else:
                    yield from self.onward(
                        self.tables[piece.table][0], piece.table, self._with_captures(piece.table, chunk)
                    )

    @property
    def joins(self) -> set[int]:
        return {step for _, step in self._joined.values()}

    def onward(self, number: int, table: int, items: Fields, step: int = 0) -> Iterator[Rows | Keyed]:
        """Sends some items of a part to the next of its joined tables, if there is one."""
        if joins := self.parts[number].join[step:]:
            yield Keyed(
                step, ("items", number, table), items, rows.hashes(joined_tables.keys_of_items(joins[0], items))
            )
        else:
            yield from self.with_all_fields(number, table, items)

    def join(self, received: Received) -> Iterator[Rows | Keyed]:
        @functools.cache
        def rows_of_part(number: int) -> JoinedTable:
            return JoinedTable(self.parts[number].join[received.join], received.tables["rows", number])

        for (number, table), items in received.of("items"):
            joined = rows_of_part(number).added_to(fields.in_order(items), self.parts[number])
            yield from self.onward(number, table, joined, received.join + 1)

    def with_all_fields(self, number: int, table: int, items: Fields) -> Iterator[Rows | Keyed]:
        """Goes on with some items to which every joined table has been added."""
        yield self.rows_of(table, items, self.files_of(table, items))

    def rows_of(self, table: int, items: Fields, files: list[File]) -> Rows:
        """Returns a ListedRow for each row of a chunk, given their files."""
        number = self.tables[table][0]
        named = fields.with_regex(items, self.parts[number], [file.source for file in files])
        return rows.put(
            self.listed(number, named, files),
            position=fields.row_numbers(items) + table * base.ROWS_PER_FILE,
            row_digest="" if self.has_images else _row_digests(items),
        )

    def files_of(self, table: int, items: Fields, *finders: Finder) -> list[File]:
        """Returns the image file of each row, or the reason why there is none. A row itself is named FILE#NUMBER."""
        number, name = self.tables[table]
        wanted, numbers = as_list(self.parts[number].image), fields.row_numbers(items).tolist()
        if not wanted:
            return [File(f"{posixpath.basename(name)}#{row}") for row in numbers]
        found = fields.located(items, wanted, *finders)
        expected = [""] * len(items) if all(found) else fields.paths(items, wanted[0])
        return [
            file or File(path or f"{name}#{row}", problem=self._no_file(path) if path else fields.NO_PATH)
            for file, path, row in zip(found, expected, numbers, strict=True)
        ]

    def _no_file(self, name: str) -> str:
        return f"{fields.NO_FILE} at {self.images.path(name)} (see --image_root)"

    @property
    def used_paths(self) -> frozenset[str]:
        own = () if self.lists_every_file or isinstance(self.files.tree, RowsTree) else self.tables
        return super().used_paths | {self.files.tree.path(name) for _, name in own}

    @property
    def watched_paths(self) -> list[str]:
        if isinstance(self.files.tree, RowsTree):
            return []
        return super().watched_paths + [self.images.root] * self.images_are_files

    def unlisted_paths(self) -> Iterable[str]:
        return () if isinstance(self.files.tree, RowsTree) else super().unlisted_paths()


def _stop(section: Section | None) -> int:
    return section.stop if section else 0


def _row_digests(items: Fields) -> list[str]:
    """Hashes the cells as text, so that a row keeps its split when a new row changes a column's type."""
    names = sorted(fields.columns(items))
    # One row at a time, since bytes take several times their size as text.
    cells = zip(*(map(column_types.as_name, items[name].to_pylist()) for name in names), strict=True)
    filled = ([pair for pair in zip(names, row, strict=True) if pair[1]] for row in cells)
    return [hashlib.sha256(msgpack.packb(row)).hexdigest() for row in filled]
