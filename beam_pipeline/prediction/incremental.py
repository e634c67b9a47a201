"""Brings an earlier result up to date. A row holds while the model and its file's size and stamp are the same.

Today's rows and the names in the earlier result are joined in partitions. Each row group of that result then keeps the
rows that hold.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline.prediction import parts, stored
from beam_pipeline.prediction.job import PREDICTIONS, PredictJob
from beam_pipeline.prediction.parts import Part
from beam_pipeline.sources import base
from beam_pipeline.staging import batches, joins, partitions, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.joins import Keyed, Listed, Received
from beam_pipeline.staging.partitions import Partition
from beam_pipeline.staging.row_types import InputRow
from beam_pipeline.staging.rows import Rows
from shardmill.errors import ShardmillError
from shardmill.storage import Range

JOINS = _BY_SOURCE, _BY_ROW_GROUP = 0, 1
_SAME_FILE = ["source", "size", "stamp"]
_ROW_GROUPS_PER_TASK = 16


@dataclasses.dataclass(frozen=True)
class SendTask:
    """Batches of today's rows, or else row groups of the earlier result."""

    batches: list[Range]
    row_groups: list[int]


def make_send_tasks(job: PredictJob, listed: list[RowBatch]) -> list[SendTask | RowBatch]:
    """Shares out both sides. Without an earlier result by the same settings, the batches pass on as they are."""
    filled = [batch for batch in listed if batch.rows]
    if not filled or stored.origin_of(job.path(PREDICTIONS)).settings != job.origin.settings:
        return [*listed]
    with _earlier(job) as file:
        groups = base.chunks(range(file.num_row_groups), _ROW_GROUPS_PER_TASK)
    return [
        *(SendTask(one.places, []) for one in partitions.scatter_tasks(filled)),
        *(SendTask([], one) for one in groups),
    ]


def send(job: PredictJob, task: SendTask) -> list[Listed]:
    """Gives the rows of one task their keys."""

    def tables() -> Iterator[tuple[str, Rows]]:
        if task.batches:
            yield "today", job.staging.load(InputRow, task.batches)
            return
        with _earlier(job) as file:
            for group in task.row_groups:
                table = file.read_row_group(group, [*_SAME_FILE, "error"], use_threads=False)
                table = table.append_column("group", [np.full(len(table), group)])
                table = table.append_column("row", [np.arange(len(table))])
                yield "earlier", table.filter(table["error"].is_null()).drop_columns("error")  # It is tried again.

    keyed = (Keyed(_BY_SOURCE, (role,), one, rows.hashes(one["source"].to_pylist())) for role, one in tables())
    return _staged(job, keyed)


def join(job: PredictJob, partition: Partition) -> list[Listed | Part]:
    """Returns batches of the images that the model has yet to see, or the earlier rows that still hold."""
    (received,) = joins.received(job.staging, partition)
    if received.join == _BY_ROW_GROUP:
        return [*_kept(job, received)]
    return [*_staged(job, _divided(job, received))]


def _staged(job: PredictJob, results: Iterable[Rows | Keyed]) -> list[Listed]:
    return joins.staged(job.staging, results, lambda tables: batches.save(job.staging, tables, with_sample=True))


def _divided(job: PredictJob, received: Received) -> Iterator[Rows | Keyed]:
    today = rows.ordered(InputRow.concat(table for _, table in received.of("today")), "position", "source")
    if not (len(today) and (tables := received.tables.get(("earlier",)))):
        yield from batches.for_reading(today)
        return
    is_matched, earlier = _matches(today, rows.ordered(pa.concat_tables(tables), "group", "row"))
    held, unseen = rows.partition(today, is_matched)
    yield from batches.for_reading(unseen)
    # The page needs the InputRow of each image that it shows.
    places = job.staging.save(held.slice(at, batches.BATCH_ROWS) for at in range(0, len(held), batches.BATCH_ROWS))
    if places:
        where = pa.table(list(zip(*places, strict=True)), Range._fields).take(
            np.arange(len(held)) // batches.BATCH_ROWS
        )
        where = where.append_column("group", earlier["group"]).append_column("row", earlier["row"])
        yield Keyed(_BY_ROW_GROUP, ("held",), where, rows.hashes(list(map(str, earlier["group"].to_pylist()))))


def _matches(today: Rows, earlier: pa.Table) -> tuple[rows.Mask, pa.Table]:
    """Returns which of today's rows have an earlier one that holds, and those earlier rows."""
    is_matched, found = rows.look_up(today, earlier, *_SAME_FILE)
    is_matched = is_matched & (rows.occurrences(rows.joined(today, *_SAME_FILE)) == 1)
    is_matched &= rows.are_empty(today, "problem") & ~rows.isin(today, "stamp", 0)
    return is_matched, found.filter(is_matched)


def _kept(job: PredictJob, received: Received) -> Iterator[Part]:
    held = rows.ordered(pa.concat_tables(table for _, table in received.of("held")), "group", "row")
    with _earlier(job) as file:
        for own in rows.slices(held, held["group"].to_numpy()):
            table = file.read_row_group(group := own["group"][0].as_py(), use_threads=False).take(own["row"])
            yield parts.stage(job, group, table, list(map(Range._make, rows.tuples(own, *Range._fields))))


@contextlib.contextmanager
def _earlier(job: PredictJob) -> Iterator[pq.ParquetFile]:
    try:
        with stored.opened(path := job.path(PREDICTIONS)) as file:
            yield file
    except (pa.ArrowInvalid, OSError) as error:
        raise ShardmillError(f"{path} cannot be read ({error}). If it is damaged, delete it and run again.") from None
