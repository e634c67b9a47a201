"""The last version as a cache: a file whose name, size and stamp are in its index is not decoded again."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.options import BuildOptions
from beam_pipeline.staging import batches, partitions, row_states, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.partitions import Partition, Scattered, ScatterTask
from beam_pipeline.staging.row_types import Age, InputRow, Kind, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps import ingest
from shardmill.format import file_stamps, index, upgrade

_SAME_FILE = ("source", "size", "stamp")
_IMAGE_COLUMNS = index.arrow_schema(index.ImageColumns).names


def make_scatter_tasks(job: Job, listed: list[RowBatch]) -> list[ScatterTask]:
    """Shares out the rows of the input and of the last index."""
    return partitions.scatter_tasks(listed)


def by_source(job: Job, task: ScatterTask) -> list[Scattered]:
    """Sends rows of one name to one partition."""
    table = job.staging.load(InputRow, task.places)
    return partitions.scatter_by(job.staging, table, table["source"], task.partitions, job.options.seed)


def look_up(job: Job, partition: Partition) -> list[RowBatch]:
    """Returns batches of today's rows, filled in from the cache, and of the earlier rows that know an image."""
    table = job.staging.load(InputRow, partition.places)
    earlier, table = rows.partition(table, rows.isin(table, "kind", Kind.EARLIER))
    noted, listed = rows.partition(table, rows.isin(table, "kind", Kind.NOTED_STAMP))
    cache = _with_full_stamps(earlier.filter(~rows.isin(earlier, "status", Status.REMOVED)), listed)
    cache = cache.sort_by([("shard", "descending"), ("place", "ascending")])  # Records come first.
    listed = rows.put(listed, is_restamped=(~rows.has_match(listed, cache, *_SAME_FILE)).astype(np.int64))
    cache, history = _with_noted_stamps(cache, _with_full_stamps(noted, listed), listed), _history(earlier, listed)
    has_changes = _has_changes(listed, cache) or Age.JUST_GONE in rows.counts(history["age"])
    table = _from_cache(job, _with_record_of_same_name(job, listed, cache), cache)
    format_version = job.previous.format_version if job.previous else upgrade.DATASET.version
    is_partly_read = upgrade.is_partly_read(table, format_version) | ingest.has_sketch(table) & job.lacks_sketches
    partly_read, table = rows.partition(table, is_partly_read)
    unread, table = rows.partition(table, row_states.needs_image(table) | row_states.needs_annotation(table))
    found = job.save([rows.concat(table, history), *_in_order(unread)])
    found += (dataclasses.replace(one, is_partly_read=True) for one in job.save(_in_order(partly_read)))
    return [dataclasses.replace(batch, has_changes=has_changes) for batch in found]


def _from_cache(job: Job, listed: Rows, cache: Rows) -> Rows:
    """Fills in the images that are unchanged, and the annotations that a shard holds unchanged."""
    is_same_file, cached = rows.look_up(listed, cache, *_SAME_FILE, *(["fields_hash"] if job.transform else []))
    is_hit = is_same_file & row_states.needs_image(listed) & ~rows.isin(listed, "stamp", 0) & job.reuses_payloads
    (hits, misses), cached = rows.partition(listed, is_hit), rows.partition(cached, is_hit)[0]
    # Which images are the same is known only within the clusters that the last build made.
    searched = job.previous is not None and BuildOptions.recorded_in(job.previous)["near_duplicates"]
    hits = rows.put(
        hits,
        **{name: cached[name] for name in _IMAGE_COLUMNS},
        earlier_shard=cached["shard"],
        earlier_place=cached["place"],
        earlier_same_as=cached["same_as"] if searched == job.options.near_duplicates else "",
    )
    is_stored = rows.isin(cached, "status", Status.PRESENT) & row_states.needs_annotation(hits)
    is_stored &= hits["annotation_stamp"].to_numpy() == cached["annotation_stamp"].to_numpy()
    (fitted, hits), cached = rows.partition(hits, is_stored), cached.filter(is_stored)
    fitted = rows.put(
        fitted,
        annotation_label=cached["input_label"],
        fitted_hash=pc.subtract(cached["values_hash"], cached["cells_hash"]),
        fitted_size=pc.subtract(cached["values_size"], cached["cells_size"]),
        annotation_counts=cached["annotation_counts"],
        repairs=cached["repairs"],
    )
    return rows.concat(fitted, hits, misses)


