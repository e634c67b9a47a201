"""The whole input of a build or a prediction, as the pipeline sees it: the readers of one or several inputs."""

import collections
import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow.compute as pc

from beam_pipeline.sources import base, words
from beam_pipeline.sources.read import condition_checks, field_use
from beam_pipeline.sources.read.field_use import FieldUse
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.read.table import TableReader
from beam_pipeline.sources.recipe import describing
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.tables import in_memory
from beam_pipeline.staging import joins, rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.joins import Keyed
from beam_pipeline.staging.partitions import Partition
from beam_pipeline.staging.row_types import Kind
from beam_pipeline.staging.rows import Rows
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Column, InputInfo
from shardmill.storage import Range
from shardmill.targets import tags

Task = tuple[str, Any]
_POSITIONS_PER_INPUT = 1 << 56
_COLUMN_PREFIX = "column_"  # For a column whose name a record's own feature has.


class Example(NamedTuple):
    """One input as `--preview` shows it. The split is empty unless the input has its own."""

    source: str
    label: str
    split: str
    is_held_out: int


def input_names(paths: Sequence[str]) -> list[str]:
    """Returns the shortest ends of the paths that tell them apart, such as `2023+photos` and `2024+photos`."""
    for one, other in itertools.permutations(paths, 2):
        if f"{other}/".startswith(f"{one}/"):
            raise UsageError(f"--input={other} is part of --input={one}, and would be read twice. Give only one.")

    def end(path: str, length: int) -> str:
        return "+".join(path.split("/")[-length:])

    def name(path: str) -> str:
        lengths = range(1, path.count("/") + 2)
        return next(end(path, n) for n in lengths if sum(end(other, n) == end(path, n) for other in paths) == 1)

    return [name(path) for path in paths] if paths[1:] else [""]


