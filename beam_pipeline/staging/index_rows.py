"""InputRows to and from the index, whose columns keep the meanings with which they were released."""

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.staging import row_states, rows
from beam_pipeline.staging.row_types import InputRow, Kind, ListedRow, Status
from beam_pipeline.staging.rows import Rows


def to_index(table: Rows) -> Rows:
    """Returns the rows as `index.write` takes them."""
    given = row_states.given_labels(table)
    return rows.put(
        table,
        input_label=pc.if_else(pc.equal(given, table["label"]), "", given),
        stamp=np.where(table["is_unavailable"], 0, table["stamp"]),
    )


def from_index(stored: Rows, kind: str) -> Rows:
    """Returns the rows of one file of an index as InputRows of this kind."""
    return rows.put(InputRow.cast(stored), kind=kind, input_label=rows.coalesce(stored["input_label"], stored["label"]))


def as_listed(earlier: Rows) -> Rows:
    """Takes what `from_index` gave, and returns the ListedRows that the same containers would give again."""
    earlier = rows.select(earlier, "status", Status.PRESENT, Status.REJECTED)
    problem = pc.if_else(pc.equal(earlier["image_problem"], ""), earlier["reason"], "")
    return rows.put(ListedRow.cast(earlier), kind=Kind.INPUT, problem=problem)
