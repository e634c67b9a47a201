"""What a user should hear about a dataset that is nevertheless published.

A new check is a function from the plan to its warnings, and a line in CHECKS.
"""

from collections.abc import Callable, Iterator

from beam_pipeline.steps.plan.version_plan import VersionPlan
from shardmill.text import natural_key, some

_CONFLICTS = {
    "two_labels": "the same picture appears under two labels",
    "picture_in_two_splits": "the same picture lies in two splits, as the input's own split, the order, a group or "
    "an earlier version demands",
    "group_in_two_splits": "a group lies in two splits, as the input's own split or an earlier version demands",
    "moved": "a picture changed split, as the input's own split or the order demands",
}


def _conflicts(plan: VersionPlan) -> Iterator[str]:
    for name, text in _CONFLICTS.items():
        if sets := plan.tally.sets(name):
            example = some([member.source for member in sets[0]], 3)
            yield f"In {plan.tally.conflicts[name]:,} of the records {text}. For example: {example}."


def _lone_labels(plan: VersionPlan) -> Iterator[str]:
    per_label = plan.tally.per_label
    if lone := [label for label in plan.labels if per_label[label] == 1]:
        yield f"These labels have a single record, so they cannot be both learnt and evaluated: {some(lone)}."


def _empty_label_folders(plan: VersionPlan) -> Iterator[str]:
    if empty := sorted(plan.tally.label_folders - plan.tally.per_label.keys(), key=natural_key):
        yield f"These label folders hold no usable image: {some(empty)}."


def _one_label(plan: VersionPlan) -> Iterator[str]:
    labels = list(plan.tally.per_label)
    if len(labels) == 1 and plan.labels:
        yield f"Every record has the label {some(labels)}. Is --input one folder too high or too low?"


def _empty_splits(plan: VersionPlan) -> Iterator[str]:
    for name in plan.splits:
        if name not in plan.tally.classes:
            yield f"The {name} split is empty: there are too few records or groups to fill it."


CHECKS: list[Callable[[VersionPlan], Iterator[str]]] = [
    _conflicts,
    _lone_labels,
    _empty_label_folders,
    _one_label,
    _empty_splits,
]


def warnings(plan: VersionPlan) -> list[str]:
    """The warnings of every check."""
    return [warning for check in CHECKS for warning in check(plan)]
