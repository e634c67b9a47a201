"""Protects the images that the input itself holds out: their copies and their groups are dropped from the rest."""

import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Mask, Rows
from beam_pipeline.steps.reconcile import duplicates
from shardmill.format.index import WOULD_LEAK


def drop_copies(job: Job, table: Rows) -> Rows:
    """Takes today's readable rows, with all the near-duplicates of each. Only confirmed copies are dropped."""
    keys = rows.picture_keys(table)
    sides = (pc.is_in(keys, keys.filter(side).combine_chunks()) for side in (_is_held_out(table), _may_go(job, table)))
    crossing, others = rows.partition(table, pc.and_(*sides).to_numpy())
    if not len(crossing):
        return table
    crossing = crossing if job.options.duplicates == "drop" else duplicates.with_same_as(job, crossing)
    return rows.concat(others, _dropped(job, crossing, "same_as", "it is a copy of"))


def drop_groups(job: Job, table: Rows) -> Rows:
    """Takes all the rows of some groups."""
    grouped, others = rows.partition(table, ~rows.isin(table, "group", ""))
    return rows.concat(others, _dropped(job, grouped, "group", "it is in the group of"))


def _dropped(job: Job, table: Rows, key: str, relation: str) -> Rows:
    held_out = rows.ordered(table.filter(_is_held_out(table)), "source")
    leaking, others = rows.partition(table, _may_go(job, table) & rows.has_match(table, held_out, key))
    if not len(leaking):
        return table
    reasons = pc.binary_join_element_wise(WOULD_LEAK, relation, rows.look_up(leaking, held_out, key)[1]["source"], " ")
    return rows.concat(others, rows.put(leaking, status=Status.DROPPED, reason=reasons, change=""))


def _is_held_out(table: Rows) -> Mask:
    return rows.isin(table, "status", Status.PRESENT) & rows.isin(table, "input_split", "eval", "test")


def _may_go(job: Job, table: Rows) -> Mask:
    """Beside the input's own split, an image that names none joins its copies instead."""
    named = "train" if job.split == "input" else ""
    return rows.isin(table, "status", Status.PRESENT) & rows.isin(table, "input_split", named)
