"""Reconciles one partition of images, in which each has met its near-duplicates and its earlier rows."""

from beam_pipeline.job import Job
from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps import ingest
from beam_pipeline.steps.reconcile import duplicates, held_out, history, row_status


def reconcile(job: Job, table: Rows) -> Rows:
    """Returns the rows with their final status, label and change, and with the split that each had before."""
    is_input = rows.isin(table, "status", Status.PRESENT, Status.DROPPED) & ~rows.isin(table, "digest", "")
    inputs, others = rows.partition(table, is_input)
    past, others = rows.partition(others, rows.isin(others, "status", Status.REMOVED))
    if job.options.duplicates == "drop":
        inputs = duplicates.drop_duplicates(job, inputs)
    inputs, past = history.name_changes(inputs, past, job.source.aliases)
    if job.options.resplit:
        past = rows.put(past, is_superseded=1, split="")
    elif len(past):
        inputs, past = history.restore_splits(inputs, past)
    return rows.concat(_with_payloads(job, held_out.drop_copies(job, inputs)), past, rows.put(others, split=""))


def _with_payloads(job: Job, table: Rows) -> Rows:
    """Reads the records that the last version dropped or rejected, since no shard holds them."""
    is_record = rows.isin(table, "status", Status.PRESENT) & job.source.has_images
    returning, others = rows.partition(
        table, is_record & rows.isin(table, "payload_file", "") & rows.isin(table, "earlier_shard", "")
    )
    if not len(returning):
        return table
    return rows.concat(others, row_status.decide(job, ingest.read(job, rows.ordered(returning, "position"))))
