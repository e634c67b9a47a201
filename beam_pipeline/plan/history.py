"""What earlier versions say about the pictures in one bucket: their splits, and what has changed."""

import numpy as np
import pyarrow.compute as pc

from beam_pipeline import rows
from beam_pipeline.rows import Conflict, Rows


def recall(present: Rows, history: Rows, keep_splits: bool) -> tuple[Rows, Rows]:
    """Returns both tables, updated. All rows of a picture must be here."""
    history = rows.ordered(history, "age", "source", "split")
    present, history = _name_changes(present, history)
    if not keep_splits:
        return present, rows.put(history, status=rows.SUPERSEDED, split="")

    # One picture can lie in two splits, as when two groups hold it, so the closest match decides.
    recent = history.filter(~rows.having(history, "age", rows.LONG_GONE))
    earlier = rows.or_else(
        rows.look_up(present, recent, "digest", "source")[1]["split"],
        rows.look_up(present, history, "digest", "group")[1]["split"],
        rows.look_up(present, history, "digest")[1]["split"],
    )
    split = rows.or_else(present["split"], earlier)
    moved = pc.and_(pc.not_equal(earlier, ""), pc.not_equal(earlier, split)).to_numpy()
    present = rows.put(present, split=split, conflicts=moved * int(Conflict.moved))

    superseded, _ = rows.look_up(history, present, "digest", "group")
    return present, rows.put(history, status=np.where(superseded, rows.SUPERSEDED, rows.REMOVED))


def _name_changes(present: Rows, history: Rows) -> tuple[Rows, Rows]:
    last = history.filter(rows.having(history, "age", rows.LAST_VERSION))
    unchanged, _ = rows.look_up(present, last, "digest", "source", "label", "values_hash")
    change = present["change"].to_pylist()
    for row in np.flatnonzero(unchanged).tolist():
        change[row] = "unchanged"

    fate = [""] * len(history)
    gone: dict[str, list[int]] = {}
    for row in np.flatnonzero(rows.having(history, "age", rows.JUST_GONE)).tolist():
        gone.setdefault(history["digest"][row].as_py(), []).append(row)
        fate[row] = "removed"
    for row, digest in enumerate(present["digest"].to_pylist() if gone else []):
        if change[row] == "added" and gone.get(digest):
            change[row], fate[gone[digest].pop()] = "renamed", ""
    return rows.put(present, change=change), rows.put(history, change=fate)
