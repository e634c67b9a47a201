"""Applies `--corrections`. Workers collect the rows that one may be about, and one worker matches them."""

import dataclasses

import msgspec
import numpy as np

from beam_pipeline.corrections_file import normalise_source
from beam_pipeline.job import Job
from beam_pipeline.staging import batches, partitions, row_states, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.row_types import InputRow, Kind
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.ingest import ReadResult
from beam_pipeline.steps.reconcile import correction_matching, row_status
from beam_pipeline.steps.reconcile.correction_matching import Candidate, Outcome
from shardmill import storage
from shardmill.storage import Range

_OUTCOME = "corrections-outcome"  # A fixed name, so that publishing finds it. Each attempt writes the same bytes.


@dataclasses.dataclass(frozen=True)
class CorrectionTask:
    """Batches of rows, and staged InputRows: first their candidates, and later the matches of the whole dataset."""

    batches: list[RowBatch]
    named: Range | None = None


def make_tasks(job: Job, ingested: list[ReadResult]) -> list[CorrectionTask]:
    """Packs all the batches into tasks."""
    staged = (batch for result in ingested for batch in result.batches)
    packs = batches.packed(staged, lambda batch: batch.rows / partitions.PARTITION_ROWS)
    return [CorrectionTask(pack) for pack in packs] or [CorrectionTask([])]


def find_candidates(job: Job, task: CorrectionTask) -> list[CorrectionTask]:
    """Stages the rows, of today and of earlier versions, whose name or digest a correction has."""
    table, aliases = _load(job, task), job.source.aliases
    names = {
        name
        for entry in job.corrections
        for name in correction_matching.possible_names(entry.correction.source, aliases)
    }
    is_named = np.array([normalise_source(source) in names for source in table["source"].to_pylist()], bool)
    has_digest = rows.isin(table, "digest", *{entry.correction.digest for entry in job.corrections} - {""})
    found = table.filter(
        (is_named | has_digest) & (row_states.is_input(table) | rows.isin(table, "kind", Kind.EARLIER))
    )
    return [CorrectionTask(task.batches, *job.staging.save([found]))]


def match_corrections(job: Job, tasks: list[CorrectionTask]) -> list[CorrectionTask]:
    """Decides which image each correction is about, and hands the matches to every task."""
    table = job.staging.load(InputRow, filter(None, (task.named for task in tasks)))
    table = rows.put(table, label=list(map(job.target.describe, row_states.given_labels(table).to_pylist())))
    candidates = list(map(Candidate._make, rows.tuples(table, *Candidate._fields)))
    matches, outcome = correction_matching.match(job.corrections, candidates, job.source.aliases)
    storage.write(job.staging.path(_OUTCOME), msgspec.msgpack.encode(outcome))
    found = InputRow.new(
        len(matches),
        source=[one.source for one in matches],
        digest=[one.digest for one in matches],
        age=[one.age for one in matches],
        correction=list(matches.values()),
    )
    (where,) = job.staging.save([found])
    return [CorrectionTask(task.batches, where) for task in tasks]


def apply_corrections(job: Job, task: CorrectionTask) -> list[ReadResult]:
    """Drops and relabels the rows of one task."""
    table, matches = _load(job, task), job.staging.load(InputRow, filter(None, [task.named]))
    table = rows.put(table, correction=rows.look_up(table, matches, "source", "digest", "age")[1]["correction"])
    return [ReadResult(job.save([row_status.decide(job, table)]), {})]


def read_outcome(job: Job) -> Outcome:
    """Returns what `match_corrections` found."""
    data = storage.read(job.staging.path(_OUTCOME)) if job.corrections else None
    return msgspec.msgpack.decode(data, type=Outcome) if data else Outcome()


def _load(job: Job, task: CorrectionTask) -> Rows:
    return job.staging.load(InputRow, (batch.where for batch in task.batches))