class Source:
    """Labels, groups and columns of one name are merged. An input such as `train.zip` is a predefined split.

    Where there are several inputs, each record's name begins with the name of its input.
    """

    def __init__(self, readers: Sequence[Reader[Any]], parts: Sequence[Sequence[Part]]) -> None:
        """Takes the reader of each input, and its parts as the recipe has them."""
        first, names = readers[0], input_names([reader.files.path for reader in readers])
        _check_alike(readers)
        self.inputs, self.parts = dict(zip(names, readers, strict=True)), dict(zip(names, parts, strict=True))
        self.kind, self.root = "several" if names[0] else first.kind, ", ".join(reader.root for reader in readers)
        self.target, self.has_images, self.has_labels = first.target, first.has_images, first.has_labels
        self.has_groups = any(reader.has_groups for reader in readers)
        self.images_are_files = all(reader.images_are_files for reader in readers)
        self.is_sorted_by_label = all(reader.is_sorted_by_label for reader in readers)
        self.warnings = [
            _about(name, text) for name, one in self.inputs.items() for text in (*one.survey.warnings(), *one.warnings)
        ]
        self.assumptions = [_about(name, text) for name, one in self.inputs.items() for text in one.assumptions]
        self.containers: Mapping[str, str] = {  # If all the images lie in containers: the size and stamp of each.
            _prefix(name) + container: version
            for name, reader in self.inputs.items()
            for container, version in (reader.containers.items() if all(one.containers for one in readers) else ())
        }
        self._splits = _splits(self.inputs)
        self.splits = {split for own in self._splits.values() for split in own.values() if split}
        for reader in readers:
            reader.meet(parts)
        stored = {column.name for reader in readers for column in reader.survey.columns}
        self.fields = _merged(readers, stored)
        self.columns = self._named([column for column in self.fields if column.name in stored])
        self.date_orders: set[str | None] = set()  # Those of all the fields of times.
        for reader in readers:
            try:
                condition_checks.check(reader, self.fields)
                orders = reader.survey.date_orders(reader.options.date_order)
                self.date_orders.update(orders.values())
                reader.use_fields(FieldUse(self.columns, self.fields, orders, reader.options))
            except ShardmillError:
                if self.is_surveyed:
                    raise
                reader.field_use = None  # Later rows may settle the matter. If not, `settled` raises.

    def _named(self, columns: list[Column]) -> list[Column]:
        own = {"source", *(self.target.image_features if self.has_images else ())}
        own |= set(self.target.features if self.has_images or self.has_labels else ())
        names, named = {column.name for column in columns}, []
        for column in columns:
            feature = column.name
            while feature in own or (feature != column.name and feature in names):
                feature = _COLUMN_PREFIX + feature
            named.append(dataclasses.replace(column, feature=feature))
        return named

    @property
    def has_own_split(self) -> bool:
        """Whether the input names more than one split."""
        return len(self.splits) > 1

    @property
    def has_own_test(self) -> bool:
        """Whether one of several splits that the input names is `test`."""
        return self.has_own_split and "test" in self.splits

    @property
    def aliases(self) -> list[tuple[str, str]]:
        """Other ways to begin a record's name, each with the beginning that it has in the index.

        A name may date from before another input was added, and then lacks its input's name or has a shorter one.
        """
        found = []
        for name, reader in self.inputs.items():
            folders = reader.root.split("/")
            ends = ("+".join(folders[-count:]) for count in range(1, len(folders)))
            starts = dict.fromkeys([reader.root, *ends, reader.details().get("image_root", reader.root)])
            found += [(f"{start}/", _prefix(name)) for start in starts]
        return found + [("", f"{name}/") for name in self.inputs if name]

    @property
    def description(self) -> str:
        """How the input is read, as words that follow "Read INPUT as"."""
        if "" in self.inputs:
            return self._description("")
        splits = {
            name: f" ({own.get('')})" * bool(own.get("") and self.has_own_split) for name, own in self._splits.items()
        }
        return "one dataset: " + "; ".join(f"{name}{splits[name]} as {self._description(name)}" for name in self.inputs)

    def _description(self, name: str) -> str:
        splits = self._splits[name] if self.has_own_split else {}
        return describing.described(self.parts[name], self.inputs[name].kind, self.target.name, splits)

    @property
    def schema(self) -> dict[str, str]:
        """The name and type of each feature of its records."""
        return {
            **{name: kind for name, (kind, _) in self.target.image_features.items() if self.has_images},
            **(self.target.features if self.has_labels else {}),
            "source": "bytes",
            **{column.feature: column.stored_as for column in self.columns},
        }

    def recorded(self) -> InputInfo:
        """Returns its entry in the manifest."""
        own = {
            name: InputInfo(
                reader.kind,
                reader.root,
                self._description(name),
                msgspec.to_builtins(self.parts[name]),
                containers=dict(reader.containers),
                **reader.details(),
            )
            for name, reader in self.inputs.items()
        }
        return own.get("") or InputInfo(
            self.kind, self.root, self.description, containers=dict(self.containers), inputs=own
        )

    def examples(self) -> Iterator[Example]:
        """Yields some of the inputs, found without listing them all."""
        for name, reader in self.inputs.items():
            usable = self._as_its_own(name, reader.sample.filter(rows.are_empty(reader.sample, "problem", "left_out")))
            yield from map(Example._make, rows.tuples(usable, "source", "input_label", "input_split", "is_held_out"))

    def sampled_classes(self) -> collections.Counter[str]:
        """Returns how often each class or number occurs in a bounded sample."""
        return sum((reader.sampled_classes() for reader in self.inputs.values()), collections.Counter())

    def sampled_images(self) -> Iterator[bytes]:
        """Yields the files of a few images, if they can be had cheaply."""
        return (image for reader in self.inputs.values() for image in reader.sampled_images())

    def corrected_label(self, record: str, text: str) -> str:
        """Returns the label that a correction's text gives the record of this name. Raises Rejected."""
        starts = ((start, own) for start, own in [("", ""), *self.aliases] if record.startswith(start))
        names = ((own + record.removeprefix(start)).partition("/")[0] for start, own in starts)
        reader = self.inputs.get("") or next(filter(None, map(self.inputs.get, names)))
        return self.target.label([text], reader.roles[0].separator or tags.PUNCTUATION)

    def staged(self, staging: Staging) -> "Source":
        """Returns this source, with a DataFrame moved from this process's memory to staging."""
        moved = copy.copy(self)
        moved.inputs = {name: copy.copy(reader) for name, reader in self.inputs.items()}
        for reader in moved.inputs.values():
            reader.files = in_memory.staged(reader.files, staging)
        return moved

    @property
    def is_surveyed(self) -> bool:
        """Whether all the rows of its tables have been seen. Until then, it may lack some splits and fields."""
        return all(reader.is_surveyed for reader in self.inputs.values())

    @property
    def _tables(self) -> dict[str, TableReader]:
        return {name: one for name, one in self.inputs.items() if isinstance(one, TableReader) and not one.is_surveyed}

    def unsurveyed(self) -> Iterator[Task]:
        """Cuts the survey of large tables into tasks."""
        return ((name, piece) for name, reader in self._tables.items() for piece in reader.unsurveyed())

    def surveyed(self, task: Task) -> Task:
        """Returns the result of one such task."""
        return task[0], self._tables[task[0]].surveyed(task[1])

    def settled(self, results: list[Task]) -> "Source":
        """Returns the source that the results of all those tasks give."""
        before = copy.deepcopy(self)
        outdated = {_about(name, text) for name, one in before.inputs.items() for text in one.survey.warnings()}
        for name, reader in before._tables.items():
            reader.settle(result for own, result in results if own == name)
        found = Source(list(before.inputs.values()), list(self.parts.values()))
        found.warnings = list(
            dict.fromkeys([*(text for text in self.warnings if text not in outdated), *found.warnings])
        )
        return found

    @property
    def joins(self) -> int:
        """How many joins its listing may need."""
        return len(set().union(*(reader.joins for reader in self.inputs.values())))

    def tasks(self, staging: Staging) -> Iterator[Task]:
        """Cuts the listing into small picklable tasks, which run in parallel."""
        return ((name, task) for name, reader in self.inputs.items() for task in reader.tasks(staging))

    def origin(self, task: Task) -> str:
        """Returns the one of `containers` that alone decides a task's rows, or nothing."""
        own = self.inputs[task[0]].origin(task[1])
        return own and _prefix(task[0]) + own

    def scan(self, task: Task, staging: Staging) -> Iterator[Rows | Keyed]:
        """Yields a ListedRow for each input of the task, in tables of bounded size, and any rows for a join."""
        return self._results(task[0], self.inputs[task[0]].scan(task[1], staging), staging)

    def join(self, partition: Partition, staging: Staging) -> Iterator[Rows | Keyed]:
        """Yields what `scan` may, for one partition of a join."""
        for received in joins.received(staging, partition):
            yield from self._results(received.input, self.inputs[received.input].join(received), staging)

    def _results(self, name: str, results: Iterator[Rows | Keyed], staging: Staging) -> Iterator[Rows | Keyed]:
        with staging.appending() as append:
            for one in results:
                if isinstance(one, Keyed):
                    yield one._replace(input=name)
                elif len(one):
                    yield self._as_its_own(name, _with_staged_cells(one, append))

    def fields_of(self, table: Rows) -> Iterator[dict[str, Any]]:
        """Yields the fields of each row by their names, if the options asked for them to be passed on."""
        return (field_use.unpacked(packed, self.fields) for packed in table["fields"].to_pylist())

    def _as_its_own(self, name: str, table: Rows) -> Rows:
        splits, first = self._splits[name], list(self.inputs).index(name) * _POSITIONS_PER_INPUT
        return rows.put(
            table,
            source=pc.binary_join_element_wise(name, table["source"], "/") if name else table["source"],
            position=table["position"].to_numpy() + first * rows.isin(table, "kind", Kind.INPUT),
            input_split=[splits.get(subset, subset) for subset in table["input_split"].to_pylist()],
        )

    def read(self, table: Rows) -> Iterator[base.Image]:
        """Yields, for each row, a file's bytes, bare pixels, or the reason why there are none."""
        return (image for reader, own in self._by_input(table) for image in reader.read(own))

    def annotations(self, table: Rows) -> Iterator[Any]:
        """Yields, for each row, what an AnnotatedTarget's `fit` takes, or a Rejected."""
        return (annotation for reader, own in self._by_input(table) for annotation in reader.annotations(own))

    def _by_input(self, table: Rows) -> Iterator[tuple[Reader[Any], Rows]]:
        """Yields each run of rows of one input, under the names that the input gave them."""
        if "" in self.inputs:
            yield self.inputs[""], table
            return
        start = 0
        for name, together in itertools.groupby(table["source"].to_pylist(), lambda source: source.partition("/")[0]):
            own_names = [source.partition("/")[2] for source in together]
            yield self.inputs[name], rows.put(table.slice(start, len(own_names)), source=own_names)
            start += len(own_names)


