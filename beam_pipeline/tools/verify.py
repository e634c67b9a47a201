"""`verify`: is every shard whole, and is every duplicate set and every group in one split?"""

import collections
import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.options import BuildOptions
from beam_pipeline.staging import rows
from shardmill.errors import ShardmillError
from shardmill.format import index, tfrecord
from shardmill.format.index import Conflict
from shardmill.format.manifest import Dataset, Manifest, Shard
from shardmill.text import abbreviate, printable

_ROWS_AT_ONCE = 2_000_000
_LEAKS_NAMED = 10


@dataclasses.dataclass
class Verification:
    """What `verify` found. A problem is damage, or a leak that nobody asked for. Any other leak is a warning."""

    folder: str
    shards: int
    records: int
    checked: str = ""  # What lies in one split, unless a warning or a problem says otherwise.
    problems: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    is_damaged: bool = False

    def as_text(self) -> str:
        """Returns the result as text for the terminal."""
        lines = [*(f"Warning: {text}" for text in self.warnings), *(f"FAILED: {text}" for text in self.problems)]
        if self.problems and not self.is_damaged:
            lines.append(f"{self.folder} leaks. Build it again with --reread, which drops the leaks from train.")
        elif self.problems:
            lines.append(f"{self.folder} is damaged. Copy it again, or build again with --reread.")
        else:
            lines.append(f"{self.folder} is whole: {self.records:,} records in {self.shards:,} shards.")
            lines.append("It has leaks, as the warnings say." if self.warnings else self.checked)
        return "\n".join(map(printable, lines))


class _Member(NamedTuple):
    """A record of a duplicate set or of a group."""

    source: str
    split: str
    conflicts: int
    digest: str


def verify(folder: str) -> Verification:
    """Reads every shard to its end, and the whole index."""
    dataset = Dataset.open(folder)
    manifest = dataset.manifest
    result = Verification(dataset.folder, len(manifest.shards), manifest.records)
    result.problems += [f"{shard.path}: {damage}" for shard in manifest.shards if (damage := _damage(dataset, shard))]
    result.is_damaged, result.checked = bool(result.problems), _what_is_checked(manifest)
    result.warnings += [leak.message for leak in manifest.leaks]
    try:
        _check_leaks(dataset, "set", "image" if manifest.has_images else "row", Conflict.picture_in_two_splits, result)
        _check_leaks(dataset, "group", "group", Conflict.group_in_two_splits, result)
    except ShardmillError as error:
        result.problems.append(str(error))
        result.is_damaged = True
    return result


def _what_is_checked(manifest: Manifest) -> str:
    copies = "duplicate set" if manifest.searched_for_near_duplicates else "image" if manifest.has_images else "row"
    groups = f", and none of the {sum(manifest.groups.values()):,} groups," if manifest.groups else ""
    unsearched = manifest.has_images and not manifest.searched_for_near_duplicates
    return f"No {copies}{groups} lies in two splits." + (
        " Its build did not look for near-duplicates." if unsearched else ""
    )


def _damage(dataset: Dataset, shard: Shard) -> str | None:
    if damage := dataset.damage(shard, checksum=True):
        return damage
    try:
        collections.deque(tfrecord.read(dataset.path(shard.path), shard.records), maxlen=0)
    except tfrecord.DamagedFile as error:
        return error.problem
    return None


def _slices(dataset: Dataset, shared: str) -> Iterator[pa.Table]:
    """Yields the present rows, a range of the column's hash at a time, so that memory stays bounded."""
    passes = math.ceil(dataset.manifest.records / _ROWS_AT_ONCE)
    for current in range(passes):
        kept, present = [], 0
        for table in index.records(dataset, [shared, *_Member._fields]):
            table = rows.put(table, set=rows.picture_keys(table)) if shared == "set" else table
            present += len(table)
            in_range = rows.hash_range(rows.hashes(table[shared].to_pylist()), passes) == current
            kept.append(table.filter(in_range & ~rows.isin(table, shared, "")))
        if present != dataset.manifest.records:
            raise ShardmillError(f"The index lists {present:,} records, not {dataset.manifest.records:,}.")
        yield pa.concat_tables(kept)


def _check_leaks(dataset: Dataset, shared: str, what: str, conflict: Conflict, result: Verification) -> None:
    leaks: dict[bool, list[str]] = {True: [], False: []}
    for table in _slices(dataset, shared):
        splits = table.group_by(shared).aggregate([("split", "count_distinct")])
        leaked = splits.filter(pc.greater(splits["split_count_distinct"], 1))[shared].combine_chunks()
        members = collections.defaultdict(list)
        for key, *member in rows.tuples(table.filter(pc.is_in(table[shared], leaked)), shared, *_Member._fields):
            members[key].append(_Member(*member))
        for together in members.values():
            is_reported = all(one.conflicts & conflict for one in together)
            result.is_damaged |= not is_reported
            one_per_split = {one.split: one.source for one in sorted(together, reverse=True)}
            names = abbreviate([f"{source} ({split})" for split, source in sorted(one_per_split.items())])
            leaks[is_reported and _is_tolerated(dataset.manifest, shared, together)].append(names)
    for is_tolerated, found in leaks.items():
        out, note = (result.warnings, ", as the build reported") if is_tolerated else (result.problems, "")
        out += [f"One {what} lies in two splits{note}: {names}" for names in sorted(found)[:_LEAKS_NAMED]]
        if len(found) > _LEAKS_NAMED:
            out.append(f"So do {len(found) - _LEAKS_NAMED:,} more.")


def _is_tolerated(manifest: Manifest, shared: str, members: list[_Member]) -> bool:
    """Whether the user asked for this leak, or it spares train, or its images only look alike."""
    learnt = {one.digest for one in members if one.split == "train"}
    if BuildOptions.recorded_in(manifest)["duplicates"] == "keep" or not learnt:
        return True
    if shared == "group":
        return False
    is_identical = any(one.digest in learnt for one in members if one.split != "train")
    # Up to format version 2, no build had compared the pixels of such images.
    return not manifest.has_images or (manifest.format_version > 2 and not is_identical)
