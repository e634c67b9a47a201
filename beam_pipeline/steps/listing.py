"""Phase 1, list: a row for each input, and which of them the last version already holds."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.dataset import stamps
from beam_pipeline.job import Job
from beam_pipeline.staging import batches, partitions, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.partitions import Partition, Scattered, ScatterTask
from beam_pipeline.staging.row_types import Age, InputRow, ListedRow, Status
from beam_pipeline.staging.rows import Mask, Rows
from shardmill.format import index

BATCH_ROWS = 2048
BATCH_BYTES = 8 << 20
# What reading an input finds out. An unchanged input takes it from the last version instead.
_OF_THE_PICTURE = ("digest", "original_width", "original_height", "likeness", "darkest", "brightest")
_FROM_READING = (
    *_OF_THE_PICTURE, "reason", "height", "width", "channels", "encoding", "deep_bits",
    "payload_size", "payload_hash", "earlier_shard", "earlier_place", "kept_instead",
)  # fmt: skip
_SAME_FILE = ("source", "size", "stamp")


@dataclasses.dataclass(frozen=True)
class ScanInput:
    """A share of the input, in the source's own terms."""

    task: Any


@dataclasses.dataclass(frozen=True)
class ScanIndex:
    """A file of the last version's index, or of the stamps that were noted since."""

    path: str
    is_of_stamps: bool = False


def scan_tasks(job: Job) -> Iterator[ScanInput | ScanIndex]:
    """Cuts the listing into tasks."""
    tasks = job.source.tasks(job.staging)
    yield from (ScanInput(task) for task in tasks if job.source.origin(task) not in job.unchanged_origins)
    if job.previous:
        yield from map(ScanIndex, job.previous.index)
        yield from (ScanIndex(path, is_of_stamps=True) for path in stamps.files(job.output))


def scan(job: Job, task: ScanInput | ScanIndex) -> list[RowBatch]:
    """Stages the rows of one task."""
    if isinstance(task, ScanIndex):
        stored = index.read(job.path(task.path))
        if task.is_of_stamps:
            return _saved(job, [rows.put(InputRow.cast(stored), age=Age.RESTAMP)])
        return _saved(job, [_earlier_rows(stored), _as_input(job, _listed_again(job, stored))])
    listed, origin = job.source.scan(task.task, job.staging), job.source.origin(task.task)
    return _saved(job, _in_small_batches(_as_input(job, rows.put(table, origin=origin)) for table in listed))


def _as_input(job: Job, listed: Rows) -> Rows:
    split, group = listed["split"] if job.split == "input" else "", listed["group"] if job.is_grouped else ""
    return job.corrections.applied(rows.put(InputRow.cast(listed), change="added", split=split, group=group))


def _listed_again(job: Job, stored: Rows) -> Rows:
    """The rows that listing the unchanged containers would give, taken from the index instead."""
    stored = stored.filter(~rows.isin(stored, "status", Status.REMOVED))
    stored = rows.select(stored, "origin", *job.unchanged_origins)
    status = np.where(rows.isin(stored, "status", Status.REJECTED), Status.REJECTED, Status.UNREAD)
    return rows.put(ListedRow.cast(stored), status=status, label=rows.coalesce(stored["input_label"], stored["label"]))


def _earlier_rows(stored: Rows) -> Rows:
    age = np.where(rows.isin(stored, "status", Status.REMOVED), Age.LONG_GONE, Age.LAST_VERSION)
    return rows.put(InputRow.cast(stored), age=age, earlier_shard=stored["shard"], earlier_place=stored["place"])


def _saved(job: Job, tables: Iterable[Rows]) -> list[RowBatch]:
    return batches.save(job.staging, tables, with_sample=job.options.split_by == "order")


def _in_small_batches(tables: Iterable[Rows]) -> Iterator[Rows]:
    """Cuts by count and by bytes, so that reading can be shared out evenly."""
    for table in filter(len, tables):
        share = np.maximum(table["size"].to_numpy() / BATCH_BYTES, 1 / BATCH_ROWS)
        yield from rows.slices(table, np.ceil(share.cumsum()))


