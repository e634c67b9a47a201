"""What earlier versions say about the images of one partition: their splits, and what has changed."""

import collections
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Age, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.reconcile.correction_matching import Aliases, possible_names
from shardmill.format.index import Conflict


def restore_splits(inputs: Rows, history: Rows) -> tuple[Rows, Rows]:
    """Gives today's rows the splits that their images had, and marks the earlier rows that they supersede."""
    known = rows.ordered(history.filter(~rows.isin(history, "split", "")), "age", "source", "split")
    # One image can lie in two splits, as when two groups hold it, so the closest match decides.
    records = rows.select(known, "age", Age.LAST_VERSION, Age.JUST_GONE)
    earlier = rows.coalesce(
        rows.look_up(inputs, records, "digest", "source")[1]["split"],
        rows.look_up(inputs, known, "digest", "group")[1]["split"],
        rows.look_up(inputs, known, "digest")[1]["split"],
        rows.look_up(inputs, records.filter(~rows.isin(records, "set", "")), "set", "source")[1]["split"],
    )
    split = rows.coalesce(inputs["split"], earlier)
    moved = pc.and_(pc.not_equal(earlier, ""), pc.not_equal(earlier, split)).to_numpy()
    inputs = rows.put(inputs, split=split, conflicts=inputs["conflicts"].to_numpy() | moved * int(Conflict.moved))
    # A name that a correction has lost is remembered, in case another image takes it.
    is_superseded = rows.has_match(history, inputs, "digest", "group") & rows.isin(history, "correction", 0)
    return inputs, rows.put(history, is_superseded=is_superseded.astype(np.int64))


def name_changes(inputs: Rows, history: Rows, aliases: Aliases) -> tuple[Rows, Rows]:
    """Fills in `change`: added, changed, renamed or unchanged for a record, and removed for one that is no more.

    An earlier record is `replaced` if its name now holds another image.
    """
    if not len(history):
        return rows.put(inputs, change=np.where(rows.isin(inputs, "status", Status.PRESENT), "added", "")), history
    is_listed = rows.isin(history, "age", Age.LAST_VERSION)
    is_same = rows.has_match(inputs, history.filter(is_listed), "digest", "source", "label", "values_hash")
    is_dropped = rows.isin(inputs, "status", Status.DROPPED)
    had_name = ~rows.isin(inputs, "earlier_shard", "")
    changes = np.select([is_same, had_name], ["unchanged", "changed"], "added").astype(object)
    fates = np.where(is_listed & ~rows.has_match(history, inputs, "digest"), "replaced", "").astype(object)

    gone = collections.defaultdict(list)
    for row in np.flatnonzero(rows.isin(history, "age", Age.JUST_GONE)).tolist():
        gone[history["digest"][row].as_py()].append(row)
        fates[row] = "removed"
    for row in sorted(np.flatnonzero(changes == "added").tolist(), key=is_dropped.item) if gone else []:
        if same_picture := gone.get(inputs["digest"][row].as_py()):
            changes[row], fates[same_picture.pop()] = "renamed", ""
    if len(renamed := np.flatnonzero(changes == "renamed")):
        changes[renamed] = list(
            _true_changes(inputs.take(renamed), rows.select(history, "age", Age.JUST_GONE), aliases)
        )
    changes[is_dropped] = ""
    return rows.put(inputs, change=changes), rows.put(history, change=fates)


def _true_changes(renamed: Rows, gone: Rows, aliases: Aliases) -> Iterator[str]:
    """Yields the change of each row. A name that has only gained or lost the name of its input is the same name."""
    facts = "digest", "source", "label", "values_hash"
    before = {
        (digest, name): values
        for digest, source, *values in rows.tuples(gone, *facts)
        for name in possible_names(source, aliases)
    }
    for digest, source, *values in rows.tuples(renamed, *facts):
        earlier = before.get((digest, source))
        yield "renamed" if earlier is None else "unchanged" if earlier == values else "changed"
