"""Protects the held-out images: their confirmed copies and their groups are dropped from train.

The split keeps these together where it can. It cannot where the input, the order or an earlier version has placed them,
or where copies belong to different groups.
"""

import collections
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Mask, Rows
from beam_pipeline.steps.reconcile import duplicates
from shardmill.format.index import WOULD_LEAK, Conflict
from shardmill.images import pixel_comparison, sketches
from shardmill.images.pixel_comparison import WITH_DETAIL, Detail

Sides = Callable[[Rows], tuple[Mask, Mask]]  # Gives the records to protect, and those that may be dropped for them.
_OPENED_AT_ONCE = 2048
_CANDIDATES = 3


def drop_copies(job: Job, table: Rows) -> Rows:
    """Takes today's readable rows, with all the near-duplicates of each."""
    for sides in _sides(job) if job.source.has_images else ():  # Equal rows of a plain table may be different cases.
        table = _drop_copies(job, table, sides)
    return table


def drop_copies_of_newly_split(job: Job, table: Rows) -> Rows:
    """Does `drop_copies` for the clusters in which this build has chosen a split."""
    if not (job.drops_leaks and job.source.has_images):
        return table
    is_record, keys = rows.isin(table, "status", Status.PRESENT), rows.picture_keys(table)
    is_new = (~rows.isin(table, "change", "unchanged") | job.options.resplit) & rows.isin(table, "input_split", "")
    is_crossing = _is_crossing(table, _by_split)
    crossing, others = rows.partition(table, is_crossing & rows.shares_key(keys, is_crossing & is_record & is_new))
    return rows.concat(others, _drop_copies(job, crossing, _by_split))


def drop_groups(job: Job, table: Rows) -> Rows:
    """Takes all the rows of some groups."""
    for sides in _sides(job):
        grouped, others = rows.partition(table, ~rows.isin(table, "group", ""))
        table = rows.concat(others, _drop_by_key(grouped, sides, "group", "it is in the group of"))
    return table


def _sides(job: Job) -> list[Sides]:
    return [*([_by_own_test] if job.keeps_test else []), _by_split] if job.drops_leaks else []


def _by_split(table: Rows) -> tuple[Mask, Mask]:
    is_record = rows.isin(table, "status", Status.PRESENT)
    return is_record & rows.isin(table, "split", "eval", "test"), is_record & rows.isin(table, "split", "train")


def _by_own_test(table: Rows) -> tuple[Mask, Mask]:
    """What --split divides must not join the input's test split."""
    is_record, is_test = rows.isin(table, "status", Status.PRESENT), rows.isin(table, "input_split", "test")
    return is_record & is_test, is_record & ~is_test


def _is_crossing(table: Rows, sides: Sides) -> Mask:
    """Returns a mask of today's rows whose cluster of near-duplicates has records on both sides."""
    keys, (held_out, may_go) = rows.picture_keys(table), sides(table)
    if not (held_out.any() and may_go.any()):
        return np.zeros(len(table), bool)
    is_today = rows.isin(table, "status", Status.PRESENT, Status.DROPPED) & ~rows.isin(table, "digest", "")
    return rows.shares_key(keys, held_out & rows.shares_key(keys, may_go)) & is_today


def _drop_copies(job: Job, table: Rows, sides: Sides) -> Rows:
    crossing, others = rows.partition(table, _is_crossing(table, sides))
    if not len(crossing):
        return table
    crossing = crossing if job.options.duplicates == "drop" else duplicates.with_same_as(job, crossing)
    crossing = rows.ordered(_drop_by_key(crossing, sides, "same_as", "it is a copy of"), "set", "source")
    originals = dict(_altered_copies(job, crossing, sides))
    leaking, kept = rows.partition(crossing, np.isin(np.arange(len(crossing)), list(originals)))
    names = crossing["source"].take(pa.array([originals[row] for row in sorted(originals)], pa.int64()))
    return rows.concat(others, kept, _dropped(leaking, "it is a copy of", names))


def _altered_copies(job: Job, table: Rows, sides: Sides) -> Iterator[tuple[int, int]]:
    """Takes rows in the order of their clusters. Yields each cropped or tilted copy, with its held-out original."""
    held_out, may_go = sides(table)
    # In a chain that had to be cut, everything looks alike.
    is_compared = _is_crossing(table, sides) & (table["conflicts"].to_numpy() & Conflict.in_cut_chain == 0)
    is_compared &= (held_out | may_go) & ~rows.are_empty(table, "altered_copies")
    names = table["set"].to_pylist()
    clusters = (list(found) for _, found in itertools.groupby(np.flatnonzero(is_compared).tolist(), names.__getitem__))
    for pack in batches.packed(clusters, lambda cluster: len(cluster) / _OPENED_AT_ONCE):
        opened = duplicates.reopened(job, table, [row for cluster in pack for row in cluster], WITH_DETAIL, Detail.of)
        for cluster in pack:
            keys = {
                row: set(sketches.keys(opened[row].sketch).ravel().tolist()) - {0} for row in cluster if row in opened
            }
            owners = collections.defaultdict(list)
            for row in filter(held_out.item, keys):
                for key in keys[row]:
                    owners[key].append(row)
            for row in filter(may_go.item, keys):
                votes = collections.Counter(sorted(owner for key in keys[row] for owner in owners[key]))
                for original, _ in votes.most_common(_CANDIDATES):
                    if pixel_comparison.are_altered_copies(opened[row], opened[original]):
                        yield row, original
                        break


def _drop_by_key(table: Rows, sides: Sides, key: str, relation: str) -> Rows:
    is_held_out, may_go = sides(table)
    held_out = rows.ordered(table.filter(is_held_out), "source")
    leaking, others = rows.partition(table, may_go & rows.has_match(table, held_out, key))
    return rows.concat(others, _dropped(leaking, relation, rows.look_up(leaking, held_out, key)[1]["source"]))


def _dropped(table: Rows, relation: str, held_out_names: pa.ChunkedArray) -> Rows:
    reasons = pc.binary_join_element_wise(WOULD_LEAK, relation, held_out_names, " ")
    return rows.put(table, status=Status.DROPPED, reason=reasons, change="")
