"""Notices a column, such as a patient's id, whose rows should share a split."""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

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
# A column whose name says nothing is judged by its values. These bound the time that it takes.
_MOST_COLUMNS_JUDGED, _MOST_ROWS_JUDGED, _FEWEST_VALUES_JUDGED = 20, 50_000, 10
_SLACK = 1.1  # A tenth of the groups may be exceptions.


def looks_like_group_column(column: str) -> bool:
    """Whether a column's name is one such as patient_id."""
    name = simplified(column)
    return bool(_GROUP_COLUMN.fullmatch(name) or _ID.fullmatch(column)) and not _OF_A_CLASS.search(name)


@dataclasses.dataclass
class _Values:
    """The values of one column, and the splits and labels that go with them."""

    rows: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    with_subsets: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    with_labels: set[tuple[str, tuple[str, ...]]] = dataclasses.field(default_factory=set)
    rows_seen: int = 0
    runs: int = 0  # Of neighbouring rows with one value.

    @property
    def is_the_class(self) -> bool:
        """Whether the values only spell the labels in another way."""
        return len(self.rows) == len(self.with_labels) == len({labels for _, labels in self.with_labels})

    @property
    def look_like_ids(self) -> bool:
        """Whether there are many values, and most rows share theirs with a few others."""
        count, rows = len(self.rows), self.rows.total()
        shared = sum(number for number in self.rows.values() if number > 1)
        if count < max(_FEWEST_VALUES_JUDGED, math.sqrt(rows)) or 2 * shared < rows:
            return False
        # A number may be an age or a width. It counts if its rows are neighbours, or have one label.
        is_text = not all(value.lstrip("-").isdigit() for value in self.rows)
        return is_text or min(self.runs, len(self.with_labels)) <= _SLACK * count


class GroupSearch:
    """Takes a table's columns chunk by chunk, and finds those that are likely to name groups."""

    def __init__(self) -> None:
        self._columns: dict[str, _Values] = collections.defaultdict(_Values)

    def columns_to_see(self, names: Sequence[str], kinds: Mapping[str, str | None]) -> list[str]:
        """Returns the columns that are named as groups are, or else those that can be judged by their values."""
        possible = [name for name, kind in kinds.items() if kind in ("int", "text")]
        return list(filter(looks_like_group_column, names)) or [
            name
            for name in possible[:_MOST_COLUMNS_JUDGED]
            if self._columns[name].rows_seen < _MOST_ROWS_JUDGED and not _OF_A_CLASS.search(simplified(name))
        ]

    def see(self, column: str, values: list[str], subsets: Iterable[str], labels: Iterable[Sequence[str]]) -> None:
        """Takes one chunk of a column, with each row's predefined split and labels."""
        seen = self._columns[column]
        seen.rows_seen += len(values)
        seen.runs += sum(1 for _ in itertools.groupby(filter(None, values)))
        for value, subset, own_labels in zip(values, subsets, labels, strict=True):
            if value and (value in seen.rows or len(seen.rows) < _MOST_VALUES):
                seen.rows[value] += 1
                seen.with_subsets.add((value, subset))
                if len(seen.with_labels) < 2 * _MOST_VALUES:
                    seen.with_labels.add((value, tuple(own_labels)))

    def hints(self, keeps_own_split: bool, has_classes: bool) -> Iterator[str]:
        """Yields a warning for each likely group whose values would lie on both sides of the split."""
        found = {name: seen for name, seen in self._columns.items() if not (has_classes and seen.is_the_class)}
        # Of several that look like ids, such as a house and its street, the one with most values is the group.
        by_values = sorted(
            (name for name in found if found[name].look_like_ids), key=lambda name: -len(found[name].rows)
        )
        for column in list(filter(looks_like_group_column, found)) or by_values[:1]:
            seen = found[column]
            places = collections.Counter(value for value, _ in seen.with_subsets) if keeps_own_split else seen.rows
            repeated = sum(count > 1 for count in places.values())
            if repeated and len(seen.rows) >= _FEWEST_VALUES:
                where = (
                    "lie in two of the predefined splits"
                    if keeps_own_split
                    else "have several rows, which may land in different splits"
                )
                flags = flag("group", column) + (" --split=70/30" if keeps_own_split else "")
                yield (
                    f"{repeated:,} values of the column {column!r} {where}. To keep the rows of each together, give "
                    f"{flags}, with --resplit if the dataset is built already. --group=none ends this warning."
                )
