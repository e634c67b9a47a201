"""What earlier versions say about the pictures in one partition: their splits, and what has changed."""

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Age, Status
from beam_pipeline.staging.rows import Rows
from shardmill.format.index import Conflict


def recall(present: Rows, history: Rows, keep_splits: bool) -> tuple[Rows, Rows]:
    """Takes this build's PlannedRows and the earlier ones of the same pictures, and gives both updated."""
    history = rows.ordered(history, "age", "source", "split")
    present, history = _name_changes(present, history)
    if not keep_splits:
        return present, rows.put(history, status=Status.SUPERSEDED, split="")

    # One picture can lie in two splits, as when two groups hold it, so the closest match decides.
    recent = history.filter(~rows.isin(history, "age", Age.LONG_GONE))
    earlier = rows.coalesce(
        rows.look_up(present, recent, "digest", "source")[1]["split"],
        rows.look_up(present, history, "digest", "group")[1]["split"],
        rows.look_up(present, history, "digest")[1]["split"],
        rows.look_up(present, recent.filter(~rows.isin(recent, "set", "")), "set", "source")[1]["split"],
    )
    split = rows.coalesce(present["split"], earlier)
    moved = pc.and_(pc.not_equal(earlier, ""), pc.not_equal(earlier, split)).to_numpy()
    present = rows.put(present, split=split, conflicts=present["conflicts"].to_numpy() | moved * int(Conflict.moved))

    superseded, _ = rows.look_up(history, present, "digest", "group")
    return present, rows.put(history, status=np.where(superseded, Status.SUPERSEDED, Status.REMOVED))


def _name_changes(present: Rows, history: Rows) -> tuple[Rows, Rows]:
    """An earlier row is `removed` if its name is gone, and `replaced` if the name now holds another picture."""
    in_last_version = rows.isin(history, "age", Age.LAST_VERSION)
    unchanged, _ = rows.look_up(present, history.filter(in_last_version), "digest", "source", "label", "values_hash")
    change = present["change"].to_pylist()
    for row in np.flatnonzero(unchanged).tolist():
        change[row] = "unchanged"

    still_here, _ = rows.look_up(history, present, "digest")
    fate = np.where(in_last_version & ~still_here, "replaced", "").tolist()
    gone: dict[str, list[int]] = {}
    for row in np.flatnonzero(rows.isin(history, "age", Age.JUST_GONE)).tolist():
        gone.setdefault(history["digest"][row].as_py(), []).append(row)
        fate[row] = "removed"
    for row, digest in enumerate(present["digest"].to_pylist() if gone else []):
        if change[row] == "added" and gone.get(digest):
            change[row], fate[gone[digest].pop()] = "renamed", ""
    return rows.put(present, change=change), rows.put(history, change=fate)
