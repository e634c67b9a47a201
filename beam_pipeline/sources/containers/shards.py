"""Shards that can be read only from front to back. Each shard is a task, which copies its images to staging."""

import abc
import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from beam_pipeline.sources import base, words
from beam_pipeline.sources.evidence import Evidence, ambiguous_input
from beam_pipeline.sources.files import archives, tree
from beam_pipeline.sources.files.copies import Copies
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import InputRow, Status
from beam_pipeline.staging.rows import Rows
from shardmill.storage import Entry
from shardmill.text import abbreviate, counted

_RECORDS_LOOKED_AT = 4
_RECORDS_PER_SHARD = 1 << 40  # Spaces out the positions of the records of several shards.


class Record(NamedTuple):
    """One image of a shard. `data` is None if the file has a `container` already, or a `reason`."""

    file: File
    data: bytes | None
    label: str
    fields: Sequence[str] = ()  # What else the record holds, for a message about a missing label.


@dataclasses.dataclass
class ShardSource(base.Source[str]):
    """A format says how to get the `records` of one shard. `label_key` is the value of --label_column."""

    root: str
    tree: Tree
    label_key: str | None
    parts: dict[str, str]  # By shard.
    containers: dict[str, str] = dataclasses.field(default_factory=dict)
    has_labels: bool = True
    warnings: Sequence[str] = ()

    format_name = ""

    @abc.abstractmethod
    def records(self, shard: str) -> Iterator[Record]:
        """Yields the images of a shard, in order."""

    @classmethod
    def from_shards(cls, evidence: Evidence, shards: dict[str, Entry]) -> Self:
        """Returns these shards, each in the part that its name gives."""
        options = evidence.options
        file_versions = {name: tree.file_version(entry) for name, entry in shards.items()}
        parts = {name: words.part_in_path(name) for name in shards}
        return cls(evidence.path, evidence.tree, options.label_column, parts, file_versions, not options.is_unlabelled)

    def checked(self) -> Self:
        """Looks at the first records of each part, and leaves out the parts that have no labels."""
        shards = collections.defaultdict(list)
        for name, part in self.parts.items():
            shards[part].append(name)
        firsts = {part: self._first_records(names[0]) for part, names in shards.items()}
        kept = [part for part, records in firsts.items() if any(one.label for one in records) or not self.has_labels]
        if not kept:
            fields = sorted({field for records in firsts.values() for record in records for field in record.fields})
            boxes = " They hold boxes around objects." if any("bbox" in field for field in fields) else ""
            raise ambiguous_input(
                f"The records of {self.root} have no label under a usual name.{boxes} They hold: "
                f"{abbreviate(fields, 12)}.",
                [("--label_column=NAME", "takes the label from one of these"), ("--labels=none", "stores the images")],
            )
        if len(set(kept) - {""}) > 1 and "" in kept:
            kept.remove("")
        if left_out := [names[0] for part, names in shards.items() if part not in kept]:
            self.warnings = [
                *self.warnings,
                f"Shards with no labels or in no part are left out: {abbreviate(left_out)}.",
            ]
        self.parts = {name: part for name, part in self.parts.items() if part in kept}
        self.containers = {name: self.containers[name] for name in self.parts}
        self.splits = words.named_splits(self.parts.values())
        return self

    def _first_records(self, shard: str) -> list[Record]:
        return list(itertools.islice(self.records(shard), _RECORDS_LOOKED_AT))

    @property
    def description(self) -> str:
        parts = [part if part == split else f"{part} (as {split})" for part, split in self.splits.items()]
        shards = counted(len(self.containers), f"{self.format_name} shard")
        return (
            shards
            + (" without labels" if not self.has_labels else "")
            + (f", in the parts {abbreviate(parts)}" if self.has_own_split else "")
        )

    def examples(self) -> Iterator[base.Example]:
        for part, shard in {part: shard for shard, part in reversed(self.parts.items())}.items():
            for record in self._first_records(shard):
                yield base.Example(record.file.source, record.label * self.has_labels, self.splits.get(part, ""))

    def reading(self) -> dict[str, Any]:
        return {"splits": self.splits}

    def tasks(self, staging: Staging) -> Iterator[str]:
        return iter(self.containers)

    def origin(self, task: str) -> str:
        return task

    def scan(self, task: str, staging: Staging) -> Iterator[Rows]:
        start = list(self.containers).index(task) * _RECORDS_PER_SHARD
        with Copies(staging) as copies:
            staged = ((self._staged(task, record, copies), record.label) for record in self.records(task))
            for chunk in base.chunks(staged, base.CHUNK_ROWS):
                files, labels = zip(*chunk, strict=True)
                yield InputRow.new(
                    len(chunk),
                    **tree.columns(files),
                    position=range(start, start + len(chunk)),
                    status=[Status.REJECTED if file.reason else Status.UNREAD for file in files],
                    label=[base.label_name(label) for label in labels] if self.has_labels else "",
                    split=self.splits.get(self.parts[task], ""),
                )
                start += len(chunk)

    def _staged(self, shard: str, record: Record, copies: Copies) -> File:
        file = record.file._replace(stamp=rows.hash_bytes(self.containers[shard].encode()))
        if not file.reason and self.has_labels and not record.label:
            file = file._replace(reason="it has no label")
        return file if file.reason or record.data is None else copies.add(file, record.data)

    def read(self, table: Rows) -> Iterator[base.Image]:
        return archives.read_within(table)
