"""Stops a build whose pixels or labels, seen as a whole, show that they have been misread.

Each check is a function from the plan and the options to its problems. --force publishes the dataset with them as
warnings, and a later build does not stop for one that the last version had.
"""

import collections
import unicodedata
from collections.abc import Callable, Iterator

from beam_pipeline.job import Job
from beam_pipeline.options import BuildOptions
from beam_pipeline.steps.plan.version_plan import VersionPlan
from shardmill.errors import ShardmillError
from shardmill.images import pictures
from shardmill.text import abbreviate


def bit_depth(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    """A first build takes the depth from a sample, which may not have shown it."""
    deep = plan.stats.deep_bits
    dark = [bits for bits in deep if bits <= options.bit_depth - 2]
    if clipped := sum(count for bits, count in deep.items() if bits > options.bit_depth):
        yield (
            f"Some images are clipped to white. {clipped:,} use more than {options.bit_depth} bits, so build with "
            f"--bit_depth={pictures.depth_for(max(deep))}."
        )
    elif sum(deep[bits] for bits in dark) > 0.9 * deep.total() and pictures.depth_for(max(dark)) < options.bit_depth:
        depth = pictures.depth_for(max(dark))
        yield (
            f"The images are stored nearly black. {sum(deep[bits] for bits in dark):,} are saved with 16 bits but hold "
            f"{depth}-bit values, so build with --bit_depth={depth}."
        )


def spellings(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    """Single letters such as `a` and `A` are meant to be two classes."""
    alike = collections.defaultdict(list)
    for name in sorted(plan.stats.per_label):
        alike[" ".join(unicodedata.normalize("NFKC", name).casefold().split())].append(name)
    if found := [names for plain, names in alike.items() if len(plain) > 1 and names[1:]]:
        shown = abbreviate([" and ".join(map(repr, names)) for names in found])
        yield (
            f"Some classes differ only in case or spacing. They are {shown}. Spell each in one way, or rename the "
            "others in the recipe or by a correction."
        )


def multi_hot_lists(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    """Such a list would give every image the tags 0 and 1."""
    per_label = plan.stats.per_label
    are_yes_and_no = set(map(str.lower, per_label)) in ({"0", "1"}, {"false", "true"}, {"0.0", "1.0"})
    if options.target == "tags" and are_yes_and_no and per_label.total() > 1.5 * plan.stats.records.total():
        yield (
            "The labels seem to be multi-hot lists such as [1, 0, 1]. Most records have both of the only tags, "
            f"{' and '.join(sorted(per_label))}. Give each image a list of its tags' names, or give each tag a column "
            "and name those as --label_column=a,b,c."
        )


Check = Callable[[VersionPlan, BuildOptions], Iterator[str]]
CHECKS: list[Check] = [bit_depth, spellings, multi_hot_lists]


def refuse(job: Job, plan: VersionPlan) -> None:
    """Raises for the first problem that is new. A problem's first sentence says which kind it is."""
    known = {_kind(warning) for warning in job.previous.warnings} if job.previous else set()
    checks = (check for check in CHECKS if not (check is bit_depth and job.recipe.options.get("bit_depth") == 16))
    for problem in () if job.options.force else (one for check in checks for one in check(plan, job.options)):
        if _kind(problem) not in known:
            raise ShardmillError(f"{problem} If it is meant, add --force. Nothing was published.")


def _kind(problem: str) -> str:
    return problem.partition(". ")[0]
