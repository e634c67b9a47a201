"""`verify`: is every shard whole, and is every duplicate cluster and every group in one split?"""

import collections
import dataclasses
import math
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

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
    """What `verify` found. A problem is damage; a warning is a leak that the build has reported already."""

    folder: str
    shards: int
    records: int
    checked: str = ""  # What lies in one split, unless a warning or a problem says otherwise.
    problems: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def as_text(self) -> str:
        """Returns the result as text for the terminal."""
        lines = [*(f"Warning: {text}" for text in self.warnings), *(f"FAILED: {text}" for text in self.problems)]
        if self.problems:
            lines.append(f"{self.folder} is damaged. Copy it again, or build again with --reread.")
        else:
            lines.append(f"{self.folder} is whole: {self.records:,} records in {self.shards:,} shards.")
            lines.append("It has leaks, as the warnings say." if self.warnings else self.checked)
        return "\n".join(map(printable, lines))


def verify(folder: str) -> Verification:
    """Reads every shard to its end, and the whole index."""
    dataset = Dataset.open(folder)
    manifest = dataset.manifest
    result = Verification(dataset.folder, len(manifest.shards), manifest.records)
    result.problems += [f"{shard.path}: {damage}" for shard in manifest.shards if (damage := _damage(dataset, shard))]
    result.checked = _what_is_checked(manifest)
    result.warnings += [leak.message for leak in manifest.leaks]
    try:
        for shared, what, conflict in (
            ("set", "picture" if manifest.has_images else "row", Conflict.picture_in_two_splits),
            ("group", "group", Conflict.group_in_two_splits),
        ):
            _check_leaks(dataset, shared, what, conflict, result)
    except ShardmillError as error:
        result.problems.append(str(error))
    return result


def _what_is_checked(manifest: Manifest) -> str:
    copies = (
        "cluster of near-duplicates"
        if manifest.searched_for_near_duplicates
        else "picture"
        if manifest.has_images
        else "row"
    )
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
        for table in index.records(dataset, [shared, "source", "split", "conflicts", "digest"]):
            table = (rows.put(table, set=rows.picture_keys(table)) if shared == "set" else table).drop_columns("digest")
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
        members: dict[str, list[tuple[str, str, int]]] = {}
        for key, *member in rows.tuples(table.filter(pc.is_in(table[shared], leaked)), *table.column_names):
            members.setdefault(key, []).append(tuple(member))
        for together in members.values():
            reported = all(conflicts & conflict for _, _, conflicts in together)
            one_per_split = {split: source for source, split, _ in sorted(together, reverse=True)}
            leaks[reported].append(
                abbreviate([f"{source} ({split})" for split, source in sorted(one_per_split.items())])
            )
    for reported, found in leaks.items():
        out, note = (result.warnings, ", as the build reported") if reported else (result.problems, "")
        out += [f"One {what} lies in two splits{note}: {names}" for names in sorted(found)[:_LEAKS_NAMED]]
        if len(found) > _LEAKS_NAMED:
            out.append(f"So do {len(found) - _LEAKS_NAMED:,} more.")
