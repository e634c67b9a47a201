"""What follows from the facts in InputRows. It is worked out where it is needed, and never stored."""

import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Kind
from beam_pipeline.staging.rows import Mask, Rows

_OTHER_PICTURE = "the file now holds another image than the one that its row has the digest of"


def is_input(table: Rows) -> Mask:
    """Returns which rows stand for an image of today's input, or for a row of a plain table."""
    return rows.isin(table, "kind", Kind.INPUT) & (table["is_no_image"].to_numpy() == 0)


def problems(table: Rows) -> pa.ChunkedArray:
    """Returns why each row cannot become a record, if anything speaks against it."""
    found = rows.coalesce(table["problem"], table["image_problem"], table["annotation_problem"])
    is_checked = ~rows.are_empty(table, "expected_digest")
    if not is_checked.any():
        return found
    differs = ~rows.are_empty(table, "digest") & pc.not_equal(table["expected_digest"], table["digest"]).to_numpy()
    return pc.if_else(is_checked & differs, _OTHER_PICTURE, found)


def given_labels(table: Rows) -> pa.ChunkedArray:
    """Returns each row's label before any correction."""
    return rows.coalesce(table["input_label"], table["annotation_label"])


def needs_image(table: Rows) -> Mask:
    """Returns which images have yet to be decoded."""
    return is_input(table) & rows.are_empty(table, "digest", "problem", "image_problem", "left_out", "skipped_for")


def needs_annotation(table: Rows) -> Mask:
    """Returns which decoded images have boxes or a mask that are yet to be fitted."""
    is_unfitted = rows.are_empty(table, "annotation_label", "annotation_problem", "left_out")
    return is_unfitted & ~rows.are_empty(table, "annotation") & ~rows.are_empty(table, "digest")
