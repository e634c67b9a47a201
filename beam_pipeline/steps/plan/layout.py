"""Which records of a split go into which shard. Only counts and places are involved, never rows.

A first build mixes all the records into the main shards, each of which is a range of the shuffled order. A later build
leaves each record in its shard, and puts the new ones into shards of their own, called incremental shards. So a
night costs what has changed. When those have grown too large, everything is mixed again.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from beam_pipeline.steps.plan.version_plan import RowSlice
from shardmill.format.manifest import Shard

SHARD_BYTES = 100_000_000
MOST_ADDED_SHARE = 0.2  # Of a split's records. Above it, all are mixed.
MOST_INCREMENTS = 10  # More are merged with each other.
# A small split still gets up to this many shards for parallel reading, as long as each is worth opening.
_PARALLEL_SHARDS, _WORTHWHILE_RECORDS, _WORTHWHILE_BYTES = 8, 2000, 16_000_000


@dataclasses.dataclass(frozen=True)
class StagedSplit:
    """One partition's records of one split, staged in each form that a layout may want. Each form is in order."""

    everything: RowSlice
    in_main_ranges: dict[int, int]  # How many fall in the range of each of the last version's main shards.
    by_previous_shard: dict[str, RowSlice] = dataclasses.field(default_factory=dict)  # New records have the key "".
    outside_main: RowSlice | None = None
    labels_in_main: frozenset[str] = frozenset()


class NewShard(NamedTuple):
    """The records of one shard, and its `addition`."""

    records: list[RowSlice]
    addition: int


def mixed(parts: list[StagedSplit], size: int, asked: int | None, earlier: list[Shard]) -> list[NewShard]:
    """Returns all the records of a split of `size` bytes, in main shards."""
    in_ranges = [0] * max(1, sum(not shard.addition for shard in earlier))
    for part in parts:
        for shard, count in part.in_main_ranges.items():
            in_ranges[shard] += count
    sizes = shard_sizes(sum(in_ranges), size, asked, in_ranges)
    return [NewShard(records, 0) for records in _cut((part.everything for part in parts), sizes)]


def extended(
    parts: list[StagedSplit], size: int, labels: Iterable[str], earlier: list[Shard], version: int
) -> list[NewShard] | None:
    """Returns the earlier shards and new incremental ones, or None if it is time to mix."""
    records = sum(len(part.everything) for part in parts)
    by_shard = collections.defaultdict(list)
    for part in parts:
        for home, found in part.by_previous_shard.items():
            by_shard[home].append(found)
    kept = [NewShard(by_shard[shard.path], shard.addition) for shard in earlier if shard.path in by_shard]
    main = [shard for shard in kept if not shard.addition]
    outside = [part.outside_main for part in parts if part.outside_main]

    is_too_much = sum(map(len, outside)) > MOST_ADDED_SHARE * records
    has_lone_class = bool(set(labels).difference(*(part.labels_in_main for part in parts)))
    has_shrunk = len(main) > 2 * _wanted(records, size, None)
    if is_too_much or has_lone_class or has_shrunk:
        return None
    new = by_shard[""]
    if new and len({shard.addition for shard in kept} - {0}) >= MOST_INCREMENTS:
        kept, new = main, outside
    count = sum(map(len, new))
    sizes = _even(count, min(count, math.ceil(count * size / records / SHARD_BYTES) or 1)) if count else []
    return kept + [NewShard(records, version) for records in _cut(new, sizes)]


def shard_sizes(records: int, size: int, asked: int | None, earlier: list[int]) -> list[int]:
    """Returns the records in each main shard of a split of `size` bytes.

    `earlier` is what the last version's boundaries would give. It stands while it is fairly even, so that shards with
    no change can be linked instead of written.
    """
    wanted, slack, mean = _wanted(records, size, asked), 1 if asked else 1.3, records / len(earlier)
    if wanted / slack <= len(earlier) <= wanted * slack and mean / 2 <= min(earlier) and max(earlier) <= mean * 1.5:
        return earlier
    return _even(records, wanted)


def _wanted(records: int, size: int, asked: int | None) -> int:
    for_reading = min(_PARALLEL_SHARDS, max(records / _WORTHWHILE_RECORDS, size / _WORTHWHILE_BYTES))
    return min(records, asked or math.ceil(max(size / SHARD_BYTES, for_reading)))


def _even(records: int, shards: int) -> list[int]:
    edges = [records * shard // shards for shard in range(shards + 1)]
    return [stop - start for start, stop in itertools.pairwise(edges)]


def _cut(slices: Iterable[RowSlice], sizes: list[int]) -> Iterator[list[RowSlice]]:
    waiting = collections.deque(slices)
    for records in sizes:
        taken = []
        while records:
            first = waiting.popleft()
            taken.append(RowSlice(first.where, first.start, min(first.stop, first.start + records)))
            records -= len(taken[-1])
            if len(taken[-1]) < len(first):
                waiting.appendleft(RowSlice(first.where, taken[-1].stop, first.stop))
        yield taken
