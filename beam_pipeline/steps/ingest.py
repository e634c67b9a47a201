"""Phase 2, ingest: read, check and decode each new image once, and put its payload in staging."""

import dataclasses
import logging
from typing import NamedTuple

from beam_pipeline.job import Job
from beam_pipeline.sources.base import NotAnImage
from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.row_types import InputRow, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps import listing
from shardmill.errors import Rejected, Unavailable
from shardmill.images import image_names, perceptual_hash, pictures
from shardmill.images.decoding import Pixels

TASK_ROWS = 8192
TASK_BYTES = 64 << 20
_FEWEST_TASKS = 32  # So that a small input still keeps many cores busy.
_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ReadTask:
    """The batches that one worker reads in one go."""

    batches: list[RowBatch]

    def count(self, status: str) -> int:
        """How many of the rows have this status."""
        return sum(batch.count(status) for batch in self.batches)

    @property
    def progress(self) -> tuple[str, int]:
        """For the progress bar."""
        return "Reading", self.count(Status.UNREAD)


@dataclasses.dataclass(frozen=True)
class ReadResult:
    """Batches in which no row is unread any more."""

    batches: list[RowBatch]
    counters: dict[str, int]


class _Finding(NamedTuple):
    """The columns that reading one input fills in."""

    status: str
    reason: str = ""
    file_type: str = ""
    height: int = 0
    width: int = 0
    channels: int = 0
    encoding: str = ""
    digest: str = ""
    deep_bits: int = 0
    original_width: int = 0
    original_height: int = 0
    payload_offset: int = 0
    payload_size: int = 0
    payload_hash: int = 0


def read_tasks(job: Job, listed: list[RowBatch]) -> list[ReadTask]:
    """Packs the batches that need reading into even tasks. One more task carries all the others along."""
    listed = listing.in_use(job, listed)
    unread = [batch for batch in listed if batch.count(Status.UNREAD)]
    _LOG.info("List: %d inputs of %s need reading.", ReadTask(unread).count(Status.UNREAD), job.source.root)
    most_rows = min(TASK_ROWS, sum(batch.rows for batch in unread) / _FEWEST_TASKS)
    packs = batches.packed(unread, lambda batch: max(batch.rows / most_rows, batch.unread_bytes / TASK_BYTES))
    return [*map(ReadTask, packs), ReadTask([batch for batch in listed if not batch.count(Status.UNREAD)])]


def read_images(job: Job, task: ReadTask) -> list[ReadResult]:
    """Reads the unread rows of one task."""
    done = task.batches
    if task.count(Status.UNREAD):
        table = job.staging.load(InputRow, (batch.where for batch in task.batches))
        unread, others = rows.partition(table, rows.isin(table, "status", Status.UNREAD))
        done = batches.save(job.staging, [rows.concat(read(job, unread), others)], job.options.split_by == "order")
    rejected = sum(batch.count(Status.REJECTED) for batch in done)
    return [ReadResult(done, {"images_read": task.count(Status.UNREAD), "images_rejected": rejected})]


def read(job: Job, table: Rows) -> Rows:
    """The rows with all that reading finds out. Their payloads go to staging."""
    findings = []
    thumbnails: list[Pixels | None] = [None] * len(table)
    stamps = table["stamp"].to_pylist()
    offset = 0
    with job.staging.create() as (name, file):
        for place, image in enumerate(job.source.read(table)):
            try:
                if isinstance(image, Rejected):
                    raise image
                picture = pictures.prepare(image, job.options)
            except NotAnImage:
                file_type = image_names.extension(table["source"][place].as_py())
                findings.append(_Finding(Status.PASSED_OVER, file_type=file_type))
            except Rejected as reason:
                findings.append(_Finding(Status.REJECTED, str(reason)))
                if isinstance(reason, Unavailable):
                    stamps[place] = 0  # The file is not at fault, so the next build tries it again.
            else:
                payload, *described, size, thumbnails[place] = picture
                stored = offset, len(payload), rows.hash_bytes(payload)
                findings.append(_Finding._make((Status.PRESENT, "", "", *described, *size, *stored)))
                offset += file.write(payload)
    columns = dict(zip(_Finding._fields, zip(*findings, strict=True), strict=True))
    return rows.put(
        table, payload_file=name, stamp=stamps, **columns, **perceptual_hash.appearance(thumbnails)._asdict()
    )
