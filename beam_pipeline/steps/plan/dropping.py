"""`--duplicates=drop`: of the pictures that are the same beyond doubt and have one label, one stays.

This is the only step of the plan that opens images, and it opens only those of sets that have changed.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.options import BuildOptions
from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Mask, Rows
from beam_pipeline.steps import ingest
from shardmill.errors import Rejected
from shardmill.images import perceptual_hash, pictures, pixel_comparison
from shardmill.images.pictures import Picture

_OPENED_AT_ONCE = 4096
_CANDIDATES = 3  # A picture is compared with so many of those that stay, the closest by likeness.
_WAS_A_RECORD = ("unchanged", "changed", "renamed")


def drop_copies(job: Job, present: Rows) -> Rows:
    """Takes PlannedRows with all the copies of each picture, and marks those that go."""
    has_company = (rows.occurrences(rows.picture_keys(present)) > 1) | ~rows.isin(present, "kept_instead", "")
    table, alone = rows.partition(present, has_company)
    table = best_first(table)
    is_open = _in_changed_sets(job, table)
    kept_instead = np.where(is_open, "", table["kept_instead"].to_numpy())
    table = rows.put(table, kept_instead=kept_instead)

    # Of identical pictures only the first is opened.
    is_first = rows.first_occurrences(rows.joined(table, "digest", "label"))
    for copy, kept in _same_as_earlier(job, table, np.flatnonzero(is_open & is_first)):
        kept_instead[copy] = table["source"][kept].as_py()
    _, first_occurrences = rows.look_up(table, rows.put(table, kept_instead=kept_instead), "digest", "label")
    kept = pc.if_else(
        is_first,
        first_occurrences["kept_instead"],
        rows.coalesce(first_occurrences["kept_instead"], first_occurrences["source"]),
    )
    table = rows.put(table, kept_instead=kept, reason="")
    staying, copies = rows.partition(table, rows.isin(table, "kept_instead", ""))
    copies = rows.put(
        copies,
        status=Status.DROPPED,
        reason=pc.binary_join_element_wise("it is a duplicate of", copies["kept_instead"], " "),
        change=np.where(rows.isin(copies, "change", *_WAS_A_RECORD), "dropped", ""),
    )
    return rows.concat(alone, _with_payloads(job, staying), copies)


def best_first(table: Rows) -> Rows:
    """The rows of each set together, and in the order in which they deserve to stay."""
    # A new copy has no split yet, and will get that of its set.
    keyed = rows.put(table, cluster=rows.picture_keys(table))
    _, placed = rows.look_up(keyed, rows.ordered(keyed.filter(~rows.isin(table, "split", "")), "split"), "cluster")
    keys = (
        table["source"].to_numpy(),
        -table["size"].to_numpy(),
        ~rows.isin(table, "change", *_WAS_A_RECORD),
        -table["original_width"].to_numpy() * table["original_height"].to_numpy(),
        -_how_held_out(rows.put(table, split=rows.coalesce(table["split"], placed["split"]))),
        rows.joined(table, "set", "label").to_numpy(),
    )
    return table.take(np.lexsort(keys))  # The last key counts most.


def _how_held_out(table: Rows) -> rows.Ints:
    return 2 * rows.isin(table, "split", "test") + rows.isin(table, "split", "eval").astype(np.int64)


def _in_changed_sets(job: Job, table: Rows) -> Mask:
    """In any other set, what the last build decided still holds."""
    before = BuildOptions.recorded_in(job.previous) if job.previous else {}
    if before.get("duplicates") != "drop" or before["near_duplicates"] != job.options.near_duplicates:
        return np.ones(len(table), bool)
    is_unchanged = rows.isin(table, "change", "unchanged")
    as_kept = rows.put(table, source=table["kept_instead"])
    has_its_keeper, keeper = rows.look_up(as_kept, table.filter(is_unchanged), "source", "label", "set")
    is_settled = is_unchanged | (has_its_keeper & (_how_held_out(table) <= _how_held_out(keeper)))
    keys = rows.picture_keys(table)
    return pc.is_in(keys, keys.filter(~is_settled).combine_chunks()).to_numpy()


def _same_as_earlier(job: Job, table: Rows, places: rows.Ints) -> Iterator[tuple[int, int]]:
    """Among these rows, each one that is the same as an earlier one that stays, with that one."""
    names = list(rows.tuples(table, "set", "label"))
    sets = (list(members) for (name, _), members in itertools.groupby(places.tolist(), names.__getitem__) if name)
    for pack in batches.packed((one for one in sets if len(one) > 1), lambda one: len(one) / _OPENED_AT_ONCE):
        opened = _opened(job, table, [place for members in pack for place in members])
        for members in pack:
            readable = [place for place in members if place in opened]
            words = perceptual_hash.words(b"".join(table["likeness"][place].as_py() for place in readable))
            staying: list[int] = []
            for number, place in enumerate(readable):
                nearest = np.argsort(perceptual_hash.distances(words[:, [number]], words[:, staying]), kind="stable")
                candidates = (readable[staying[one]] for one in nearest[:_CANDIDATES])
                kept = next((one for one in candidates if pixel_comparison.are_same(opened[one], opened[place])), None)
                if kept is None:
                    staying.append(number)
                else:
                    yield place, kept


def _opened(job: Job, table: Rows, places: list[int]) -> dict[int, Picture]:
    """The originals are read again, since what is stored may be cropped. One that cannot be read now stays."""
    places = sorted(places, key=lambda place: table["position"][place].as_py())
    options = dataclasses.replace(pixel_comparison.AS_COMPARED, bit_depth=job.options.bit_depth)
    opened = {}
    for place, image in zip(places, job.source.read(table.take(places)), strict=True):
        try:
            if not isinstance(image, Rejected):
                opened[place] = pictures.prepare(image, options)
        except Rejected:
            continue
    return opened


def _with_payloads(job: Job, table: Rows) -> Rows:
    """A copy that an earlier version dropped has no payload, and needs one now that it stays."""
    lacks_one = rows.isin(table, "payload_file", "") & rows.isin(table, "earlier_shard", "") & job.source.has_images
    returning, others = rows.partition(table, lacks_one)
    return rows.concat(others, ingest.read(job, rows.ordered(returning, "position"))) if len(returning) else table
