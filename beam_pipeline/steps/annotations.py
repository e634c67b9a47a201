"""The end of ingest: boxes and masks follow their picture. Its geometry is in the row, so no image is opened."""

from typing import Any

from beam_pipeline.job import Job
from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected, Unavailable
from shardmill.images.geometry import Geometry
from shardmill.targets import AnnotatedTarget, annotated


def fit(job: Job, table: Rows) -> Rows:
    """Reads the annotation of each row whose image is usable, stages it as it will be stored, and returns the rows."""
    target = job.target
    if not isinstance(target, AnnotatedTarget):
        return table
    table, others = rows.partition(table, rows.isin(table, "status", Status.PRESENT, Status.UNFITTED))
    shapes = rows.tuples(table, "orientation", "original_width", "original_height", "width", "height")
    found: list[dict[str, Any]] = []
    with job.staging.create() as (name, file):
        for annotation, (orientation, *sides) in zip(job.source.annotations(table), shapes, strict=True):
            try:
                if isinstance(annotation, Rejected):
                    raise annotation
                geometry = Geometry(orientation, (sides[0], sides[1]), (sides[2], sides[3]), job.options.fit)
                fitted = target.fit(annotation, geometry)
            except Rejected as reason:
                retry = {"stamp": 0} if isinstance(reason, Unavailable) else {}
                found.append({"status": Status.REJECTED, "reason": str(reason), "digest": "", **retry})
            else:
                found.append(_columns(fitted) | {"values_file": name, "values_offset": file.tell()})
                file.write(fitted.value)
    return rows.put(rows.concat(rows.update(table, found), others), annotation="")


def _columns(fitted: annotated.Fitted) -> dict[str, Any]:
    return {
        "status": Status.PRESENT,
        "label": fitted.label,
        "values_size": len(fitted.value),
        "values_hash": rows.hash_bytes(fitted.value),
        "annotation_counts": annotated.counts_text(fitted.counts),
        "repairs": fitted.repairs,
    }