def make_scatter_tasks(job: Job, listed: list[RowBatch]) -> list[ScatterTask]:
    """Prepares the join of this build's rows with the last version's."""
    return partitions.scatter_tasks(listed)


def by_source(job: Job, task: ScatterTask) -> list[Scattered]:
    """Sends rows of one name to one partition."""
    table = job.staging.load(InputRow, task.places)
    return partitions.scatter_by(job.staging, table, table["source"], task.partitions, job.options.seed)


def compare(job: Job, partition: Partition) -> list[RowBatch]:
    """Marks unchanged inputs as read, and keeps the earlier rows as history for the plan."""
    table = job.staging.load(InputRow, partition.places)
    listed, earlier = rows.partition(table, rows.isin(table, "age", Age.NOW))
    listed, earlier = _with_noted_stamps(listed, earlier)
    last = rows.select(earlier, "age", Age.LAST_VERSION)
    last = last.sort_by([("earlier_shard", "descending"), ("earlier_place", "ascending")])  # Records come first.
    listed = _following_their_keepers(job, listed, last)
    history = _history(earlier, listed)
    inputs = rows.select(listed, "status", Status.UNREAD)
    has_news = not rows.look_up(inputs, last, *_SAME_FILE, "label", "group", "values_hash")[0].all()
    has_news = has_news or Age.JUST_GONE in rows.counts(history["age"])

    dropped, listed = rows.partition(listed, rows.isin(listed, "status", Status.DROPPED))
    listed = _beside_last_version(job, listed, last)
    reused, unchanged = _reused(job, listed, last)
    unread = rows.isin(listed, "status", Status.UNREAD)
    # An earlier release stored no likenesses. They are worth reading for only if a version is made anyway.
    outdated = unchanged & rows.isin(reused, "status", Status.PRESENT) & rows.isin(reused, "original_width", 0)
    settled = [reused.filter(unchanged & ~outdated), history, listed.filter(~unread), _remembered(job, dropped, last)]
    found = [
        *_saved(job, [rows.concat(*settled), *_to_read(listed.filter(unread & ~unchanged))]),
        *(replace(one, only_if_news=False) for one in _saved(job, [reused.filter(outdated)])),
        *(replace(one, only_if_news=True) for one in _saved(job, _to_read(listed.filter(outdated)))),
    ]
    return [replace(batch, has_news=has_news) for batch in found]


def in_use(job: Job, listed: list[RowBatch]) -> list[RowBatch]:
    """Of the rows that `compare` staged in two forms, chooses one."""
    has_news = not job.repeats_last_build or any(batch.has_news for batch in listed)
    return [batch for batch in listed if batch.only_if_news in (None, has_news)]


def _to_read(table: Rows) -> Iterator[Rows]:
    return _in_small_batches([rows.ordered(table, "position", "container", "offset", "source")])


def _with_noted_stamps(listed: Rows, earlier: Rows) -> tuple[Rows, Rows]:
    """Marks the inputs that the index has under another stamp, and updates its rows where a note vouches for that."""
    notes, earlier = rows.partition(earlier, rows.isin(earlier, "age", Age.RESTAMP))
    is_in_index, _ = rows.look_up(listed, rows.select(earlier, "age", Age.LAST_VERSION), *_SAME_FILE)
    listed = rows.put(listed, is_restamped=(~is_in_index).astype(np.int64))
    if len(notes):
        is_noted, note = rows.look_up(
            earlier, notes.filter(rows.look_up(notes, listed, *_SAME_FILE)[0]), "source", "digest"
        )
        earlier = rows.put(
            earlier, **{name: np.where(is_noted, note[name], earlier[name]) for name in ("size", "stamp")}
        )
    return listed, earlier


