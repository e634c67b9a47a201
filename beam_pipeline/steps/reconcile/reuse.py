"""Joins today's rows with the last version's by name, so that an unchanged file is not read again."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.options import BuildOptions
from beam_pipeline.staging import batches, partitions, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.partitions import Partition, Scattered, ScatterTask
from beam_pipeline.staging.row_types import Age, InputRow, Status
from beam_pipeline.staging.rows import Mask, Rows
from shardmill.format import index, upgrade
from shardmill.targets import AnnotatedTarget

_SAME_FILE = ("source", "size", "stamp")
_CACHED = (*index.arrow_schema(index.ImageColumns).names, "same_as", "shard", "place")
_CACHED_ANNOTATION = ("label", "values_hash", "values_size", "annotation_counts", "repairs")


def make_scatter_tasks(job: Job, listed: list[RowBatch]) -> list[ScatterTask]:
    """Shares out the rows of the input and of the last index."""
    return partitions.scatter_tasks(listed)


def by_source(job: Job, task: ScatterTask) -> list[Scattered]:
    """Sends rows of one name to one partition."""
    table = job.staging.load(InputRow, task.places)
    return partitions.scatter_by(job.staging, table, table["source"], task.partitions, job.options.seed)


def compare(job: Job, partition: Partition) -> list[RowBatch]:
    """Returns batches of today's rows, of which only new and changed files are unread, and of the history."""
    table = job.staging.load(InputRow, partition.places)
    listed, previous = _apply_noted_stamps(*rows.partition(table, rows.isin(table, "age", Age.NOW)))
    last = previous.filter(~rows.isin(previous, "status", Status.REMOVED))
    last = last.sort_by([("shard", "descending"), ("place", "ascending")])  # Records come first.
    history = _history(previous, listed)
    has_news = _has_news(listed, last) or Age.JUST_GONE in rows.counts(history["age"])

    listed = _with_previous_record(job, listed, last)
    cached, is_cached = _from_index(job, listed, last)
    is_partly_read = is_cached & upgrade.is_partly_read(cached)
    unread, others = rows.partition(listed.filter(~is_cached), rows.isin(listed, "status", Status.UNREAD)[~is_cached])
    whole = cached.filter(is_cached & ~is_partly_read)
    unfitted, whole = rows.partition(whole, rows.isin(whole, "status", Status.UNFITTED))
    found = job.save([rows.concat(whole, history, others), *_in_order(unread), *_in_order(unfitted)])
    found += (
        dataclasses.replace(one, is_partly_read=True) for one in job.save(_in_order(cached.filter(is_partly_read)))
    )
    return [dataclasses.replace(batch, has_news=has_news) for batch in found]


def _in_order(table: Rows) -> Iterator[Rows]:
    return batches.for_reading(rows.ordered(table, "position", "container", "offset", "source"))


def _apply_noted_stamps(listed: Rows, previous: Rows) -> tuple[Rows, Rows]:
    """Marks the inputs that the index has under another stamp, and updates its rows where a note vouches for that."""
    notes, previous = rows.partition(previous, rows.isin(previous, "age", Age.RESTAMP))
    in_index, _ = rows.look_up(listed, previous.filter(~rows.isin(previous, "status", Status.REMOVED)), *_SAME_FILE)
    if len(notes):
        notes = notes.filter(rows.look_up(notes, listed, *_SAME_FILE)[0])
        is_noted, note = rows.look_up(previous, notes, "source", "digest")
        previous = rows.put(
            previous, **{name: np.where(is_noted, note[name], previous[name]) for name in _SAME_FILE[1:]}
        )
    return rows.put(listed, is_restamped=(~in_index).astype(np.int64)), previous


def _history(previous: Rows, listed: Rows) -> Rows:
    """Returns the index's rows that know a picture, each as REMOVED and with its age."""
    history = previous.filter(~rows.isin(previous, "digest", "") & ~rows.isin(previous, "status", Status.REJECTED))
    is_listed, _ = rows.look_up(history, listed, "source")
    was_record, was_dropped = (rows.isin(history, "status", status) for status in (Status.PRESENT, Status.DROPPED))
    ages = [Age.LAST_VERSION, Age.JUST_GONE, Age.DROPPED]
    age = np.select([was_record & is_listed, was_record, was_dropped], ages, Age.LONG_GONE)
    return rows.put(history, status=Status.REMOVED, age=age, reason="", kept_instead="", same_as="")


def _has_news(listed: Rows, last: Rows) -> bool:
    last = rows.put(last, label=rows.coalesce(last["input_label"], last["label"]))
    images = rows.select(listed, "status", Status.UNREAD)
    return not rows.look_up(images, last, *_SAME_FILE, "label", "group", "values_hash")[0].all()


def _with_previous_record(job: Job, listed: Rows, last: Rows) -> Rows:
    """Gives each row the shard that held a record of its name, if any did."""
    _, by_name = rows.look_up(listed, last, "source")
    # Editing a JPEG's tags changes its digest. Without a perceptual hash, only its name says that it is the same.
    is_jpeg = pc.match_substring_regex(listed["source"], r"\.jpe?g$", ignore_case=True).to_numpy()
    has_no_hash = rows.isin(by_name, "likeness", b"") | (not job.options.near_duplicates)
    may_keep = job.previous is not None and job.has_same_input(job.previous) and not job.options.resplit
    keeps_split = rows.isin(by_name, "status", Status.PRESENT) & is_jpeg & has_no_hash & may_keep
    return rows.put(listed, shard=by_name["shard"], fallback_split=pc.if_else(keeps_split, by_name["split"], ""))


def _from_index(job: Job, listed: Rows, last: Rows) -> tuple[Rows, Mask]:
    """Returns the rows filled in from the previous index, and a mask of the files that need no re-read."""
    is_same_file, before = rows.look_up(listed, last, *_SAME_FILE)
    was_rejected = rows.isin(before, "status", Status.REJECTED)
    cached = rows.put(
        listed,
        status=np.where(was_rejected, Status.REJECTED, Status.PRESENT),
        reason=pc.if_else(was_rejected, before["reason"], ""),
        **{name: before[name] for name in _CACHED},
    )
    # Which pictures are the same is known only within the sets that the last build made.
    searched = job.previous is not None and BuildOptions.recorded_in(job.previous)["near_duplicates"]
    if job.options.duplicates != "drop" or searched != job.options.near_duplicates:
        cached = rows.put(cached, same_as="")
    if isinstance(job.target, AnnotatedTarget):
        is_same_annotation = listed["annotation_stamp"].to_numpy() == before["annotation_stamp"].to_numpy()
        cached = _with_annotations(cached, before, is_same_annotation)
        is_same_file = is_same_file & (is_same_annotation | ~was_rejected)
    is_unread = rows.isin(listed, "status", Status.UNREAD)
    return cached, is_same_file & is_unread & ~rows.isin(listed, "stamp", 0) & job.reuses_payloads


def _with_annotations(cached: Rows, before: Rows, is_same: Mask) -> Rows:
    """Fills in the boxes and masks that a shard holds unchanged, and marks the others as unfitted."""
    is_stored = is_same & rows.isin(before, "status", Status.PRESENT)
    before = rows.put(before, label=rows.coalesce(before["input_label"], before["label"]))
    return rows.put(
        cached,
        status=pc.if_else(is_stored | rows.isin(cached, "status", Status.REJECTED), cached["status"], Status.UNFITTED),
        annotation=pc.if_else(is_stored, b"", cached["annotation"]),
        **{name: pc.if_else(is_stored, before[name], cached[name]) for name in _CACHED_ANNOTATION},
    )
