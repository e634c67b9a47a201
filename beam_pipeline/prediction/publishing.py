"""Joins the predictions into one file, which is written last. Doing it twice is harmless."""

import collections
import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline.prediction import report, steps
from beam_pipeline.prediction.job import PREDICTIONS, REPORT, SUMMARY, PredictJob
from beam_pipeline.staging import batches
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format import index
from shardmill.text import aligned, counted, printable

_ROW_GROUP_ROWS, _CLASSES_SHOWN = 8192, 20


def publish(job: PredictJob, parts: list[steps.Part]) -> list[str]:
    """Returns the path of the predictions."""
    store, path = storage.at(job.output), job.path(PREDICTIONS)
    if not store.stat(path):
        summary = _summary(job, parts)
        candidates = steps.least_certain(candidate for part in parts for candidate in part.candidates)
        storage.write(job.path(REPORT), report.page(job, summary, candidates))
        storage.write(job.path(SUMMARY), json.dumps(summary, indent=1).encode())
        ordered = sorted(parts, key=lambda part: part.number)
        with store.create(path) as file, pq.ParquetWriter(file, steps.schema(job), compression="zstd") as writer:
            for pack in batches.packed(ordered, lambda part: part.totals["images"] / _ROW_GROUP_ROWS):
                files = store.each(storage.read, [job.staging.path(part.file) for part in pack])
                writer.write_table(pa.concat_tables(index.open_parquet(data).read() for data in files))
    elif read_summary(job)["job_id"] != job.job_id:
        raise ShardmillError(f"Another job wrote {path} while this one ran. Give this one a new --output.")
    job.clear()
    return [path]


def _summary(job: PredictJob, parts: list[steps.Part]) -> dict[str, Any]:
    totals, classes = collections.Counter[str](), collections.Counter[str]()
    for part in parts:
        totals.update(part.totals)
        classes.update(part.classes)
    if not totals["images"]:
        raise job.no_images()
    began, ended = zip(*(part.span for part in parts), strict=True)
    return {
        "job_id": job.job_id,
        "model": job.model,
        "input": job.source.root,
        "target": job.description.target,
        "predictions": job.path(PREDICTIONS),
        "report": job.path(REPORT),
        "images": totals["images"],
        "errors": totals["errors"],
        "unfamiliar": totals["unfamiliar"] if "unfamiliar" in job.description.outputs else None,
        "classes": {name: classes[name] for name in job.description.labels},
        "images_per_second": totals["images"] / max(1e-3, max(ended) - min(began)),
        "warnings": [warning.problem for warning in job.source.warnings],
    }


def read_summary(job: PredictJob) -> dict[str, Any]:
    """Returns what `summary.json` holds."""
    return json.loads(storage.read(job.path(SUMMARY)))


def as_text(summary: dict[str, Any]) -> str:
    """Returns the summary for the terminal."""
    answered, unfamiliar = summary["images"] - summary["errors"], summary["unfamiliar"]
    ranked = collections.Counter(summary["classes"]).most_common()
    rest = ranked[_CLASSES_SHOWN:]
    table = ranked[:_CLASSES_SHOWN] + ([(f"({len(rest):,} more)", sum(count for _, count in rest))] if rest else [])
    lines = [f"Predicted {counted(answered, 'image')}, at {summary['images_per_second']:,.1f} a second."]
    lines += [aligned(table)] if table else []
    lines.append(
        "This model cannot tell unfamiliar pictures."
        if unfamiliar is None
        else f"Unfamiliar: {unfamiliar:,} ({unfamiliar / max(1, answered):.1%})."
    )
    lines += [f"Unreadable: {summary['errors']:,}. The column `error` says why."] if summary["errors"] else []
    lines += [f"Warning: {printable(warning)}" for warning in summary["warnings"]]
    return "\n".join([*lines, f"Predictions: {summary['predictions']}", f"Report: {summary['report']}"])
