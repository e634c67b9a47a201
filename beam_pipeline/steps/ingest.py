"""Phase 2, ingest: read, check and decode each new image once, and put its payload in staging."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from beam_pipeline.job import Job
from beam_pipeline.sources.base import NotAnImage
from beam_pipeline.staging import batches, row_states, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.row_types import InputRow
from beam_pipeline.staging.rows import Mask, Rows
from beam_pipeline.steps import annotations
from shardmill import storage
from shardmill.errors import Rejected, Skip, Unavailable
from shardmill.images import perceptual_hash, pictures, sketches
from shardmill.images.decoding import Pixels
from shardmill.images.pictures import Picture
from shardmill.targets import AnnotatedTarget

TASK_ROWS = 8192
TASK_BYTES = 64 << 20
_FEWEST_TASKS = 32  # So that a small input still keeps many cores busy.
_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ReadTask:
    """The batches that one worker reads in one go."""

    batches: list[RowBatch]
    unread: int  # How many of their rows are to be read.

    @property
    def progress(self) -> tuple[str, int]:
        """For the progress bar."""
        return "Reading", self.unread


@dataclasses.dataclass(frozen=True)
class ReadResult:
    """Batches in which no row is unread any more."""

    batches: list[RowBatch]
    counters: dict[str, int]


def read_tasks(job: Job, listed: list[RowBatch]) -> list[ReadTask]:
    """Packs the batches that need reading into even tasks. One more task carries all the others along."""
    has_changes = not job.repeats_last_build or any(batch.has_changes for batch in listed)

    def count(batch: RowBatch) -> int:
        return batch.rows if batch.is_partly_read and has_changes else batch.unread

    unread = list(filter(count, listed))
    _LOG.info("List: %d inputs of %s need reading.", sum(map(count, unread)), job.source.root)
    most_rows = min(TASK_ROWS, sum(batch.rows for batch in unread) / _FEWEST_TASKS)
    packs = batches.packed(unread, lambda batch: max(batch.rows / most_rows, batch.size / TASK_BYTES))
    others = ReadTask([batch for batch in listed if not count(batch)], 0)
    return [*(ReadTask(pack, sum(map(count, pack))) for pack in packs), others]


def read_images(job: Job, task: ReadTask) -> list[ReadResult]:
    """Reads the unread rows of one task."""
    done = task.batches
    if task.unread:
        table = job.staging.load(InputRow, (batch.where for batch in done))
        is_partly_read = np.repeat([batch.is_partly_read for batch in done], [batch.rows for batch in done])
        unread, others = rows.partition(
            table, row_states.needs_image(table) | is_partly_read & rows.are_empty(table, "left_out")
        )
        if storage.is_remote(job.output) and job.source.images_are_files and not job.source.containers:
            # Staged in the order of the shards, many payloads can be fetched in one request.
            unread = unread.take(np.argsort(rows.shuffled_order(unread, job.options.seed)))
        done = job.save([annotations.fit(job, rows.concat(read(job, unread), others) if len(unread) else others)])
    rejected = sum(batch.rejected for batch in done)
    return [ReadResult(done, {"images_read": task.unread, "images_rejected": rejected})]


def read(job: Job, table: Rows) -> Rows:
    """Decodes the images of these rows, stages their payloads, and returns the rows with their DecodedImage columns."""
    found: list[dict[str, Any]] = []
    thumbnails: list[Pixels | None] = [None] * len(table)
    to_sketch: dict[int, Pixels] = {}
    offset, prepare = 0, _preparer(job, table)
    with job.staging.create() as (name, file):
        for place, image in enumerate(job.source.read(table)):
            try:
                if isinstance(image, Rejected):
                    raise image
                picture = prepare(place, image)
            except Skip as reason:
                found.append({"skipped_for": str(reason), "digest": ""})
            except NotAnImage:
                found.append({"is_no_image": 1})
            except Rejected as reason:
                is_unavailable = int(isinstance(reason, Unavailable))
                found.append({"image_problem": str(reason), "digest": "", "is_unavailable": is_unavailable})
            else:
                found.append(image_columns(picture, offset))
                thumbnails[place] = picture.thumbnail
                offset += file.write(picture.payload)
                if job.finds_near_duplicates and min(picture.geometry.original_size) >= sketches.LEAST_SIDE:
                    to_sketch[place] = sketches.shrunk_grey(picture)
        # In the order of the partitions of images, each of which can then fetch its own in one request.
        order = rows.hashes([found[place]["digest"] for place in to_sketch], job.options.seed)
        for _, place in sorted(zip(order.tolist(), to_sketch, strict=True)):
            found[place]["sketch_offset"] = offset
            offset += file.write(sketches.sketch(to_sketch[place]).tobytes())
    return rows.put(rows.update(table, found), payload_file=name, **perceptual_hash.appearance(thumbnails)._asdict())


def has_sketch(table: Rows) -> Mask:
    """Returns which decoded images are large enough for the search for altered copies."""
    return np.minimum(table["original_width"].to_numpy(), table["original_height"].to_numpy()) >= sketches.LEAST_SIDE


def _preparer(job: Job, table: Rows) -> Callable[[int, bytes | Pixels], Picture]:
    """Returns a function from a row's number and its image to what its record is to hold."""
    if not (transform := job.transform):
        return lambda _, image: pictures.prepare(image, job.options)
    names, fields = table["source"].to_pylist(), list(job.source.fields_of(table))
    keeps_size = isinstance(job.target, AnnotatedTarget)
    return lambda row, image: transform.prepare(image, job.options, names[row], fields[row], keeps_size)


def image_columns(picture: Picture, payload_offset: int = 0) -> dict[str, Any]:
    """Returns what a row gains once its image has been read."""
    width, height = picture.geometry.original_size
    return {
        "digest": picture.digest,
        "original_width": width,
        "original_height": height,
        "orientation": picture.geometry.orientation,
        "deep_bits": picture.deep_bits,
        "height": picture.height,
        "width": picture.width,
        "channels": picture.channels,
        "encoding": picture.encoding,
        "payload_size": len(picture.payload),
        "payload_hash": rows.hash_bytes(picture.payload),
        "payload_offset": payload_offset,
    }
