"""Tables of image paths with labels, or a plain table whose rows are the records."""

import collections
import copy
import dataclasses
import functools
import hashlib
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline.options import TABLE_FLAGS
from beam_pipeline.sources import base, words
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.sources.folder import name_labels
from beam_pipeline.sources.spec import InputSpec, TableSpec
from beam_pipeline.sources.table import chunking, column_types, digests, image_paths, roles, table_files
from beam_pipeline.sources.table.column_types import column_in, names_in
from beam_pipeline.sources.table.image_paths import PathPattern
from beam_pipeline.sources.table.roles import Roles
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import Kind, ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.format.manifest import Column
from shardmill.images import image_names
from shardmill.targets import tags
from shardmill.text import abbreviate

WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0+")
_FILES_PER_TASK = 2048
_ROWS_PER_FILE = 1 << 40  # Spaces out the positions of the rows of several files.


@dataclasses.dataclass(frozen=True)
class Table:
    """One table, which may be cut into several files, and how to read it."""

    files: list[str]
    image: str | None  # The column that names or holds the images.
    path_patterns: tuple[PathPattern, ...]
    roles: Roles
    subset: str  # By its file's name.
    class_names: tuple[str, ...] = ()

    @property
    def is_untyped(self) -> bool:
        """Whether its file holds only text, as a CSV does."""
        return image_names.extension(self.files[0]) in table_files.DELIMITED

    def subsets_in(self, chunk: pa.Table) -> list[str]:
        """Returns each row's predefined split, if it has one."""
        return [words.SUBSETS.get(split.lower(), self.subset) for split in names_in(chunk, self.roles.split)]

    def labels_in(self, chunk: pa.Table) -> list[list[str]]:
        """Returns all the labels of each row, as they are stored."""
        found = self.roles.labels_in(chunk)
        return [list(filter(None, (roles.label_text(text, self.class_names) for text in row))) for row in found]


class Piece(NamedTuple):
    """A task: the rows of one file from number `start` on. `where` is a file in staging, or a group of rows."""

    table: int
    file: int
    start: int
    where: Any


