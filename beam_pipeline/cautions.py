"""What a user should hear about a dataset that was nevertheless published."""

import itertools
from collections.abc import Iterator

from beam_pipeline.plan.layout import Draft
from beam_pipeline.plan.tally import Member
from shardmill.text import natural_key, some

CONFLICTS = {
    "two_labels": "the same picture appears under two labels",
    "picture_in_two_splits": "the same picture lies in two splits, as the input's own split, the order, a group or "
    "an earlier version demands",
    "group_in_two_splits": "a group lies in two splits, as the input's own split or an earlier version demands",
    "moved": "a picture changed split, as the input's own split or the order demands",
}


def sets(members: list[Member]) -> list[list[Member]]:
    return [list(together) for _, together in itertools.groupby(members, lambda member: member.shared)]


def about(draft: Draft) -> Iterator[str]:
    tally, per_label = draft.tally, draft.tally.per_label
    for name, text in CONFLICTS.items():
        if name in tally.members:
            example = some([member.source for member in sets(tally.members[name])[0]], 3)
            yield f"In {tally.conflicts[name]:,} of the records {text}. For example: {example}."
    if lone := [label for label in draft.labels if per_label[label] == 1]:
        yield f"These labels have a single record, so they cannot be both learnt and evaluated: {some(lone)}."
    if empty := sorted(tally.label_folders - per_label.keys(), key=natural_key):
        yield f"These label folders hold no usable image: {some(empty)}."
    if len(per_label) == 1 and draft.labels:
        yield f"Every record has the label {some(list(per_label))}. Is --input one folder too high or too low?"
    for name in draft.splits:
        if name not in tally.classes:
            yield f"The {name} split is empty: there are too few records or groups to fill it."
