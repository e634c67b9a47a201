"""Step 4, write: each shard and its part of the index, under temporary names."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline import examples, index, rows
from beam_pipeline.job import Job
from beam_pipeline.payloads import Payloads
from beam_pipeline.plan.layout import Draft, IndexTask, ShardTask
from beam_pipeline.plan.tally import RECORD_CONTENT
from beam_pipeline.rows import Rows
from shardmill import pages, tfrecord
from shardmill.manifest import Shard
from shardmill.pictures import Picture

BATCH_BYTES = 1 << 20
_RECORD_OVERHEAD = 256

Thumbnail = tuple[int, str, str, str]  # Key, label, source and data URI.


@dataclasses.dataclass(frozen=True)
class WrittenIndex:
    name: str  # Decides the order of the parts.
    file: str


@dataclasses.dataclass(frozen=True)
class WrittenShard:
    split: str
    shard: Shard
    file: str  # In staging, or the earlier version's shard if nothing in it changed.
    thumbnails: list[Thumbnail]
    counters: dict[str, int]


Written = WrittenShard | WrittenIndex | Draft


def write(job: Job, task: ShardTask | IndexTask | Draft) -> list[Written]:
    if isinstance(task, Draft):
        return [task]
    if isinstance(task, IndexTask):
        absent = rows.put(job.staging.load([task.where]), shard="", place=0, conflicts=0)
        return [_write_index(job, f"~{task.bucket:09}", absent)]
    table = rows.concat(job.staging.load([run.where]).slice(run.start, run.stop - run.start) for run in task.runs)
    placed = rows.put(table, shard=task.path, place=np.arange(len(table)))
    return [_write_shard(job, task, table), _write_index(job, task.path, placed)]


def _write_index(job: Job, name: str, table: Rows) -> WrittenIndex:
    with job.staging.create(durable=True) as (staged, file):
        index.write(file, table)
    return WrittenIndex(name, job.staging.path(staged))


def _write_shard(job: Job, task: ShardTask, table: Rows) -> WrittenShard:
    ids = pc.index_in(table["label"], pa.array(task.labels, pa.string())).fill_null(0).cast(pa.int64())
    table = rows.put(table, number=ids)
    fingerprint = _fingerprint(job, table)
    if earlier := _earlier_twin(job, fingerprint):
        path, size, sha256 = job.path(earlier.path), earlier.bytes, earlier.sha256
    else:
        with job.staging.create(durable=True) as (name, file):
            size, sha256 = tfrecord.write(file, _encoded(job, table), job.options.compression)
        path = job.staging.path(name)
    shard = Shard(task.path, len(table), size, sha256, fingerprint, f"{table['key'][0].as_py():016x}")
    places = pc.index_in(pa.array(sorted(set(task.thumbnail_keys)), pa.int64()), table["key"].combine_chunks())
    shown = table.take(places.drop_null())
    return WrittenShard(task.split, shard, path, _thumbnails(job, shown), {"images_written": len(table)})


def _fingerprint(job: Job, table: Rows) -> str:
    """Of the records' content and order. tfx-bsl orders features at random, so the file's bytes will not do."""
    sha256 = hashlib.sha256(repr(examples.schema(job.source)).encode())
    sha256.update("\n".join(rows.joined(table, *RECORD_CONTENT, "number").to_pylist()).encode())
    return sha256.hexdigest()


def _earlier_twin(job: Job, fingerprint: str) -> Shard | None:
    if not (job.previous and job.reuses_payloads and job.previous.compression == job.options.compression):
        return None
    return next((shard for shard in job.previous.shards if shard.fingerprint == fingerprint), None)


def _batches(table: Rows) -> Iterator[Rows]:
    sizes = table["payload_size"].to_numpy() + table["values_size"].to_numpy() + _RECORD_OVERHEAD
    return rows.slices(table.combine_chunks(), sizes.cumsum() // BATCH_BYTES)


def _encoded(job: Job, table: Rows) -> Iterator[list[bytes]]:
    """`number` holds each label's id."""
    source = job.source
    with contextlib.closing(Payloads(job)) as payloads:
        for batch in _batches(table):
            single = {"source": batch["source"].chunk(0)}
            if source.has_labels:
                single["label"] = batch["number"].chunk(0)
            if source.has_images:
                single |= {name: batch[name].chunk(0) for name in ("height", "width", "channels", "encoding")}
                single["image"] = pa.array(payloads.of(batch), pa.large_binary())
            where = rows.tuples(batch, "values_file", "values_offset", "values_size") if source.columns else []
            yield examples.encode(single, source.columns, [msgpack.unpackb(row) for row in job.staging.read(where)])


def _thumbnails(job: Job, table: Rows) -> list[Thumbnail]:
    thumbnails = []
    with contextlib.closing(Payloads(job)) as payloads:
        for batch in _batches(table):
            described = rows.tuples(batch, "key", "label", "source", "height", "width", "channels", "encoding")
            for payload, (key, label, source, *form) in zip(payloads.of(batch), described, strict=True):
                thumbnails.append(
                    (key, label, source, pages.thumbnail(Picture(payload, *form).pixels(pages.THUMBNAIL_SIDE)))
                )
    return thumbnails
