"""Joins the predictions into one file, which is written last. Doing it twice is harmless."""

import collections
import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline.prediction import report
from beam_pipeline.prediction.job import PREDICTIONS, REPORT, SUMMARY, PredictJob
from beam_pipeline.prediction.parts import Part, least_certain
from beam_pipeline.staging import batches
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format import index
from shardmill.text import aligned, counted, printable

_ROW_GROUP_ROWS, _CLASSES_SHOWN = 8192, 20


def publish(job: PredictJob, parts: list[Part]) -> list[str]:
    """Returns the path of the predictions."""
    store, path = storage.at(job.output), job.path(PREDICTIONS)
    if not job.has_published():
        summary, ordered = _summary(job, parts), sorted(parts, key=lambda part: part.number)
        page = report.page(job, summary, list(least_certain(job, parts)))
        with (
            job.staging.create(durable=True) as (joined, file),
            pq.ParquetWriter(file, job.schema, compression="zstd", write_page_checksum=True) as writer,
        ):
            for pack in batches.packed(ordered, lambda part: part.totals["images"] / _ROW_GROUP_ROWS):
                files = job.staging.read(part.where for part in pack)
                writer.write_table(pa.concat_tables(index.open_parquet(data).read() for data in files))
        # An earlier result is touched only now that all of the new one is ready.
        storage.write(job.path(REPORT), page)
        storage.write(job.path(SUMMARY), json.dumps(summary, indent=1).encode())
        store.link(job.staging.path(joined), path)
    job.clear()
    return [path]


def _summary(job: PredictJob, parts: list[Part]) -> dict[str, Any]:
    totals, classes = collections.Counter[str](), collections.Counter[str]()
    for part in parts:
        totals.update(part.totals)
        classes.update(part.classes)
    if not totals["images"]:
        raise job.no_images()
    times = [time for part in parts for time in part.span or ()] or [0]
    read = sum(part.totals["images"] for part in parts if part.span)
    return {
        "job_id": job.job_id,
        "model": job.model.path,
        "input": job.source.root,
        "target": job.description.target,
        "predictions": job.path(PREDICTIONS),
        "report": job.path(REPORT),
        "images": totals["images"],
        "errors": totals["errors"],
        "unfamiliar": totals["unfamiliar"] if "unfamiliar" in job.description.outputs else None,
        "classes": {name: classes[name] for name in job.description.labels},
        "unchanged": totals["images"] - read,
        "to_label": {
            "familiar": totals["to_label"] - totals["unfamiliar_to_label"],
            "unfamiliar": totals["unfamiliar_to_label"],
        },
        "images_per_second": read / max(1e-3, max(times) - min(times)),
        "warnings": job.source.warnings,
    }


def read_summary(job: PredictJob) -> dict[str, Any]:
    """Returns what `summary.json` holds, once this job has ended."""
    summary = json.loads(storage.read(job.path(SUMMARY)))
    if summary["job_id"] != job.job_id:
        raise ShardmillError(f"Another job wrote to {job.output} while this one ran. Run it again when that has ended.")
    return summary


def as_text(summary: dict[str, Any]) -> str:
    """Returns the summary for the terminal."""
    answered, unfamiliar = summary["images"] - summary["errors"], summary["unfamiliar"]
    ranked = collections.Counter(summary["classes"]).most_common()
    rest = ranked[_CLASSES_SHOWN:]
    table = ranked[:_CLASSES_SHOWN] + ([(f"({len(rest):,} more)", sum(count for _, count in rest))] if rest else [])
    read, speed = answered - summary["unchanged"], summary["images_per_second"]
    lines = [f"Predicted {counted(read, 'image')}, at {speed:,.1f} a second." if read else "No image is new."]
    if summary["unchanged"]:
        lines.append(f"{summary['unchanged']:,} unchanged ones keep their predictions. In all:")
    lines += [aligned(table)] if table else []
    lines.append(
        "This model cannot detect unfamiliar images."
        if unfamiliar is None
        else f"Unfamiliar: {unfamiliar:,} ({unfamiliar / max(1, answered):.1%})."
    )
    lines += [f"Unreadable: {summary['errors']:,}. The column `error` says why."] if summary["errors"] else []
    lines += [f"Warning: {printable(warning)}" for warning in summary["warnings"]]
    return "\n".join([*lines, f"Predictions: {summary['predictions']}", f"Report: {summary['report']}"])
