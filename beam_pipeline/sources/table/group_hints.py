"""Notices a column, such as a patient's id, whose rows should share a split."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence

from beam_pipeline.sources.advice import flag
from beam_pipeline.sources.table.columns import simplified

_GROUP_NOUNS = (
    "patient|subject|participant|person|user|sender|author|artist|photographer|speaker|customer|driver|individual|"
    "lesion|case|study|series|slide|video|clip|sequence|session|scene|group"
)
_GROUP_COLUMN = re.compile(rf"({_GROUP_NOUNS})(id|uid|no|nr|num|number|name|code)?|.*instanceuid")
_ID = re.compile(r"(?i:.+[\s_.-]u?id)|.*[a-z]U?I[Dd]")
_OF_A_CLASS = re.compile("class|label|category|target")
_MOST_VALUES = 100_000  # Of each column, which bounds the memory.
_FEWEST_VALUES = 3


def looks_like_group_column(column: str) -> bool:
    """Whether a column's name is one such as patient_id."""
    name = simplified(column)
    return bool(_GROUP_COLUMN.fullmatch(name) or _ID.fullmatch(column)) and not _OF_A_CLASS.search(name)


class GroupCandidate:
    """The values of one such column, and what goes with them."""

    def __init__(self) -> None:
        self._records: collections.Counter[str] = collections.Counter()
        self._with_parts: set[tuple[str, str]] = set()
        self._with_labels: set[tuple[str, tuple[str, ...]]] = set()

    def see(self, values: Iterable[str], parts: Iterable[str], labels: Iterable[Sequence[str]]) -> None:
        """Takes one chunk of rows."""
        for value, part, own_labels in zip(values, parts, labels, strict=True):
            if value and (value in self._records or len(self._records) < _MOST_VALUES):
                self._records[value] += 1
                self._with_parts.add((value, part))
                if len(self._with_labels) < 2 * _MOST_VALUES:
                    self._with_labels.add((value, tuple(own_labels)))

    def hint(self, column: str, keeps_own_split: bool) -> Iterator[str]:
        """Yields a warning, if the values would lie on both sides of the split."""
        values = len(self._records)
        is_the_label = values == len(self._with_labels) == len({labels for _, labels in self._with_labels})
        places = collections.Counter(value for value, _ in self._with_parts) if keeps_own_split else self._records
        repeated = sum(count > 1 for count in places.values())
        if repeated and values >= _FEWEST_VALUES and not is_the_label:
            where = (
                "lie in two parts of the input's own split"
                if keeps_own_split
                else "have several rows, which the split may part"
            )
            flags = flag("group", column) + (" --split=70/30" if keeps_own_split else "")
            yield (
                f"{repeated:,} values of the column {column!r} {where}. To keep the rows of each together, give "
                f"{flags}, with --resplit if the dataset is built already. --group=none ends this warning."
            )