def _with_record_of_same_name(job: Job, listed: Rows, cache: Rows) -> Rows:
    """Gives each row the shard that held a record of its name, if any did."""
    _, by_name = rows.look_up(listed, cache, "source")
    # Editing a JPEG's tags changes its digest. Without a perceptual hash, only its name says that it is the same.
    is_jpeg = pc.match_substring_regex(listed["source"], r"\.jpe?g$", ignore_case=True).to_numpy()
    has_no_hash = rows.isin(by_name, "likeness", b"") | (not job.options.near_duplicates)
    may_keep = job.previous is not None and job.has_same_input(job.previous) and not job.options.resplit
    keeps_split = rows.isin(by_name, "status", Status.PRESENT) & is_jpeg & has_no_hash & may_keep
    was_selected = ~rows.isin(by_name, "status", "") & ~rows.isin(
        by_name, "reason", index.NOT_SELECTED, index.OVER_THE_LIMIT
    )
    split = pc.if_else(keeps_split, by_name["split"], "")
    return rows.put(
        listed, earlier_shard=by_name["shard"], earlier_split=split, was_selected=was_selected.astype(np.int64)
    )


def _with_full_stamps(stored: Rows, listed: Rows) -> Rows:
    """Gives the rows whose stamp is only a date the stamp of today's file, if it has that date."""
    before = stored["stamp"].to_numpy()
    if not ((before > 0).any() and (listed["stamp"].to_numpy() < 0).any()):
        return stored
    today = rows.look_up(stored, listed, "source")[1]["stamp"].to_numpy()
    return rows.put(stored, stamp=np.where(file_stamps.are_dates_of(before, today), today, before))


def _with_noted_stamps(cache: Rows, noted: Rows, listed: Rows) -> Rows:
    """Gives the cache the sizes and stamps under which a later build found the same images."""
    if not len(noted):
        return cache
    is_noted, note = rows.look_up(cache, noted.filter(rows.has_match(noted, listed, *_SAME_FILE)), "source", "digest")
    return rows.put(cache, **{name: np.where(is_noted, note[name], cache[name]) for name in _SAME_FILE[1:]})


def _history(earlier: Rows, listed: Rows) -> Rows:
    """Returns the index's rows that know an image, each with its age."""
    history = earlier.filter(~rows.isin(earlier, "digest", "") & ~rows.isin(earlier, "status", Status.REJECTED))
    is_listed = rows.has_match(history, rows.select(listed, "kind", Kind.INPUT), "source")
    was_record, was_dropped = (rows.isin(history, "status", status) for status in (Status.PRESENT, Status.DROPPED))
    ages = [Age.LAST_VERSION, Age.JUST_GONE, Age.DROPPED]
    age = np.select([was_record & is_listed, was_record, was_dropped], ages, Age.LONG_GONE)
    return rows.put(history, age=age, status=Status.REMOVED, kept_instead="", same_as="")


def _has_changes(listed: Rows, cache: Rows) -> bool:
    cache = cache.filter(~rows.isin(cache, "reason", index.NOT_SELECTED))
    images, cache = listed.filter(row_states.needs_image(listed)), rows.put(cache, cells_hash=cache["values_hash"])
    return not rows.has_match(images, cache, *_SAME_FILE, "input_label", "group", "cells_hash").all()


def _in_order(table: Rows) -> Iterator[Rows]:
    return batches.for_reading(rows.ordered(table, "position", "container", "offset", "source"))
