"""Counts the images and groups that lie in two splits, and names the rule that put them there and its fix."""

from beam_pipeline.job import Job
from beam_pipeline.options import SPLITS
from beam_pipeline.steps.plan.statistics import PARTED_OTHERWISE, Statistics
from shardmill.format.manifest import Leak

_CAUSES = {
    "input": "The input's own split put them there. To split afresh, give --split=70/30 --resplit.",
    "order": "--split_by=order put them there. Leave it out, and give --resplit.",
    "history": "They were there in an earlier version, and no image moves. To split afresh, give --resplit.",
    "groups": "They are in different groups, and groups stay whole. Join those groups in the input, with --resplit.",
}
_FIX_BY_DROPPING = " --duplicates=auto drops the confirmed copies and the groups of held-out images from train."


def find_leaks(job: Job, stats: Statistics) -> list[Leak]:
    """Returns one entry for each cause that applies."""
    pinned_by = (
        "input" if job.split == "input" or job.keeps_test else "order" if job.options.split_by == "order" else "history"
    )
    kinds = [("pictures", "picture_in_two_splits", pinned_by)]
    if pinned_by == "history":
        kinds = [("pictures", PARTED_OTHERWISE, "history"), ("pictures", "parted_by_groups", "groups")]
    kinds.append(("groups", "group_in_two_splits", pinned_by))
    return [_leak(job, stats, *one) for one in kinds if one[1] in stats.kinds]


def _leak(job: Job, stats: Statistics, of: str, kind: str, cause: str) -> Leak:
    records = {split: stats.kinds[kind][split] for split in reversed(SPLITS) if stats.kinds[kind][split]}
    shares = [f"{count:,} of {stats.records[split]:,} {split} records" for split, count in records.items()]
    copy = "a copy or near-duplicate" if job.finds_near_duplicates else "a copy"
    what = f"have {copy} in another split" if of == "pictures" else "belong to a group that is also in another split"
    effect = "Scores leave out those that resemble train." if job.source.has_images else "That flatters the score."
    if job.drops_leaks and job.source.has_images:
        effect = f"Train holds no confirmed copy of a held-out image. {effect}"
    message = (
        f"{' and '.join(shares)} {what}, such as {stats.example(kind)}. {effect} "
        f"{_CAUSES[cause]}{'' if job.drops_leaks else _FIX_BY_DROPPING}"
    )
    return Leak(of, cause, records, message)
