"""The end of ingest: boxes and masks follow their image. Its geometry is in the row, so it is not opened."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

from beam_pipeline.job import Job
from beam_pipeline.staging import row_states, rows
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected
from shardmill.images.geometry import Geometry, Size
from shardmill.targets import AnnotatedTarget, annotated


def fit(job: Job, table: Rows) -> Rows:
    """Stages each annotation that is yet to be fitted as it will be stored, and returns all the rows."""
    table, others = rows.partition(table, row_states.needs_annotation(table))
    if not len(table):
        return others
    found: list[dict[str, Any]] = []
    with job.staging.create() as (name, file):
        for fitted in read(job, table, rows.tuples(table, "width", "height"), job.options.fit):
            if isinstance(fitted, Rejected):
                found.append({"annotation_problem": str(fitted)})
            else:
                found.append(_columns(fitted) | {"fitted_file": name, "fitted_offset": file.tell()})
                file.write(fitted.value)
    return rows.concat(rows.update(table, found), others)


def read(job: Job, table: Rows, sizes: Iterable[Size], fit: str) -> Iterator[annotated.Fitted | Rejected]:
    """Yields each row's annotation, fitted to the size that `sizes` has for the row, or why it cannot be used."""
    target, vocabulary = cast(AnnotatedTarget, job.target), job.vocabulary
    originals = rows.tuples(table, "orientation", "original_width", "original_height")
    for annotation, (orientation, width, height), size in zip(
        job.source.annotations(table), originals, sizes, strict=True
    ):
        try:
            if isinstance(annotation, Rejected):
                raise annotation
            yield target.fit(annotation, Geometry(orientation, (width, height), size, fit), vocabulary)
        except Rejected as reason:
            yield reason


def _columns(fitted: annotated.Fitted) -> dict[str, Any]:
    return {
        "annotation_label": fitted.label,
        "fitted_size": len(fitted.value),
        "fitted_hash": rows.hash_bytes(fitted.value),
        "annotation_counts": annotated.counts_text(fitted.counts),
        "repairs": fitted.repairs,
    }
