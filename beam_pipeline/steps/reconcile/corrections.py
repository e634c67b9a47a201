"""Applies `--corrections`. Workers collect the rows that a rule may be about, and one worker matches the rules."""

import dataclasses
import functools
from typing import Any

import msgspec
import numpy as np

from beam_pipeline.corrections_file import normalise_source
from beam_pipeline.job import Job
from beam_pipeline.staging import batches, partitions, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.row_types import InputRow, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.ingest import ReadResult
from beam_pipeline.steps.reconcile import rule_matching
from beam_pipeline.steps.reconcile.rule_matching import Candidate, Outcome
from shardmill import storage
from shardmill.storage import Range

_OUTCOME = "corrections-outcome"  # A fixed name, so that publishing finds it. Each attempt writes the same bytes.
_INPUTS = (Status.PRESENT, Status.REJECTED)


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
    """Stages the rows, of today and of earlier versions, whose name or digest a rule has."""
    table, aliases = _load(job, task), job.source.aliases
    names = {name for rule in job.rules for name in rule_matching.possible_names(rule.correction.source, aliases)}
    is_named = np.array([normalise_source(source) in names for source in table["source"].to_pylist()], bool)
    has_digest = rows.isin(table, "digest", *{rule.correction.digest for rule in job.rules} - {""})
    found = table.filter((is_named | has_digest) & rows.isin(table, "status", *_INPUTS, Status.REMOVED))
    return [CorrectionTask(task.batches, *job.staging.save([found]))]


def match_rules(job: Job, tasks: list[CorrectionTask]) -> list[CorrectionTask]:
    """Decides which image each rule is about, and hands the matches to every task."""
    table = job.staging.load(InputRow, filter(None, (task.named for task in tasks)))
    table = rows.put(table, label=list(map(job.target.describe, table["label"].to_pylist())))
    candidates = list(map(Candidate._make, rows.tuples(table, *Candidate._fields)))
    matches, outcome = rule_matching.match(job.rules, candidates, job.source.aliases)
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


def apply_rules(job: Job, task: CorrectionTask) -> list[ReadResult]:
    """Drops and relabels the rows of one task."""
    table, matches = _load(job, task), job.staging.load(InputRow, filter(None, [task.named]))
    table = rows.put(table, correction=rows.look_up(table, matches, "source", "digest", "age")[1]["correction"])
    inputs, others = rows.partition(table, rows.isin(table, "status", *_INPUTS))
    return [ReadResult(job.save([rows.concat(corrected(job, inputs), others)]), {})]


def corrected(job: Job, table: Rows) -> Rows:
    """Returns today's rows under the rule that `correction` names, or else under the rules about their classes."""
    rules, by_class = job.rules, functools.cache(job.target.corrected)
    changes: list[dict[str, Any]] = []
    for label, number in rows.tuples(table, "label", "correction"):
        new_label = rules[number - 1].label or None if number else by_class(label)
        if new_label is None:
            changes.append(
                {"status": Status.DROPPED, "reason": f"the corrections drop it{'' if number else 's class'}"}
            )
        else:
            changes.append({} if new_label == label else {"label": new_label, "input_label": label})
    return rows.update(table, changes)


def read_outcome(job: Job) -> Outcome:
    """Returns what `match_rules` found."""
    data = storage.read(job.staging.path(_OUTCOME)) if job.rules else None
    return msgspec.msgpack.decode(data, type=Outcome) if data else Outcome()


def _load(job: Job, task: CorrectionTask) -> Rows:
    return job.staging.load(InputRow, (batch.where for batch in task.batches))