def _with_staged_cells(listed: Rows, append: Callable[[bytes], Range]) -> Rows:
    """Stages each row's cells, which can be large, and returns the rows with their place and hash."""
    if rows.are_empty(listed, "cells").all():
        return listed
    cells = listed["cells"].to_pylist()
    sizes = np.array([len(row) for row in cells])
    name, start, _ = append(b"".join(cells))
    hashes = [rows.hash_bytes(row) if row else 0 for row in cells]
    place = {"cells_file": name, "cells_offset": start + sizes.cumsum() - sizes}
    return rows.put(listed, **place, cells=[b""] * len(cells), cells_size=sizes, cells_hash=hashes)


def _prefix(name: str) -> str:
    return name and f"{name}/"


def _about(name: str, text: str) -> str:
    return f"{name}: {text}" if name else text


def _check_alike(readers: Sequence[Reader[Any]]) -> None:
    first, *others = readers
    for other, what in itertools.product(others, ("images", "labels")):
        if getattr(first, f"has_{what}") != getattr(other, f"has_{what}"):
            raise UsageError(f"Only one of {first.root} and {other.root} has {what}. Build them apart.")
    for other in (other for other in others if other.target is not first.target):
        raise UsageError(
            f"{first.root} ({first.target.name}) and {other.root} ({other.target.name}) have different targets. Give "
            "--target, or build them apart."
        )


