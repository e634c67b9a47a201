"""Step 2, ingest: read, check and decode each new image once, and put its payload in staging."""

import dataclasses
from typing import Any

from beam_pipeline import exchange, rows
from beam_pipeline.job import Job
from beam_pipeline.rows import Rows
from beam_pipeline.sources.base import NotAnImage
from beam_pipeline.staging import Part
from shardmill import image_names, pictures
from shardmill.errors import Rejected, Unavailable

UNIT_ROWS = 8192
UNIT_BYTES = 64 << 20
_FEWEST_UNITS = 32  # So that a small input still keeps many cores busy.
_READ_COLUMNS = ("height", "width", "channels", "encoding", "digest", "payload_offset", "payload_size", "payload_hash")
_NOTHING_READ = (0, 0, 0, "", "", 0, 0, 0)


@dataclasses.dataclass(frozen=True)
class Unit:
    parts: list[Part]

    @property
    def unread(self) -> int:
        return sum(part.count(rows.UNREAD) for part in self.parts)

    @property
    def progress(self) -> tuple[str, int]:
        return "Reading", self.unread


@dataclasses.dataclass(frozen=True)
class Ingested:
    parts: list[Part]
    counters: dict[str, int]


def units(job: Job, parts: list[Part]) -> list[Unit]:
    unread = [part for part in parts if part.count(rows.UNREAD)]
    most_rows = min(UNIT_ROWS, sum(part.rows for part in unread) / _FEWEST_UNITS)
    packs = exchange.packed(unread, lambda part: max(part.rows / most_rows, part.unread_bytes / UNIT_BYTES))
    # The last unit is there even when empty, so that the next step runs and can say what is missing.
    return [*map(Unit, packs), Unit([part for part in parts if not part.count(rows.UNREAD)])]


def ingest(job: Job, unit: Unit) -> list[Ingested]:
    if not unit.unread:
        return [Ingested(unit.parts, {"images_rejected": sum(part.count(rows.REJECTED) for part in unit.parts)})]
    table = job.staging.load(part.where for part in unit.parts)
    unread, others = rows.partition(table, rows.having(table, "status", rows.UNREAD))
    parts = job.staging.save([rows.concat([_read(job, unread), others])], sample=job.options.split_by == "order")
    return [Ingested(parts, {"images_read": unit.unread, "images_rejected": parts[0].count(rows.REJECTED)})]


def _read(job: Job, table: Rows) -> Rows:
    found: list[tuple[Any, ...]] = []
    stamps = table["stamp"].to_pylist()
    offset = 0
    with job.staging.create() as (name, file):
        for place, image in enumerate(job.source.read(table)):
            try:
                if isinstance(image, Rejected):
                    raise image
                picture = pictures.prepare(image, job.options)
            except NotAnImage:
                found.append((rows.PASSED_OVER, image_names.extension(table["source"][place].as_py()), *_NOTHING_READ))
            except Rejected as reason:
                found.append((rows.REJECTED, str(reason), *_NOTHING_READ))
                if isinstance(reason, Unavailable):
                    stamps[place] = 0  # The file is not at fault, so the next build tries it again.
            else:
                size = file.write(picture.payload)
                found.append((rows.PRESENT, "", *picture[1:], offset, size, rows.hash_bytes(picture.payload)))
                offset += size
    columns = dict(zip(("status", "reason", *_READ_COLUMNS), zip(*found, strict=True), strict=True))
    return rows.put(table, payload_file=name, stamp=stamps, **columns)