def _following_their_keepers(job: Job, listed: Rows, last: Rows) -> Rows:
    """A dropped duplicate shares the correction of the picture that was kept, which is the only one a person sees."""
    if not (job.options.duplicates == "drop" and job.corrections.images):
        return listed
    keepers = rows.look_up(listed, last, "source", "size")[1]["kept_instead"]
    follows = pc.not_equal(keepers, "").to_numpy() & rows.isin(listed, "correction", 0)
    copies = job.corrections.applied(rows.put(listed, kept_instead=keepers).filter(follows), by="kept_instead")
    return rows.concat(listed.filter(~follows), copies)


def _beside_last_version(job: Job, listed: Rows, last: Rows) -> Rows:
    """Notes which names were records already."""
    _, by_name = rows.look_up(listed, last, "source")
    was_record = rows.isin(by_name, "status", Status.PRESENT)
    # Editing a JPEG's tags changes its digest. Without a likeness, only its name says that it is the same picture.
    is_jpeg = pc.match_substring_regex(listed["source"], r"\.jpe?g$", ignore_case=True).to_numpy()
    is_unknown = rows.isin(by_name, "likeness", b"") | (not job.options.near_duplicates)
    may_keep = job.previous is not None and job.has_same_input(job.previous) and not job.options.resplit
    split = pc.if_else(was_record & is_jpeg & is_unknown & may_keep, by_name["split"], "")
    return rows.put(
        listed, change=np.where(was_record, "changed", "added"), fallback_split=split, home=by_name["earlier_shard"]
    )


def _reused(job: Job, listed: Rows, last: Rows) -> tuple[Rows, Mask]:
    """Each row as the last version read it, and for which of them that still holds."""
    same_file, before = rows.look_up(listed, last, *_SAME_FILE)
    was_dropped = rows.isin(before, "status", Status.DROPPED)
    stays_a_copy = ~rows.isin(before, "kept_instead", "") & (job.options.duplicates == "drop")
    is_known = same_file & ~rows.isin(listed, "stamp", 0) & job.reuses_payloads & (stays_a_copy | ~was_dropped)
    status = pc.if_else(was_dropped, Status.PRESENT, before["status"])  # The plan drops it again, or reads it.
    reused = rows.put(listed, status=status, **{name: before[name] for name in _FROM_READING})
    return reused, is_known & rows.isin(listed, "status", Status.UNREAD)


def _remembered(job: Job, dropped: Rows, last: Rows) -> Rows:
    """The rows that corrections drop are never read. They keep what is known of their picture and its split."""
    _, before = rows.look_up(dropped, last, *(_SAME_FILE if job.source.has_images else ["digest"]))
    known = {name: before[name] for name in _OF_THE_PICTURE if job.source.has_images}
    split = dropped["split"] if job.options.resplit else rows.coalesce(dropped["split"], before["split"])
    change = np.where(rows.isin(before, "status", Status.PRESENT), "dropped", "")
    return rows.put(dropped, split=split, change=change, **known)


def _history(earlier: Rows, listed: Rows) -> Rows:
    """The earlier rows that know a picture, except those that live on in a dropped row."""
    dropped, others = rows.partition(listed, rows.isin(listed, "status", Status.DROPPED))
    lives_on = rows.look_up(earlier, dropped, *_SAME_FILE)[0] & ~rows.look_up(earlier, others, "source")[0]
    lives_on &= ~rows.isin(earlier, "stamp", 0)  # A plain table's row has no stamp, and its number may pass on.
    history = earlier.filter(
        ~lives_on & ~rows.isin(earlier, "digest", "") & ~rows.isin(earlier, "status", Status.REJECTED)
    )
    still_listed, _ = rows.look_up(history, listed, "source")
    age = np.where(still_listed, Age.LAST_VERSION, Age.JUST_GONE)
    was_record = rows.isin(history, "status", Status.PRESENT)
    return rows.put(history, status=Status.REMOVED, age=np.where(was_record, age, Age.LONG_GONE), kept_instead="")
