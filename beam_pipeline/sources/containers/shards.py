"""Shards that can be read only from front to back. Each shard is a task, which copies its images to staging."""

import abc
import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AS_TAGS, WITHOUT_LABELS, AmbiguousInput, Choice, flag
from beam_pipeline.sources.files import archives, tree
from beam_pipeline.sources.files.copies import Copies
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.spec import InputSpec
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import Kind, ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.storage import Entry
from shardmill.targets import TARGETS, Target
from shardmill.text import abbreviate, counted

_RECORDS_SAMPLED, _SHARDS_SAMPLED = 16, 4  # In each subset.
_RECORDS_PER_SHARD = 1 << 40  # Spaces out the positions of the records of several shards.


class Record(NamedTuple):
    """One image of a shard. `data` is None if the file has a `container` already, or a `problem`."""

    file: File
    data: bytes | None
    labels: Sequence[str] = ()
    fields: Sequence[str] = ()  # What else the record holds, for a message about a missing label.
    other_images: Sequence[str] = ()  # The fields that hold further images.
    class_id: str = ""  # The number that it gives beside the name of its class.
    annotation: bytes = b""  # A packed BoxAnnotation, or the file of a mask.
    group: str = ""


def held_out_sets(shards: Iterable[str]) -> tuple[list[str], list[str]]:
    """Returns the shards that are another held-out set than their namesakes, and warnings about such sets."""
    extra, side_by_side = words.extra_subsets(shards)
    warnings = [
        f"These shards are another held-out set than the one beside them, and are left out: {abbreviate(extra)}."
    ]
    merged = [f"These shards seem to be different held-out sets, and were read as one: {abbreviate(side_by_side)}."]
    return extra, (warnings if extra else []) + (merged if side_by_side else [])


