"""Writes one shard, or one file of the index, into staging."""

import collections
import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.staging import index_rows, rows
from beam_pipeline.staging.row_types import InputRow
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.plan.statistics import RECORD_CONTENT
from beam_pipeline.steps.plan.version_plan import IndexTask, ShardTask, VersionPlan
from beam_pipeline.steps.write.payloads import Payloads, staged
from shardmill import overlays, pages, storage
from shardmill.format import examples, index, tfrecord
from shardmill.format.manifest import Shard
from shardmill.images.pictures import Picture
from shardmill.targets import AnnotatedTarget

BATCH_BYTES, BATCH_BYTES_IN_BUCKET = 1 << 20, 16 << 20  # In a bucket, each batch costs a round of requests.
_RECORD_OVERHEAD = 256


@dataclasses.dataclass(frozen=True)
class WrittenIndex:
    """A file of the index, under its temporary name."""

    name: str  # Decides the order of the files.
    file: str


@dataclasses.dataclass(frozen=True)
class WrittenShard:
    """A shard, under its temporary name."""

    split: str
    shard: Shard
    file: str  # In staging, or the earlier version's shard if nothing in it changed.
    thumbnails: dict[tuple[int, str], str]  # Data URIs, with the keys of `ShardTask.thumbnails`.
    counters: dict[str, int]


Written = WrittenShard | WrittenIndex | VersionPlan


def write_tasks(plan: VersionPlan) -> list[ShardTask | IndexTask | VersionPlan]:
    """Returns the plan's tasks, and the rest of the plan, which passes through to publishing."""
    return [*plan.tasks, dataclasses.replace(plan, tasks=[])]


def write(job: Job, task: ShardTask | IndexTask) -> list[WrittenShard | WrittenIndex]:
    """Writes a shard with its file of the index, or a file of the index for rows that are no records."""
    if isinstance(task, IndexTask):
        absent = rows.put(job.staging.load(InputRow, [task.where]), conflicts=0, shard="", place=0)
        return [_write_index(job, f"~{task.partition:09}", absent)]
    table = InputRow.concat(job.staging.load(InputRow, [part.where])[part.start : part.stop] for part in task.records)
    stored = rows.put(table, shard=task.path, place=np.arange(len(table)))
    return [_write_shard(job, task, table), _write_index(job, task.path, stored)]


def _write_index(job: Job, name: str, table: Rows) -> WrittenIndex:
    with job.staging.create(durable=True) as (temporary, file):
        index.write(file, index_rows.to_index(table))
    return WrittenIndex(name, job.staging.path(temporary))


def _write_shard(job: Job, task: ShardTask, table: Rows) -> WrittenShard:
    fingerprint = _fingerprint(job, table, task.labels)
    if earlier := _equal_earlier_shard(job, fingerprint):
        path, size, sha256 = job.path(earlier.path), earlier.bytes, earlier.sha256
    else:
        with job.staging.create(durable=True) as (name, file):
            size, sha256 = tfrecord.write(file, _encoded(job, table, task.labels), job.options.compression)
        path = job.staging.path(name)
    shard = Shard(task.path, len(table), size, sha256, fingerprint, f"{table['order'][0].as_py():016x}", task.addition)
    places = pc.index_in(
        pa.array(sorted({order for order, _ in task.thumbnails}), pa.int64()), table["order"].combine_chunks()
    )
    shown = table.take(places.drop_null())
    return WrittenShard(task.split, shard, path, _thumbnails(job, shown, task), {"images_written": len(table)})


def _fingerprint(job: Job, table: Rows, class_names: list[str]) -> str:
    """Hashes the records' content and order. The file's bytes will not do: tfx-bsl orders features at random."""
    sha256 = hashlib.sha256(repr(job.source.schema).encode())
    ids, target = {name: str(number) for number, name in enumerate(class_names)}, job.source.target
    labels = table["label"].combine_chunks().dictionary_encode()
    texts = [",".join(ids.get(name, "0") for name in target.classes(label)) for label in labels.dictionary.to_pylist()]
    table = table.append_column("ids", pa.array(texts).take(labels.indices))
    sha256.update("\n".join(rows.joined(table, *RECORD_CONTENT, "ids").to_pylist()).encode())
    return sha256.hexdigest()


def _equal_earlier_shard(job: Job, fingerprint: str) -> Shard | None:
    if not (job.previous and job.reuses_payloads and job.previous.compression == job.options.compression):
        return None
    return next((shard for shard in job.previous.shards if shard.fingerprint == fingerprint), None)


def _batches(job: Job, table: Rows) -> Iterator[Rows]:
    sizes = table["payload_size"].to_numpy() + table["values_size"].to_numpy() + _RECORD_OVERHEAD
    most = BATCH_BYTES_IN_BUCKET if storage.is_remote(job.output) else BATCH_BYTES
    return rows.slices(table.combine_chunks(), sizes.cumsum() // most)


def _encoded(job: Job, table: Rows, class_names: list[str]) -> Iterator[list[bytes]]:
    source = job.source
    with contextlib.closing(Payloads(job)) as payloads:
        for batch in _batches(job, table):
            single = {"source": batch["source"].chunk(0)}
            images, annotations = payloads.fetch(batch) if source.has_images else ([], [])
            if source.has_labels:
                single |= source.target.encode(batch, annotations, class_names)
            for name, (_, column) in source.target.image_features.items() if source.has_images else ():
                single[name] = pa.array(images, pa.large_binary()) if column == "payload" else batch[column].chunk(0)
            yield examples.encode(single, source.columns, _values(job, batch) if source.columns else [])


def _values(job: Job, batch: Rows) -> list[list[Any]]:
    """Returns the cells of each row. Among several inputs, some may have none."""
    return [msgpack.unpackb(packed) if packed else [] for packed in staged(job, batch, "cells")]


def _thumbnails(job: Job, table: Rows, task: ShardTask) -> dict[tuple[int, str], str]:
    thumbnails, wanted = {}, collections.defaultdict(list)
    for (order, name), side in task.thumbnails.items():
        wanted[order].append((name, side))
    with contextlib.closing(Payloads(job)) as payloads:
        for batch in _batches(job, table):
            described = rows.tuples(batch, "order", "height", "width", "channels", "encoding")
            for payload, annotation, (order, *form) in zip(*payloads.fetch(batch), described, strict=True):
                for name, side in wanted[order]:
                    thumbnails[order, name] = _thumbnail(
                        job, Picture(payload, *form), annotation, name, side, task.labels
                    )
    return thumbnails


def _thumbnail(job: Job, picture: Picture, packed: bytes, name: str, side: int, class_names: list[str]) -> str:
    """Returns a data URI. With boxes or a mask, a sample of the class `name` is the part that shows that class."""
    if not (packed and isinstance(job.target, AnnotatedTarget)):
        return pages.thumbnail(picture.pixels(side), side)
    annotation = job.target.unpacked(packed)
    if not name:
        return overlays.thumbnail(picture.pixels(overlays.SIDE), annotation, class_names)
    part = overlays.around_class(annotation, name, class_names)
    pixels = picture.pixels(round(overlays.CROP_SIDE / (part[2] - part[0])))
    return overlays.thumbnail(pixels, annotation, class_names, part=part, side=overlays.CROP_SIDE)
