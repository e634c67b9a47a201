"""Counts and a few examples that describe many rows, and that add up across partitions."""

import collections
import dataclasses
import heapq
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Rows
from shardmill.format.index import Conflict

MAX_REJECTS_LISTED = 10_000
MAX_CONFLICTS_LISTED = 60
MAX_SHAPES = 100
SAMPLES_PER_CLASS = 8
RECORD_CONTENT = ("source", "label", "height", "width", "channels", "encoding", "payload_hash", "values_hash")
_ADDED_UP = "split_bytes encodings shapes changes conflicts passed_over deep_bits label_folders".split()


class Member(NamedTuple):
    """A row in a conflict. Sorting puts those of one picture or group side by side."""

    shared: str
    source: str
    label: str
    split: str


def _counter() -> collections.Counter[str]:
    return dataclasses.field(default_factory=collections.Counter)


@dataclasses.dataclass
class Tally:
    """What some rows hold. Its size does not grow with their number."""

    classes: dict[str, collections.Counter[str]] = dataclasses.field(default_factory=dict)
    split_bytes: collections.Counter[str] = _counter()
    encodings: collections.Counter[str] = _counter()
    shapes: collections.Counter[str] = _counter()
    changes: collections.Counter[str] = _counter()
    conflicts: collections.Counter[str] = _counter()
    passed_over: collections.Counter[str] = _counter()
    deep_bits: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    extremes: list[list[int]] = dataclasses.field(default_factory=list)  # Least and greatest height, width, channels.
    label_folders: set[str] = dataclasses.field(default_factory=set)
    rejected: int = 0
    rejects: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    members: dict[str, list[Member]] = dataclasses.field(default_factory=dict)
    samples: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # The `order` of a few records, by label.
    rows_hash: int = 0  # A sum, so that it does not depend on the partitions.

    @classmethod
    def of(cls, table: Rows) -> "Tally":
        """Counts PlannedRows that are sorted by `order`."""
        present, rejected, passed_over, folders = (
            table.filter(rows.having(table, "status", status))
            for status in (Status.PRESENT, Status.REJECTED, Status.PASSED_OVER, Status.LABEL_FOLDER)
        )
        tally = cls(
            passed_over=collections.Counter(rows.counts(passed_over["file_type"])),
            label_folders=set(folders["label"].to_pylist()),
            rejected=len(rejected),
            rejects=heapq.nsmallest(MAX_REJECTS_LISTED, rows.tuples(rejected, "source", "reason")),
        )
        counted = table.filter(rows.having(table, "status", Status.PRESENT, Status.REMOVED, Status.SUPERSEDED))
        tally.changes.update({change: count for change, count in rows.counts(counted["change"]).items() if change})
        indexed = table.filter(rows.having(table, "status", Status.PRESENT, Status.REJECTED))
        described = rows.joined(indexed, *RECORD_CONTENT, "digest", "group", "split", "status")
        tally.rows_hash = sum(rows.hashes(described.to_pylist()).tolist())
        for split in rows.counts(present["split"]):
            members = present.select(["label", "payload_size", "values_size"]).filter(pc.equal(present["split"], split))
            tally.classes[split] = collections.Counter(rows.counts(members["label"]))
            tally.split_bytes[split] = pc.sum(members["payload_size"]).as_py() + pc.sum(members["values_size"]).as_py()
        tally._count_conflicts(present)
        if len(present) and present["encoding"][0].as_py():
            tally._count_images(present)
        return tally

    def _count_conflicts(self, present: Rows) -> None:
        for name, conflict in Conflict.__members__.items():
            flagged = present.filter(present["conflicts"].to_numpy() & conflict > 0)
            if len(flagged):
                shared = "group" if conflict is Conflict.group_in_two_splits else "digest"
                members = map(Member._make, rows.tuples(flagged, shared, "source", "label", "split"))
                self.conflicts[name] = len(flagged)
                self.members[name] = heapq.nsmallest(MAX_CONFLICTS_LISTED, members)

    def _count_images(self, present: Rows) -> None:
        sides = ("height", "width", "channels")
        self.encodings.update(rows.counts(present["encoding"]))
        self.deep_bits.update({bits: count for bits, count in rows.counts(present["deep_bits"]).items() if bits})
        self.shapes.update(rows.counts(pc.replace_substring(rows.joined(present, *sides), "\0", "x")))
        self.extremes = [[extreme(present[side]).as_py() for side in sides] for extreme in (pc.min, pc.max)]
        for label, order in rows.tuples(present, "label", "order"):
            if len(samples := self.samples.setdefault(label, [])) < SAMPLES_PER_CLASS:
                samples.append(order)

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        """The tally of all the partitions."""
        total = cls()
        for tally in tallies:
            for name in _ADDED_UP:
                getattr(total, name).update(getattr(tally, name))
            for split, classes in tally.classes.items():
                total.classes.setdefault(split, collections.Counter()).update(classes)
            for name, members in tally.members.items():
                total.members[name] = sorted(total.members.get(name, []) + members)[:MAX_CONFLICTS_LISTED]
            for label, samples in tally.samples.items():
                total.samples[label] = sorted(total.samples.get(label, []) + samples)[:SAMPLES_PER_CLASS]
            if seen := total.extremes + tally.extremes:
                total.extremes = [np.min(seen, axis=0).tolist(), np.max(seen, axis=0).tolist()]
            total.rejected += tally.rejected
            total.rejects = sorted(total.rejects + tally.rejects)[:MAX_REJECTS_LISTED]
            total.rows_hash += tally.rows_hash
        return total

    def sets(self, conflict: str) -> list[list[Member]]:
        """The listed records that have this conflict, with those of one picture or group together."""
        members = self.members.get(conflict, [])
        return [list(together) for _, together in itertools.groupby(members, lambda member: member.shared)]

    @property
    def commonest_shapes(self) -> dict[str, int]:
        """The count of each shape, such as 32x32x3, from the commonest down."""
        return dict(sorted(self.shapes.items(), key=lambda shape: (-shape[1], shape[0]))[:MAX_SHAPES])

    @property
    def per_label(self) -> collections.Counter[str]:
        """The number of records of each label, over all splits."""
        return sum(self.classes.values(), collections.Counter())
