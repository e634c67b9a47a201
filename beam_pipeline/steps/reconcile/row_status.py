"""Works out each row's `status`, `reason` and final `label`, from the facts and from the corrections that apply.

It reads none of the columns that it writes for today's rows, so it may run again when more has been found out.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.sources.read.saved_labels import SavedLabelsReader
from beam_pipeline.staging import row_states, rows
from beam_pipeline.staging.row_types import Kind, Status
from beam_pipeline.staging.rows import Rows
from shardmill.format import index

_STATUSES = pa.array(["", Status.DROPPED, Status.REJECTED, Status.PRESENT])


def decide(job: Job, table: Rows) -> Rows:
    """Returns the rows with their verdicts. Those of the last index are REMOVED, and keep their labels."""
    earlier, today = rows.partition(table, rows.isin(table, "kind", Kind.EARLIER))
    labels, dropped_by = _corrected(job, today)
    if not rows.are_empty(today, "kept_instead").all():
        as_duplicate = pc.binary_join_element_wise("it is a duplicate of", today["kept_instead"], " ")
        dropped_by = pc.if_else(pc.equal(today["kept_instead"], ""), dropped_by, as_duplicate)
    if not rows.are_empty(today, "left_out", "skipped_for").all():
        dropped_by = rows.coalesce(today["left_out"], today["skipped_for"], dropped_by)
    problems = row_states.problems(today)
    is_dropped, is_rejected = (pc.not_equal(texts, "").to_numpy() for texts in (dropped_by, problems))
    today = rows.put(
        today,
        status=_STATUSES.take(np.select([~row_states.is_input(today), is_dropped, is_rejected], [0, 1, 2], 3)),
        reason=rows.coalesce(dropped_by, problems),
        label=labels,
        values_hash=pc.add(today["cells_hash"], today["fitted_hash"]),
        values_size=pc.add(today["cells_size"], today["fitted_size"]),
    )
    return rows.concat(today, rows.put(earlier, status=Status.REMOVED, reason=""))


def _corrected(job: Job, table: Rows) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Returns each row's label under its own correction, or else under those of its classes, and why any is dropped."""
    given = row_states.given_labels(table)
    if not job.corrections:
        return given, pa.chunked_array([pa.repeat("", len(table))])
    inputs = job.source.inputs.items()
    saved = tuple(name and f"{name}/" for name, source in inputs if isinstance(source, SavedLabelsReader))
    are_saved = (source.startswith(saved) for source in table["source"].to_pylist())
    cases = list(zip(given.to_pylist(), table["correction"].to_pylist(), are_saved, strict=True))
    entries, vocabularies, verdicts = job.corrections, (job.vocabulary, job.vocabulary.for_saved_labels()), {}
    for label, number, is_saved in set(cases):
        new_label = entries[number - 1].label or None if number else job.target.corrected(label, vocabularies[is_saved])
        reason = "the corrections drop it" if number else index.CLASS_DROPPED
        verdicts[label, number, is_saved] = (label, reason) if new_label is None else (new_label, "")
    labels, reasons = (pa.chunked_array([[verdicts[case][n] for case in cases]], pa.string()) for n in (0, 1))
    return labels, reasons
