"""Shuffles each split and cuts it into shards.

Records are ordered by a hash of their source, and a shard is a range of that order. So a new record lands
among the old ones, most shards can keep their boundaries, and an old shard is only ever read front to back.
"""

import collections
import dataclasses
import itertools
import math

import numpy as np

from beam_pipeline import exchange, rows
from beam_pipeline.job import Job
from beam_pipeline.options import SPLITS
from beam_pipeline.plan import labels
from beam_pipeline.plan.tally import RECORD_CONTENT, Tally
from beam_pipeline.rows import Rows
from shardmill import tfrecord
from shardmill.storage import Range

SHARD_BYTES = 100_000_000
# A small split still gets up to this many shards for parallel reading, as long as each is worth opening.
_PARALLEL_SHARDS, _WORTHWHILE_RECORDS, _WORTHWHILE_BYTES = 8, 2000, 16_000_000
_ORDER_SALT = 1 << 32  # Keeps the order independent of the split, which the same seed decides.
_THUMBNAILS, _CLASSES_SHOWN = 200, 100


@dataclasses.dataclass(frozen=True)
class Run:
    """Consecutive records of one split."""

    where: Range
    start: int
    stop: int


@dataclasses.dataclass(frozen=True)
class Sorted:
    bucket: int
    runs: dict[str, Run]
    in_earlier_shards: dict[str, dict[int, int]]  # By split: how many records fall in each earlier shard's range.
    absent: list[Range]  # Rejected and removed rows, which only the index holds.
    tally: Tally


@dataclasses.dataclass(frozen=True)
class ShardTask:
    split: str
    path: str
    runs: list[Run]
    labels: list[str]
    thumbnail_keys: list[int]

    @property
    def progress(self) -> tuple[str, int]:
        return "Writing", sum(run.stop - run.start for run in self.runs)


@dataclasses.dataclass(frozen=True)
class IndexTask:
    bucket: int
    where: Range


@dataclasses.dataclass(frozen=True)
class Draft:
    """What publishing needs to know besides the shards."""

    tally: Tally
    labels: list[str]
    splits: list[str]
    unchanged: bool

    @property
    def rows_hash(self) -> str:
        return f"{self.tally.rows_hash:x}"


def by_key(job: Job, table: Rows, buckets: int) -> list[exchange.Piece]:
    keys = rows.hashes(table["source"].to_pylist(), job.options.seed + _ORDER_SALT)
    return exchange.scatter(job, rows.put(table, key=keys), rows.hash_range(keys, buckets), buckets)


def sort(job: Job, bucket: exchange.Bucket) -> list[Sorted]:
    table = rows.ordered(job.staging.load(bucket.ranges), "key", *RECORD_CONTENT)
    tally = Tally.of(table)
    present = rows.having(table, "status", rows.PRESENT)
    splits = {name: table.filter(present & rows.having(table, "split", name)) for name in tally.classes}
    absent = table.filter(rows.having(table, "status", rows.REJECTED, rows.REMOVED))
    parts = job.staging.save([*splits.values(), absent])
    runs = {name: Run(part.where, 0, part.rows) for name, part in zip(splits, parts, strict=False)}
    earlier = {
        name: collections.Counter(np.searchsorted(_earlier_boundaries(job, name), split["key"], "right").tolist())
        for name, split in splits.items()
    }
    return [Sorted(bucket.key.number, runs, dict(earlier), [part.where for part in parts[len(splits) :]], tally)]


def _earlier_boundaries(job: Job, split: str) -> list[int]:
    earlier = job.previous.splits.get(split) if job.previous else None
    return [int(shard.first_key, 16) for shard in earlier.shards[1:]] if earlier else []


def cut(job: Job, buckets: list[Sorted]) -> list[ShardTask | IndexTask | Draft]:
    buckets = sorted(buckets, key=lambda bucket: bucket.bucket)
    tally = Tally.total(bucket.tally for bucket in buckets)
    names = labels.numbered(tally.per_label, job.previous.labels if job.previous else [])
    splits = [name for name in (*SPLITS, "all") if name in tally.classes or name in job.shares]
    draft = Draft(tally, names, splits, unchanged=False)
    if _is_unchanged(job, draft):
        return [dataclasses.replace(draft, unchanged=True)]

    shown = [label for label in names if label in tally.samples][:_CLASSES_SHOWN]
    thumbnail_keys = [key for label in shown for key in tally.samples[label][: _THUMBNAILS // len(shown)]]
    tasks: list[ShardTask | IndexTask | Draft] = [draft]
    for split in tally.classes:
        sizes = _shard_sizes(job, split, tally, buckets)
        runs = collections.deque(bucket.runs[split] for bucket in buckets if split in bucket.runs)
        for number, size in enumerate(sizes):
            name = f"part-{number:05}-of-{len(sizes):05}{tfrecord.SUFFIXES[job.options.compression]}"
            tasks.append(
                ShardTask(split, f"v{job.claim.version}/{split}/{name}", _take(runs, size), names, thumbnail_keys)
            )
    return tasks + [IndexTask(bucket.bucket, where) for bucket in buckets for where in bucket.absent]


def _is_unchanged(job: Job, draft: Draft) -> bool:
    previous = job.previous
    return (
        previous is not None
        and job.reuses_payloads
        and not job.options.resplit
        and (previous.rows_hash, previous.options) == (draft.rows_hash, job.options.recorded())
        and previous.columns == job.source.columns
    )


def _shard_sizes(job: Job, split: str, tally: Tally, buckets: list[Sorted]) -> list[int]:
    records, size = tally.classes[split].total(), tally.split_bytes[split]
    for_reading = min(_PARALLEL_SHARDS, max(records / _WORTHWHILE_RECORDS, size / _WORTHWHILE_BYTES))
    wanted = min(records, job.options.shards or math.ceil(max(size / SHARD_BYTES, for_reading)))

    kept = [0] * (len(_earlier_boundaries(job, split)) + 1)
    for bucket in buckets:
        for shard, count in bucket.in_earlier_shards.get(split, {}).items():
            kept[shard] += count
    slack = 1 if job.options.shards else 1.3
    mean = records / len(kept)
    if wanted / slack <= len(kept) <= wanted * slack and mean / 2 <= min(kept) and max(kept) <= mean * 1.5:
        return kept
    edges = [records * shard // wanted for shard in range(wanted + 1)]
    return [stop - start for start, stop in itertools.pairwise(edges)]


def _take(runs: collections.deque[Run], records: int) -> list[Run]:
    taken = []
    while records:
        run = runs.popleft()
        stop = min(run.stop, run.start + records)
        taken.append(Run(run.where, run.start, stop))
        records -= stop - run.start
        if stop < run.stop:
            runs.appendleft(Run(run.where, stop, run.stop))
    return taken
