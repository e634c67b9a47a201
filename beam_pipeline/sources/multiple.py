"""Several inputs as one. Each record's name begins with the name of its input."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow.compute as pc

from beam_pipeline.sources import base, words
from beam_pipeline.sources.spec import InputSpec
from beam_pipeline.sources.table import survey
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Column

Task = tuple[str, Any]
_POSITIONS_PER_INPUT = 1 << 56


def input_names(paths: list[str]) -> list[str]:
    """Returns the shortest ends of the paths that tell them apart, such as `2023+photos` and `2024+photos`."""
    for one, other in itertools.permutations(paths, 2):
        if f"{other}/".startswith(f"{one}/"):
            raise UsageError(f"--input={other} is part of --input={one}, and would be read twice. Give only one.")

    def end(path: str, length: int) -> str:
        return "+".join(path.split("/")[-length:])

    def name(path: str) -> str:
        lengths = range(1, path.count("/") + 2)
        return next(end(path, n) for n in lengths if sum(end(other, n) == end(path, n) for other in paths) == 1)

    return [name(path) for path in paths]


@dataclasses.dataclass
class MultiSource(base.Source[Task]):
    """Labels, groups and columns of one name are merged. An input such as `train.zip` is a predefined split."""

    kind = "several"
    inputs: dict[str, base.Source[Any]]

    def __post_init__(self) -> None:
        first, *others = sources = list(self.inputs.values())
        for other, what in itertools.product(others, ("images", "labels")):
            if getattr(first, f"has_{what}") != getattr(other, f"has_{what}"):
                raise UsageError(f"Only one of {first.root} and {other.root} has {what}. Build them apart.")
        self.target = first.target
        for other in others:
            if other.target is not first.target:
                raise UsageError(
                    f"{first.root} ({first.target.name}) and {other.root} ({other.target.name}) have different "
                    "targets. Give --target, or build them apart."
                )
        self.root = ", ".join(source.root for source in sources)
        self.has_images, self.has_labels = first.has_images, first.has_labels
        self.has_groups = any(source.has_groups for source in sources)
        self.is_sorted_by_label = all(source.is_sorted_by_label for source in sources)
        # An input that names no split of its own may be named as a subset, as `train.zip` is.
        self._subsets = {
            name: "" if source.splits else words.subset_in_path(name.replace("+", "/"))
            for name, source in self.inputs.items()
        }
        self.splits = words.named_splits(
            [*self._subsets.values(), *(subset for one in sources for subset in one.splits)]
        )
        self.warn(*(f"{name}: {one.problem}" for name, source in self.inputs.items() for one in source.warnings))
        if all(source.containers for source in sources):
            self.containers = {
                f"{name}/{container}": file_version
                for name, source in self.inputs.items()
                for container, file_version in source.containers.items()
            }
        self.columns = survey.named_columns(self, _merged([column for source in sources for column in source.columns]))
        for source in sources:
            source.columns = self.columns

    @property
    def aliases(self) -> list[tuple[str, str]]:
        """A name may date from before another input was added, and then lacks its input's name or has a shorter one."""
        named = [(start, f"{name}/{own}") for name, source in self.inputs.items() for start, own in source.aliases]
        return named + [("", f"{name}/") for name in self.inputs]

    @property
    def description(self) -> str:
        splits = {
            name: f" ({self.splits[subset]})" for name, subset in self._subsets.items() if subset and self.has_own_split
        }
        described = (f"{name}{splits.get(name, '')} as {source.description}" for name, source in self.inputs.items())
        return f"one dataset: {'; '.join(described)}"

    @property
    def assumptions(self) -> list[str]:
        return [f"{name}: {text}" for name, source in self.inputs.items() for text in source.assumptions]

    def _split(self, name: str, named: str) -> str:
        """Returns the split of a row of the input `name`, for which that input names the split `named`."""
        return named if self.inputs[name].has_own_split else self.splits.get(named or self._subsets[name], "")

    def examples(self) -> Iterator[base.Example]:
        for name, source in self.inputs.items():
            for own_name, label, split in source.examples():
                yield base.Example(f"{name}/{own_name}", label, self._split(name, split))

    def sampled_classes(self) -> collections.Counter[str]:
        return sum((source.sampled_classes() for source in self.inputs.values()), collections.Counter())

    def sampled_images(self) -> Iterator[bytes]:
        return (image for source in self.inputs.values() for image in source.sampled_images())

    def sampled_other_files(self) -> Iterator[str]:
        return (name for source in self.inputs.values() for name in source.sampled_other_files())

    def each_input(self) -> dict[str, base.Source[Any]]:
        return self.inputs

    def corrected_label(self, record: str, text: str) -> str:
        names = (
            own + record.removeprefix(start) for start, own in [("", ""), *self.aliases] if record.startswith(start)
        )
        source = next(filter(None, (self.inputs.get(name.partition("/")[0]) for name in names)))
        return source.corrected_label(record, text)

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.kind)

    def details(self) -> dict[str, Any]:
        return {"inputs": {name: source.recorded() for name, source in self.inputs.items()}}

    def staged(self, staging: Staging) -> "MultiSource":
        return MultiSource({name: source.staged(staging) for name, source in self.inputs.items()})

    def tasks(self, staging: Staging) -> Iterator[Task]:
        return ((name, task) for name, source in self.inputs.items() for task in source.tasks(staging))

    def origin(self, task: Task) -> str:
        own = self.inputs[task[0]].origin(task[1])
        return own and f"{task[0]}/{own}"

    def scan(self, task: Task, staging: Staging) -> Iterator[Rows]:
        name, source = task[0], self.inputs[task[0]]
        for table in source.scan(task[1], staging):
            yield rows.put(
                table,
                source=pc.binary_join_element_wise(name, table["source"], "/"),
                position=table["position"].to_numpy() + list(self.inputs).index(name) * _POSITIONS_PER_INPUT,
                input_split=[self._split(name, split) for split in table["input_split"].to_pylist()],
            )

    def read(self, table: Rows) -> Iterator[base.Image]:
        return (image for source, own in self._by_input(table) for image in source.read(own))

    def annotations(self, table: Rows) -> Iterator[Any]:
        return (annotation for source, own in self._by_input(table) for annotation in source.annotations(own))

    def _by_input(self, table: Rows) -> Iterator[tuple[base.Source[Any], Rows]]:
        """Yields each run of rows of one input, under the names that the input gave them."""
        start = 0
        for name, together in itertools.groupby(table["source"].to_pylist(), lambda source: source.partition("/")[0]):
            own_names = [source.partition("/")[2] for source in together]
            yield self.inputs[name], rows.put(table.slice(start, len(own_names)), source=own_names)
            start += len(own_names)


def _merged(columns: list[Column]) -> list[tuple[str, str, bool, str]]:
    merged: dict[str, Column] = {}
    for column in columns:
        first = merged.setdefault(column.name, column)
        if {first.kind, column.kind} == {"int", "float"} and first.is_list == column.is_list:
            merged[column.name] = dataclasses.replace(first, kind="float", dtype="")
        elif (first.kind, first.is_list) != (column.kind, column.is_list):
            raise ShardmillError(
                f"Column {column.name!r} is {first.kind} in one input and {column.kind} in another. Give it one type."
            )
    return [(column.name, column.kind, column.is_list, column.dtype) for column in merged.values()]
