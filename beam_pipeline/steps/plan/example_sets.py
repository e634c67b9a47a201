"""The few records that warnings name and the report shows. The choice does not depend on the partitions."""

import collections
import dataclasses
import heapq
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows

MOST_MEMBERS = 8


class Member(NamedTuple):
    """One record."""

    source: str
    label: str
    split: str
    width: int
    height: int
    order: int
    digest: str
    conflicts: int


@dataclasses.dataclass(frozen=True)
class ExampleSet:
    """Records that belong together, such as an image and its copies."""

    records: int
    members: list[Member]  # The first few.


ExampleSets = dict[str, ExampleSet]  # By what the records share.


def from_rows(table: Rows, keys: pa.ChunkedArray, most: int) -> ExampleSets:
    """Returns an example set for each of the lowest keys."""
    is_shown = pc.is_in(keys, pa.array(heapq.nsmallest(most, keys.unique().to_pylist()), pa.string()))
    columns = "source label split original_width original_height order digest conflicts".split()
    members = rows.tuples(table.filter(is_shown), *columns)
    found = collections.defaultdict(list)
    for key, member in zip(keys.filter(is_shown).to_pylist(), members, strict=True):
        found[key].append(Member(*member))
    return {key: ExampleSet(len(found[key]), _varied(found[key])) for key in sorted(found)}


def merged(first: ExampleSets, second: ExampleSets, most: int) -> ExampleSets:
    """Merges the example sets of two partitions."""
    found = {}
    for key in sorted(first.keys() | second.keys())[:most]:
        parts = [one[key] for one in (first, second) if key in one]
        found[key] = ExampleSet(sum(part.records for part in parts), _varied(m for part in parts for m in part.members))
    return found


def _varied(members: Iterable[Member]) -> list[Member]:
    """Takes from each split and label in turn, so that the few that are shown include both sides of a conflict."""
    seen: collections.Counter[tuple[str, str]] = collections.Counter()
    ranked = []
    for member in sorted(members):
        ranked.append((seen[member.split, member.label], member))
        seen[member.split, member.label] += 1
    return [member for _, member in sorted(ranked)[:MOST_MEMBERS]]