def _splits(readers: Mapping[str, Reader[Any]]) -> dict[str, dict[str, str]]:
    """Returns, for each input, the split of each of its subsets. The empty subset stands for items that name none."""
    subsets = {name: {subset: subset for subset in reader.subsets if subset} for name, reader in readers.items()}
    for name, own in subsets.items():
        if not own:
            own[""] = words.subset_in_path(name.replace("+", "/"))
        elif "" in readers[name].subsets and "train" not in own:  # Only what is held out has been named.
            own[""] = "train"
    shared = words.named_splits(subset for own in subsets.values() for subset in own.values())
    names = {name: words.named_splits(own.values()) for name, own in subsets.items()}
    makes_own_eval = any(reader.options.split for reader in readers.values())
    for splits in (shared, *names.values()):
        if makes_own_eval and "test" in splits:
            splits["test"] = "test"
    return {
        name: {key: (names[name] if len(names[name]) > 1 else shared).get(subset, "") for key, subset in own.items()}
        for name, own in subsets.items()
    }


def _merged(readers: Sequence[Reader[Any]], stored: set[str]) -> list[Column]:
    """Returns the fields of all the inputs. Borrowed ones take the types that the other inputs give them."""
    merged: dict[str, Column] = {}
    ordered = sorted(readers, key=lambda reader: reader.borrows_fields)
    for reader, column in ((one, column) for one in ordered for column in one.survey.known_fields):
        first = merged.setdefault(column.name, column)
        if {first.kind, column.kind} == {"int", "float"} and first.is_list == column.is_list:
            merged[column.name] = dataclasses.replace(first, kind="float", dtype="")
        elif (first.kind, first.is_list) == (column.kind, column.is_list) or reader.borrows_fields:
            continue
        elif column.name in stored:
            raise ShardmillError(
                f"Column {column.name!r} is {first.kind} in one input and {column.kind} in another. Give it one type."
            )
        else:
            merged[column.name] = dataclasses.replace(first, kind="text", is_list=False)
    return list(merged.values())