@dataclasses.dataclass
class TableSource(base.Source[Piece]):
    """The tables lie in `tree`, and their paths start from `images`. `frame` is a DataFrame's content."""

    kind, supported_flags = "table", TABLE_FLAGS
    root: str
    tree: Tree
    images: Tree
    tables: list[Table]
    encoding: str
    frame: pa.Table | str | None = None  # Once it is staged, its file's name.
    splits: dict[str, str] = dataclasses.field(default_factory=dict)
    columns: list[Column] = dataclasses.field(default_factory=list)
    whole_numbers: list[str] = dataclasses.field(default_factory=list)  # Columns that have both 1 and 1.0.
    keeps_decimals: bool = False
    features: tuple[str, ...] = ()  # Its own columns among `columns`, which several inputs share.
    chosen_separator: str | None = None  # None until a cell shows which one divides the tags.
    groups_copies: bool = False
    has_digests: bool = False
    classes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # Of the first few.

    def __post_init__(self) -> None:
        main = self.tables[0]
        self.has_images, self.has_labels, self.has_groups = (
            bool(main.image),
            bool(main.roles.labels),
            bool(main.roles.group),
        )

        self.images_are_files = bool(main.path_patterns)

    @property
    def aliases(self) -> list[tuple[str, str]]:
        return [*super().aliases, (f"{self.images.root}/", "")]

    @property
    def description(self) -> str:
        main = self.tables[0]
        labels = abbreviate([repr(name) for name in main.roles.labels], 3)
        labels += " (one-hot)" if len(main.roles.labels) > 1 and self.target.is_one_class else ""
        labels += " (divided at spaces)" if self.tag_separator == tags.SPACES else ""
        labels = "the names of their folders" if main.roles.labels_are_folders else labels
        pattern = (
            abbreviate([pattern.folder + "*" + pattern.extension for pattern in main.path_patterns], 3)
            if set(main.path_patterns) - {PathPattern()}
            else ""
        )
        files = [
            one.files[0] + (f" ({self.splits[one.subset]})" if one.subset and self.has_own_split else "")
            for one in self.tables
        ]
        facts = [
            f"images {'named by' if main.path_patterns else 'in'} {main.image!r}" if main.image else "a plain table",
            *([f"at {pattern}"] if pattern else []),
            f"with {'labels' if self.target.is_one_class else self.target.name} in {labels}"
            if labels
            else "without labels",
            *([f"the split in {main.roles.split!r}"] if main.roles.split and self.has_own_split else []),
            *([f"groups in {main.roles.group!r}"] if main.roles.group else []),
            *(["each picture checked against its digest"] if self.has_digests else []),
            *(["the copies of one source as a group"] if self.groups_copies else []),
            *([f"from {abbreviate(files, 4)}"] if not self.root.endswith(files[0]) else []),
        ]
        return ", ".join(facts)

    def examples(self) -> Iterator[base.Example]:
        for number, table in enumerate(self.tables):
            chunk = next(filter(len, self.chunks(table, table.files[0]))).slice(0, 4)
            listed = self._listed(Piece(number, 0, 0, None), chunk)
            yield from map(base.Example._make, rows.tuples(listed, "source", "input_label", "input_split"))

    def sampled_classes(self) -> collections.Counter[str]:
        return self.classes

    def sampled_images(self) -> Iterator[bytes]:
        main = self.tables[0]
        if main.path_patterns:
            values = names_in(next(filter(len, self.chunks(main, main.files[0]))), main.image)
            values = list(map(image_paths.tidy, base.sample_evenly(values, base.SAMPLED_IMAGES)))
            files = filter(None, image_paths.files(self.images, values, main.path_patterns))
            yield from self.images.sampled_images([file.source for file in files])

    @property
    def spec(self) -> InputSpec:
        return InputSpec(
            self.kind,
            tables=tuple(
                TableSpec(one.files[0], one.image, one.roles.labels, one.path_patterns) for one in self.tables
            ),
            is_plain_table=not self.has_images,
            features=self.features,
            tag_separator=self.chosen_separator,
            keeps_decimals=self.keeps_decimals,
            groups_copies=self.groups_copies,
            has_digests=self.has_digests,
        )

    def details(self) -> dict[str, Any]:
        return {"image_root": self.images.root} if self.has_images else {}

    def chunks(self, table: Table, file: str) -> Iterator[pa.Table]:
        """Yields the rows of one file, without any images that it holds."""
        if self.frame is not None:
            return chunking.split_table(self.frame)
        return table_files.read(self.tree, file, self.encoding, leave_out=None if table.path_patterns else table.image)

    def staged(self, staging: Staging) -> "TableSource":
        if not isinstance(self.frame, pa.Table):
            return self
        with staging.create() as (name, file), pq.ParquetWriter(file, self.frame.schema) as writer:
            for chunk in chunking.split_table(self.frame):
                writer.write_table(chunk)
        staged = copy.copy(self)
        staged.frame = name
        return staged

    def tasks(self, staging: Staging) -> Iterator[Piece]:
        """Streams each table once, and leaves its chunks in staging for the workers."""
        images = self.images.indexed(staging)
        home = Tree(staging.folder, "") if self.frame else images if self.images == self.tree else self.tree
        files = [(number, *file) for number, table in enumerate(self.tables) for file in enumerate(table.files)]
        for number, file_number, file_name in files:
            start = 0
            for chunk in table_files.read(home, self.frame or file_name, self.encoding):
                for batch in chunk.to_batches(_FILES_PER_TASK if self.has_images else None):
                    with staging.create() as (name, file), pa.ipc.new_stream(file, batch.schema) as stream:
                        stream.write_batch(batch)
                    yield Piece(number, file_number, start, (name, images))
                    start += len(batch)

    def scan(self, task: Piece, staging: Staging) -> Iterator[Rows]:
        chunk = pa.ipc.open_stream(storage.read(staging.path(task.where[0]))).read_all()
        yield self._with_values(self._listed(task, chunk), task, chunk, staging)

    def read(self, table: Rows) -> Iterator[base.Image]:
        return self.images.read(table, others_may_be_there=False)

    @functools.cached_property
    def used_paths(self) -> frozenset[str]:
        return frozenset(self.tree.path(name) for table in self.tables for name in table.files if self.files)

    def unlisted_paths(self, image_folders: set[str]) -> Iterator[str]:
        """Besides the input's own files, these are the images that lie among those of the table."""
        yield from super().unlisted_paths(image_folders)
        own = self.files.tree.path(self.files.within) if self.files and not self.files.file else None
        outside = {folder for folder in image_folders if not (own and f"{folder}/".startswith(f"{own}/"))}
        paths = (path for path in self.images.paths_in(outside) if not posixpath.basename(path).startswith("."))
        yield from (path for path in paths if image_names.has_image_extension(path))

    def image_path(self, name: str) -> str:
        return image_paths.tidy(self.images.path(name))

    def _listed(self, task: Piece, chunk: pa.Table) -> Rows:
        """Returns a ListedRow for each row of a chunk."""
        table = self.tables[task.table]
        found = table.labels_in(chunk)
        labels, reasons = zip(
            *(self.labelled(self._normalise_numbers(row, *table.roles.labels)) for row in found), strict=True
        )
        groups = self._normalise_numbers(
            [base.label_name(name) for name in names_in(chunk, table.roles.group)], table.roles.group
        )
        numbers = np.arange(len(chunk)) + task.start
        own_name = table.files[task.file] if table.image else posixpath.basename(table.files[task.file])
        files = self._files(task, chunk, [File(f"{own_name}#{number}") for number in numbers.tolist()], list(labels))
        problems = [file.problem or reason for file, reason in zip(files, reasons, strict=True)]
        if self.groups_copies:
            groups = [
                name_labels.exported_from(file.source, label if self.target.is_one_class else "")
                for file, label in zip(files, labels, strict=True)
            ]
        files_before = sum(len(earlier.files) for earlier in self.tables[: task.table]) + task.file
        return rows.put(
            ListedRow.new(len(chunk), **tree.columns(files)),
            position=numbers + files_before * _ROWS_PER_FILE,
            kind=Kind.INPUT,
            problem=problems,
            input_label=labels,
            group=groups,
            expected_digest=names_in(chunk, digests.COLUMN if self.has_digests else None),
            input_split=[self.splits.get(subset, "") for subset in table.subsets_in(chunk)],
            row_digest="" if self.has_images else _row_digests(chunk),
        )

    def _normalise_numbers(self, names: list[str], column: str | None = None, *_: str) -> list[str]:
        if column not in self.whole_numbers:
            return names
        return [match[1] if (match := WHOLE_FLOAT.fullmatch(name)) else name for name in names]

    def _files(self, task: Piece, chunk: pa.Table, own: list[File], labels: list[str]) -> list[File]:
        """Returns the image file of each row, or the reason why there is none. `own` names the rows themselves."""
        table, images = self.tables[task.table], task.where[1] if task.where else self.images
        if not table.image:
            return own
        values = [image_paths.tidy(value) for value in names_in(chunk, table.image)]
        files = []
        for value, file, row in zip(
            values, image_paths.files(images, values, table.path_patterns, labels), own, strict=True
        ):
            if not value:
                file = row._replace(problem="its path is empty")
            elif not file:
                name = table.path_patterns[0].name(value)
                file = File(name, problem=f"there is no file at {images.path(name)} (see --image_root)")
            files.append(file)
        return files

    def _with_values(self, listed: Rows, task: Piece, chunk: pa.Table, staging: Staging) -> Rows:
        """Stages each row's other cells, which can be large, and returns the rows with their place and hash."""
        is_untyped = self.tables[task.table].is_untyped
        columns = [
            column_types.stored_values(column_in(chunk, column.name), column.kind, column.is_list, is_untyped)
            for column in self.columns
        ]
        values = [msgpack.packb(row) for row in zip(*columns, strict=True)]
        if not values:
            return listed
        sizes = np.array([len(row) for row in values])
        with staging.create() as (name, file):
            file.writelines(values)
        hashes = [rows.hash_bytes(row) for row in values]
        return rows.put(
            listed, cells_file=name, cells_offset=sizes.cumsum() - sizes, cells_size=sizes, cells_hash=hashes
        )


def _row_digests(chunk: pa.Table) -> list[str]:
    """Hashes the cells as text, so that a row keeps its split when a new row changes a column's type."""
    names = sorted(chunk.column_names)
    # One row at a time, since bytes take several times their size as text.
    cells = zip(*(map(column_types.as_name, chunk[name].to_pylist()) for name in names), strict=True)
    filled = ([pair for pair in zip(names, row, strict=True) if pair[1]] for row in cells)
    return [hashlib.sha256(msgpack.packb(row)).hexdigest() for row in filled]
