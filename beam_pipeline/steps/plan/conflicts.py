"""Marks the records that are copies of each other, or that the split could not keep together."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Mask, Rows
from shardmill.format.index import Conflict


def mark_pictures(table: Rows) -> Rows:
    """Sets the conflict bits of copies.

    The table must hold all the copies and near-duplicates of each of its images.
    """
    is_record = rows.isin(table, "status", Status.PRESENT)
    has_company = rows.occurrences(pc.if_else(is_record, rows.picture_keys(table), "")) > 1
    copies, others = rows.partition(table, has_company & is_record)
    keys = rows.picture_keys(copies)
    leaks = _differ(keys, copies["split"])
    # Groups are the cause unless one of them lies on both sides, which only a higher rule brings about.
    group_is_parted = _differ(rows.joined(rows.put(copies, set=keys), "set", "group"), copies["split"])
    marks = {
        Conflict.duplicate: rows.occurrences(copies["digest"]) > 1,
        Conflict.near_duplicate: _differ(keys, copies["digest"]),
        Conflict.two_labels: np.where(
            rows.isin(copies, "fitted_size", 0),
            _differ(keys, copies["label"]),
            # The boxes and masks of alike images, such as neighbouring frames, differ with good reason.
            _differ(rows.coalesce(copies["same_as"], copies["digest"]), rows.joined(copies, "fitted_hash")),
        ),
        Conflict.picture_in_two_splits: leaks,
        Conflict.parted_by_groups: leaks & ~rows.shares_key(keys, group_is_parted),
    }
    return rows.concat(_marked(copies, marks), others)


def mark_groups(table: Rows) -> Rows:
    """Sets `group_size`, and the conflict bit of groups in two splits.

    The table must hold all the rows of each of its groups.
    """
    grouped, others = rows.partition(table, rows.isin(table, "status", Status.PRESENT) & ~rows.isin(table, "group", ""))
    pieces = rows.joined(grouped, "group", "split")
    grouped = rows.put(grouped, group_size=rows.occurrences(pieces) * rows.first_occurrences(pieces))
    return rows.concat(
        _marked(grouped, {Conflict.group_in_two_splits: _differ(grouped["group"], grouped["split"])}), others
    )


def _differ(keys: pa.ChunkedArray, values: pa.ChunkedArray) -> Mask:
    """Returns a mask of the rows that share their key with a row that has another value."""
    return rows.occurrences(keys) != rows.occurrences(pc.binary_join_element_wise(keys, values, "\0"))


def _marked(table: Rows, marks: dict[Conflict, Mask]) -> Rows:
    bits = [mask * int(conflict) for conflict, mask in marks.items()]
    return rows.put(table, conflicts=np.bitwise_or.reduce([table["conflicts"].to_numpy(), *bits]))
