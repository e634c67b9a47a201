"""What a user should hear about the corrections: rows that match nothing, and those that are no longer in use."""

import collections
from collections.abc import Iterator

from beam_pipeline import corrections_file
from beam_pipeline.job import Job
from beam_pipeline.steps.reconcile.correction_matching import Outcome
from shardmill.format import stored_corrections
from shardmill.format.manifest import Dataset
from shardmill.format.stored_corrections import KEEP, Correction
from shardmill.text import abbreviate, counted


def completed(job: Job, input_labels: set[str], outcome: Outcome) -> Outcome:
    """Returns the outcome of matching, with the warnings and notes that need the whole dataset or the last version."""
    before = stored_corrections.read(Dataset(job.output, job.previous)) if job.previous else []
    gone = list(_missing(before, outcome.in_use))
    withdrawn = list(_missing(gone, outcome.taken_back))
    warnings, notes = [*_unmatched(job, input_labels, outcome), *outcome.warnings], list(outcome.notes)
    if withdrawn:
        names = abbreviate([one.source or one.label or one.digest for one in withdrawn])
        stored = job.path(f"v{job.claim.after}/{stored_corrections.NAME}")
        warnings.append(
            f"This build withdraws {counted(len(withdrawn), 'correction')} of the last version: {names}. If that is "
            f"not meant, give --corrections for every file, or for their folder. {stored} has a copy of each."
        )
    if len(gone) > len(withdrawn):
        notes.append(f"Rows that say keep took back {counted(len(gone) - len(withdrawn), 'correction')}.")
    return Outcome(outcome.in_use, outcome.taken_back, outcome.unmatched, notes, warnings)


def _missing(before: list[Correction], now: list[Correction]) -> Iterator[Correction]:
    """Yields the earlier corrections whose image or class has none now. An image may have been renamed or edited."""
    old_names, new_names = ({_name(one) for one in side} for side in (before, now))
    renamed = collections.Counter(one.digest for one in now if one.digest and _name(one) not in old_names)
    for one in before:
        if _name(one) not in new_names:
            renamed[one.digest] -= 1
            if renamed[one.digest] < 0:
                yield one


def _name(one: Correction) -> tuple[bool, str]:
    return one.is_about_an_image, one.source or one.digest or one.label


def _unmatched(job: Job, input_labels: set[str], outcome: Outcome) -> list[str]:
    classes, lost = {label.strip() for label in input_labels}, set(outcome.unmatched)
    unmatched = [
        entry
        for number, entry in enumerate(job.corrections, 1)
        if entry.correction.action != KEEP
        and (number in lost if entry.correction.is_about_an_image else entry.correction.label not in classes)
    ]
    names = abbreviate(list(map(str, unmatched)), 10)
    warning = (
        f"These rows of {corrections_file.files_of(unmatched)} match nothing: {names}. "
        "Spell a source as the report does, and a label as the input does. A row with a digest needs that image, "
        "unedited."
    )
    return [warning] if unmatched else []
