"""Marks the records that are copies of each other, or that the split could not keep together."""

import pyarrow.compute as pc

from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Rows
from shardmill.format.index import Conflict


def mark_pictures(table: Rows) -> Rows:
    """The table must hold all the copies of each of its pictures."""
    table = _mark(table, "digest", None, Conflict.duplicate)
    table = _mark(table, "digest", "label", Conflict.two_labels)
    return _mark(table, "digest", "split", Conflict.picture_in_two_splits)


def mark_groups(table: Rows) -> Rows:
    """The table must hold all the rows of each of its groups."""
    return _mark(table, "group", "split", Conflict.group_in_two_splits)


def _mark(table: Rows, shared: str, differing: str | None, conflict: Conflict) -> Rows:
    """Marks records that agree in the column `shared` and, if one is named, differ in another."""
    relevant = rows.having(table, "status", Status.PRESENT) & ~rows.having(table, shared, "")
    candidates = table.select([shared, differing or "source"]).filter(relevant)
    if differing:
        pairs = rows.joined(candidates, shared, differing)
        candidates = candidates.take(pc.index_in(pairs.unique(), pairs.combine_chunks()))
    seen = pc.value_counts(candidates[shared])
    repeated = seen.field("values").filter(pc.greater(seen.field("counts"), 1))
    marked = relevant & pc.is_in(table[shared], repeated).to_numpy()
    return rows.put(table, conflicts=table["conflicts"].to_numpy() | marked * int(conflict))