@dataclasses.dataclass
class ShardSource(base.Source[str]):
    """A format says how to get the `records` of one shard. `label_key` is the value of --label_column."""

    root: str
    tree: Tree
    label_key: str | None
    subsets: dict[str, str]  # By shard.
    containers: dict[str, str] = dataclasses.field(default_factory=dict)
    has_labels: bool = True
    target: Target = TARGETS["class"]
    opened: Mapping[str, str] = dataclasses.field(default_factory=dict)
    class_names: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)  # By folder, and then by id.
    format_name = ""

    @abc.abstractmethod
    def records(self, shard: str) -> Iterator[Record]:
        """Yields the images of a shard, in order."""

    @property
    def _no_label(self) -> tuple[str, ...]:
        """The values that stand for a missing label. Among classes, -1 is one."""
        return ("",) if self.target.name == "number" else ("", "-1")

    @classmethod
    def from_shards(cls, sample: InputSample, shards: dict[str, Entry]) -> Self:
        """Returns these shards, each in the subset that its name gives."""
        options = sample.options
        file_versions = {name: tree.file_version(entry) for name, entry in shards.items()}
        subsets = {name: words.subset_in_path(name) for name in shards}
        has_labels = not options.is_unlabelled
        return cls(
            sample.path,
            sample.tree,
            options.label_column,
            subsets,
            file_versions,
            has_labels,
            target=sample.target,
            opened=sample.opened,
        )

    def checked(self) -> Self:
        """Samples the records of each subset, and leaves out the subsets that have no labels."""
        extra, warnings = held_out_sets(self.subsets)
        self.warn(*warnings)
        self.subsets = {name: subset for name, subset in self.subsets.items() if name not in extra}
        shards, firsts = self._shards_by_subset(), self._sample()
        kept = [
            subset for subset, records in firsts.items() if self._is_labelled(subset, records) or not self.has_labels
        ]
        self._check_records([record for records in firsts.values() for record in records], has_labels=bool(kept))
        if len(set(kept) - {""}) > 1 and "" in kept:
            kept.remove("")
        if left_out := [names[0] for subset, names in shards.items() if subset not in kept]:
            self.warn(f"Shards with no labels or in no predefined split are left out: {abbreviate(left_out)}.")
        self.subsets = {name: subset for name, subset in self.subsets.items() if subset in kept}
        self.containers = {name: self.containers[name] for name in self.subsets}
        self.splits = words.named_splits(self.subsets.values())
        return self

    def _is_labelled(self, subset: str, sample: list[Record]) -> bool:
        return any(record.labels or record.annotation for record in sample)

    def _check_records(self, records: list[Record], has_labels: bool) -> None:
        if not has_labels:
            fields = sorted({field for record in records for field in record.fields})
            boxes = " They hold boxes around objects." if any("bbox" in field for field in fields) else ""
            raise AmbiguousInput(
                f"The records of {self.root} have no label under a usual name.{boxes} They hold: "
                f"{abbreviate(fields, 12)}.",
                [*(Choice(flag("label_column", field)) for field in fields[:12]), WITHOUT_LABELS],
            )
        several = [record.labels for record in records if len(record.labels) > 1 and self.has_labels]
        if len(several) * 10 > len(records) and self.target.is_one_class:
            raise AmbiguousInput(
                f"The records of {self.root} have several labels, such as {abbreviate(several[0])}.",
                [AS_TAGS, WITHOUT_LABELS],
            )
        if others := sorted({field for record in records for field in record.other_images}):
            self.warn(f"Each record holds further images, which are not used: {abbreviate(others)}.")

    def _shards_by_subset(self) -> dict[str, list[str]]:
        shards = collections.defaultdict(list)
        for name, subset in self.subsets.items():
            shards[subset].append(name)
        return shards

    def _sample(self) -> dict[str, list[Record]]:
        """Returns the first records of a few shards of each subset."""
        return {
            subset: [
                record
                for name in base.sample_evenly(names, _SHARDS_SAMPLED)
                for record in itertools.islice(self.records(name), _RECORDS_SAMPLED)
            ]
            for subset, names in self._shards_by_subset().items()
        }

    @property
    def description(self) -> str:
        subsets = [subset if subset == split else f"{subset} (as {split})" for subset, split in self.splits.items()]
        shards = counted(len(self.containers), f"{self.format_name} shard")
        return (
            shards
            + (" without labels" if not self.has_labels else "")
            + (f", in the predefined splits {abbreviate(subsets)}" if self.has_own_split else "")
        )

    def examples(self) -> Iterator[base.Example]:
        for subset, records in self._sample().items():
            for record in records:
                yield base.Example(record.file.source, self._label(record), self.splits.get(subset, ""))

    def sampled_images(self) -> Iterator[bytes]:
        for record in itertools.islice(self.records(next(iter(self.subsets))), base.SAMPLED_IMAGES):
            file = record.file
            if not file.problem:
                yield record.data or storage.at(file.container).read(file.container, file.offset, file.size)

    def _label(self, record: Record) -> str:
        return self.labelled(list(map(base.label_name, record.labels)))[0]

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.kind, splits=dict(self.splits), class_names=self.class_names)

    @functools.cached_property
    def used_paths(self) -> frozenset[str]:
        return frozenset([*map(self.tree.path, self.containers), *(path for path in self.opened if self.opened[path])])

    def tasks(self, staging: Staging) -> Iterator[str]:
        return iter(self.containers)

    def origin(self, task: str) -> str:
        return task

    def scan(self, task: str, staging: Staging) -> Iterator[Rows]:
        start = list(self.containers).index(task) * _RECORDS_PER_SHARD
        with Copies(staging) as copies:
            for chunk in base.chunks((self._row(task, one, copies) for one in self.records(task)), base.CHUNK_ROWS):
                yield ListedRow.new(
                    len(chunk),
                    **{name: [row[name] for row in chunk] for name in chunk[0]},
                    position=range(start, start + len(chunk)),
                    kind=Kind.INPUT,
                    input_split=self.splits.get(self.subsets[task], ""),
                )
                start += len(chunk)

    def _row(self, shard: str, record: Record, copies: Copies) -> dict[str, Any]:
        """Copies a record's image to staging, and returns its own columns of a ListedRow."""
        file = record.file._replace(stamp=rows.hash_bytes(self.containers[shard].encode()))
        file = file._replace(problem=file.problem or self.labelled(record.labels)[1])
        file = file if file.problem or record.data is None else copies.add(file, record.data)
        return file._asdict() | {"input_label": self._label(record), "class_id": record.class_id, "group": record.group}

    def read(self, table: Rows) -> Iterator[base.Image]:
        return archives.read_within(table)
