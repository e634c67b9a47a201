"""Stops a build whose result would be worse than no new version."""

import collections
import logging
from collections.abc import Iterable, Mapping

from beam_pipeline.job import Job
from beam_pipeline.staging.batches import REJECTS_SHOWN, RowBatch
from beam_pipeline.steps.ingest import ReadResult
from beam_pipeline.steps.plan.statistics import Statistics
from shardmill.errors import ShardmillError
from shardmill.format import examples
from shardmill.options import as_list
from shardmill.text import abbreviate, printable

_LOG = logging.getLogger(__name__)


def enough_was_read(job: Job, ingested: list[ReadResult]) -> list[RowBatch]:
    """Returns all the batches, unless they hold too few records or too many rejects."""
    batches = [batch for result in ingested for batch in result.batches]
    accepted, rejected = sum(batch.accepted for batch in batches), sum(batch.rejected for batch in batches)
    _LOG.info("Ingest: %d inputs were accepted and %d rejected.", accepted, rejected)
    dropped = sum(batch.dropped for batch in batches)
    if dropped and not accepted:
        options = job.options
        causes = [
            *as_list(options.corrections),
            *(f"--{name}={value}" for name in ("where", "transform") if (value := getattr(options, name))),
        ]
        raise ShardmillError(f"{' or '.join(causes)} drops all that can be read. Check it. Nothing was published.")
    if not accepted and not rejected:
        raise ShardmillError(f"{job.source.root} holds nothing to build from. Check --input. Nothing was published.")
    if not accepted or rejected > job.options.rejects_allowed(accepted + rejected + dropped * bool(job.options.limit)):
        examples = sorted(example for batch in batches for example in batch.rejects)[:REJECTS_SHOWN]
        raise ShardmillError(
            f"{rejected:,} of {accepted + rejected:,} inputs were rejected"
            + (f", which is more than --max_rejected={job.options.max_rejected}" if accepted else "")
            + ". Nothing was published. For example:\n"
            + "".join(f"  {printable(source)}: {printable(reason)}\n" for source, reason in examples)
            + "".join(f"Warning: {printable(warning)}\n" for warning in job.warnings)
            + ("Fix them, or raise --max_rejected." if accepted else "Fix them and build again.")
        )
    if job.previous and (accepted + dropped) * 2 < job.previous.records and not job.options.force:
        raise ShardmillError(
            f"This build has {accepted:,} records and version {job.previous.version} has {job.previous.records:,}. "
            f"Is all of {job.source.root} there, and its disk mounted? If the loss is meant, add --force. "
            "Nothing was published."
        )
    return batches


def enough_is_kept(job: Job, changes: Mapping[str, int]) -> None:
    """Stops a build in which new records hide the loss of most old ones, as when --input is another dataset's."""
    previous = job.previous
    if previous is None or job.options.force:
        return
    # Within one input, new content under an old name is an edit. In another input the name is a coincidence.
    lost = changes["removed"] + (0 if job.has_same_input(previous) else changes["replaced"])
    if lost * 2 > previous.records:
        raise ShardmillError(
            f"{lost:,} of the {previous.records:,} records of version {previous.version} are not in {job.source.root}. "
            f"Is that the right --input for {job.output}? If they are meant to be replaced, add --force. "
            "Nothing was published."
        )


def no_class_vanishes(job: Job, stats: Statistics) -> None:
    """Stops a build that has lost all the images of a class, unless a correction or an edit to the recipe says so."""
    previous = job.previous
    if not (previous and job.target.is_one_class and previous.target == job.target.name) or job.options.force:
        return
    before = {name: sum(split.classes.get(name, 0) for split in previous.splits.values()) for name in previous.labels}
    remaining = {*stats.per_label, *stats.input_labels, *stats.dropped_labels}
    # A class whose images have all got other labels has been renamed, and one image may simply be deleted.
    gone = [name for name, count in before.items() if count > 1 and name not in remaining]
    lost = stats.changes["removed"] + max(0, stats.rejected - previous.rejected)
    if (gone := [name for name in gone if before[name] <= lost]) and job.has_same_parts(previous) is not False:
        raise ShardmillError(
            f"No image is left of {abbreviate(gone)}, which version {previous.version} has. Is all of "
            f"{job.source.root} there? If the loss is meant, add --force. Nothing was published."
        )


def holdout_divides(job: Job, stats: Statistics) -> None:
    """Stops a build whose --holdout takes nothing or everything. A small --limit may leave none of it."""
    options, held_out = job.options, stats.records["test"]
    if options.holdout and not options.force and held_out in (stats.records.total(), -1 if options.limit else 0):
        raise ShardmillError(
            f"--holdout={options.holdout} holds for {'every' if held_out else 'no'} record. Check its values and their "
            "case. If that is meant, add --force. Nothing was published."
        )


def enough_is_left_to_learn(job: Job, stats: Statistics) -> None:
    """Stops a build that would drop most of train as leaks, unless the last version was forced to."""
    previous, leaks = job.previous, stats.dropped["leaks"]
    learnt = ("train", "eval") if job.keeps_test else ("train",)
    left = sum(stats.records[name] for name in learnt)
    left_before = sum(split.records for name, split in previous.splits.items() if name in learnt) if previous else 0
    was_forced = previous is not None and previous.dropped.get("leaks", 0) > left_before
    if leaks > left and not (job.options.force or was_forced):
        is_own = job.split == "input" or job.keeps_own_test
        whose = "The input's own" if is_own else "The"
        fix = f"To split afresh, give {'--split=70/30 ' if is_own else ''}--resplit."
        fix = "Make --holdout take whole groups." if job.options.holdout else fix
        raise ShardmillError(
            f"{whose} split leaks: {leaks:,} of the {leaks + left:,} images to learn "
            "from are copies of held-out images or share their group. "
            f"{fix} To drop them all, add --force. To keep the split as it "
            "is, as for a benchmark, give --duplicates=keep. Nothing was published."
        )


def classes_are_distinct(job: Job, class_ids: Iterable[tuple[str, str, str]]) -> None:
    """Stops a build whose shards give one name to two class ids. Takes each name, folder of shards and id."""
    ids = collections.defaultdict(set)
    for name, folder, number in class_ids:
        ids[name, folder].add(number)
    for (name, _), numbers in sorted(ids.items()):
        if len(numbers) > 1:
            raise ShardmillError(
                f"In {job.source.root} the classes {abbreviate(sorted(numbers))} are all called {name!r}. To keep them "
                f"apart, give --label_column={examples.CLASS_ID_KEY}. To join them, give "
                f"--label_column={examples.CLASS_NAME_KEY}. Nothing was published."
            )
