"""Notices a field, such as a patient's id, whose items should share a split."""

import collections
import itertools
import math
import re
from collections.abc import Sequence

from beam_pipeline.sources.tables.columns import simplified

_GROUP_NOUNS = (
    "patient|subject|participant|person|user|sender|author|artist|photographer|speaker|customer|driver|individual|"
    "lesion|case|study|series|slide|video|clip|sequence|session|scene|group"
)
_GROUP_COLUMN = re.compile(rf"({_GROUP_NOUNS})(id|uid|no|nr|num|number|name|code)?|.*instanceuid")
_ID = re.compile(r"(?i:.+[\s_.-]u?id)|.*[a-z]U?I[Dd]")
_OF_A_CLASS = re.compile("class|label|category|target")
_FEWEST_VALUES, _FEWEST_IDS = 3, 10
_SLACK = 1.1  # A tenth of the groups may be exceptions.


def is_named_as_group(field: str) -> bool:
    """Whether a field's name is one such as patient_id."""
    return bool(_GROUP_COLUMN.fullmatch(simplified(field)))


def looks_like_group(field: str, values: Sequence[str], labels: Sequence[str], are_classes: bool) -> bool:
    """Takes the value and the label of some items, and judges a field by its name and by those."""
    counts = collections.Counter(filter(None, values))
    pairs = {(value, label) for value, label in zip(values, labels, strict=True) if value}
    is_the_class = are_classes and len(counts) == len(pairs) == len({label for _, label in pairs})
    if is_the_class or _OF_A_CLASS.search(simplified(field)) or not _FEWEST_VALUES <= len(counts) < counts.total():
        return False
    if is_named_as_group(field) or _ID.fullmatch(field):
        return True
    shared = sum(number for number in counts.values() if number > 1)
    if len(counts) < max(_FEWEST_IDS, math.sqrt(counts.total())) or 2 * shared < counts.total():
        return False
    if any(re.fullmatch(r"-?[0-9]*\.[0-9]+", value) for value in counts):
        return False
    # A number may be an age or a width. It counts if its rows are neighbours, or have one label.
    runs = sum(1 for _ in itertools.groupby(filter(None, values)))
    is_text = not all(value.lstrip("-").isdigit() for value in counts)
    return is_text or min(runs, len(pairs) if any(labels) else runs) <= _SLACK * len(counts)
