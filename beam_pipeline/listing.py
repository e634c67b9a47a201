"""Step 1, list: a row for each input, and which of them the last version already holds."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from beam_pipeline import exchange, index, rows
from beam_pipeline.job import Job
from beam_pipeline.rows import Rows
from beam_pipeline.staging import Part

PART_ROWS = 2048
PART_BYTES = 8 << 20
_FROM_READING = (
    "status", "reason", "digest", "height", "width", "channels", "encoding",
    "payload_size", "payload_hash", "shard", "place",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class EarlierIndex:
    path: str


def tasks(job: Job, _: object) -> Iterator[Any]:
    yield from job.source.tasks(job.staging)
    if job.previous:
        yield from map(EarlierIndex, job.previous.index)


def scan(job: Job, task: Any) -> list[Part]:
    if isinstance(task, EarlierIndex):
        table = index.read(job.path(task.path))
        age = np.where(rows.having(table, "status", rows.REMOVED), rows.LONG_GONE, rows.LAST_VERSION)
        return job.staging.save([rows.put(table, age=age)])
    own_split = {} if job.split == "input" else {"split": ""}
    tables = (rows.put(table, change="added", **own_split) for table in job.source.scan(task, job.staging))
    return job.staging.save(_in_small_parts(tables))


def _in_small_parts(tables: Iterable[Rows]) -> Iterator[Rows]:
    """Cuts by count and by bytes, so that reading can be shared out evenly."""
    for table in filter(len, tables):
        share = np.maximum(table["size"].to_numpy() / PART_BYTES, 1 / PART_ROWS)
        yield from rows.slices(table, np.ceil(share.cumsum()))


def share_out(job: Job, parts: list[Part]) -> list[exchange.Load]:
    return exchange.loads(parts)


def by_source(job: Job, load: exchange.Load) -> list[exchange.Piece]:
    return exchange.scatter_by(job, job.staging.load(load.ranges), "source", load.buckets)


def compare(job: Job, bucket: exchange.Bucket) -> list[Part]:
    """Marks unchanged inputs as read, and keeps the earlier rows as history for the plan."""
    table = job.staging.load(bucket.ranges)
    listed, earlier = rows.partition(table, rows.having(table, "age", rows.NOW))
    last = rows.ordered(earlier.filter(rows.having(earlier, "age", rows.LAST_VERSION)), "status", "shard", "place")

    _, by_name = rows.look_up(listed, last, "source")
    listed = rows.put(listed, change=np.where(rows.having(by_name, "status", rows.PRESENT), "changed", "added"))
    same_file, before = rows.look_up(listed, last, "source", "size", "stamp")
    unread = rows.having(listed, "status", rows.UNREAD)
    unchanged = same_file & unread & ~rows.having(listed, "stamp", 0) & job.reuses_payloads
    reused = rows.put(listed, **{name: before[name] for name in _FROM_READING}).filter(unchanged)

    history = earlier.filter(~rows.having(earlier, "status", rows.REJECTED))
    still_listed, _ = rows.look_up(history, listed, "source")
    just_gone = rows.having(history, "age", rows.LAST_VERSION) & ~still_listed
    history = rows.put(history, status=rows.REMOVED, age=np.where(just_gone, rows.JUST_GONE, history["age"]))

    settled = rows.concat([reused, history, listed.filter(~unread)])
    to_read = rows.ordered(listed.filter(unread & ~unchanged), "number", "source")
    return job.staging.save([settled, *_in_small_parts([to_read])], sample=job.options.split_by == "order")
