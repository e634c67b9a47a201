"""Which type each of a table's columns has, and its values in the form that an Example stores."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.sources.tables import times
from shardmill.errors import ShardmillError

# A leading zero or plus marks a code, such as 007, and that stays text.
_WHOLE = r"-?(0|[1-9][0-9]{0,17})"
_SPELLINGS = {
    "bool": r"(?i:true|false)",
    "int": _WHOLE,
    "float": rf"({_WHOLE}(\.[0-9]*)?|-?\.[0-9]+)([eE][-+]?[0-9]+)?",
}
_ALMOST_A_NUMBER = r"[^\pL]*\pN[^\pL]*"  # Digits and no letters, such as 1,5 or (2.5).
_CODE = r"[0-9]+|[0-9]+([-/:][0-9]+)+"  # Such as 007 or a date, which nobody expects to become a number.
_GAPS = ["", "nan", "na", "n/a", "#n/a", "<na>", "null", "none"]  # Among numbers, these are missing values.
_KINDS = [
    ("bool", pa.types.is_boolean),
    ("int", pa.types.is_integer),
    ("float", pa.types.is_floating),
    ("text", lambda kind: pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)),
    ("bytes", lambda kind: is_bytes(kind)),
    ("time", lambda kind: pa.types.is_timestamp(kind) or pa.types.is_date(kind)),
    ("", pa.types.is_null),
]
_UNTYPED = b"untyped"
_STORED = {"bool": pa.int64(), "int": pa.int64(), "float": pa.float64(), "text": pa.string(), "bytes": pa.binary()}


@dataclasses.dataclass
class ColumnType:
    """The type of one column, computed from one chunk after another."""

    name: str
    kind: str = ""
    is_list: bool = False
    rounded: float | None = None  # A value that float32 changes.
    numeric_lead: int = 0  # Cells that look like numbers, less those that do not.
    odd_number: str = ""
    time_lead: int = 0  # Cells that are spelled as times, less those that are not.
    odd_time: str = ""
    date_orders: dict[frozenset[str], str] = dataclasses.field(default_factory=dict)  # An example of each.

    def see(self, column: pa.ChunkedArray, is_untyped: bool) -> None:
        """Takes in one chunk of the column. If its file holds only text, the type follows from the spelling."""
        values = plain(column).drop_null()
        if is_untyped and len(values):
            values = values.filter(pc.invert(_are_gaps(values)))
        if not len(values):
            return
        is_list = _is_list(values.type)
        values = pc.list_flatten(values) if is_list else values
        if values.null_count:
            raise ShardmillError(f"Column {self.name!r} has a list with a missing value in it. Fill or drop it.")
        kind = self._kind_from_text(values) if is_untyped else self._arrow_kind(values)
        if kind == "time" and is_list:
            raise ShardmillError(f"Column {self.name!r} has lists of times. Drop it, or convert them to text.")
        kind = "time" if kind == "text" and not is_list and self._are_times(values) else kind
        if self.kind and is_list != self.is_list:
            raise ShardmillError(f"Column {self.name!r} mixes lists with single values. Make them all lists.")
        self.kind, self.is_list = self._widened(kind, is_untyped), is_list
        if kind in ("int", "float") and self.rounded is None:
            numbers = _parsed(values, "float" if is_untyped else None).to_numpy().astype(np.float64)
            with np.errstate(over="ignore"):
                changed = numbers[(numbers.astype(np.float32) != numbers) & ~np.isnan(numbers)]
            self.rounded = float(changed[0]) if len(changed) else None

    def _are_times(self, values: pa.ChunkedArray) -> bool:
        values = pc.utf8_trim_whitespace(values.cast(pa.string()))
        values = values.filter(pc.not_equal(values, ""))
        spelled = _matches(values, times.SPELLING)
        self.time_lead += 2 * len(values.filter(spelled)) - len(values)
        odd = values.filter(pc.invert(spelled))[:1].to_pylist()
        for text in () if odd else values.unique().to_pylist():
            self.date_orders.setdefault(times.orders(text), text)
            odd += [] if times.is_time(text) else [text]
        self.odd_time = self.odd_time or next(iter(odd), "")
        return not odd and (bool(len(values)) or self.kind == "time")

    def date_order(self, given: str | None) -> str | None:
        """Returns which comes first in a column of times, the day or the month. Raises if that is in doubt."""
        shown = {min(orders): text for orders, text in self.date_orders.items() if len(orders) == 1}
        if len(shown) > 1:
            raise ShardmillError(
                f"Column {self.name!r} has both {shown['dmy']!r} and {shown['mdy']!r}, so its days and months have "
                "been mixed up. Write its dates as 2026-06-30."
            )
        if (unclear := self.date_orders.get(frozenset(("dmy", "mdy")))) and not (shown or given):
            raise ShardmillError(
                f"Column {self.name!r} has dates such as {unclear!r}, whose day and month could be swapped. Give "
                "--date_order=dmy if the day comes first, and --date_order=mdy if the month does."
            )
        return next(iter(shown), given)

    def _arrow_kind(self, values: pa.ChunkedArray) -> str:
        kind = next((kind for kind, matches in _KINDS if matches(values.type)), None)
        if kind is None or (values.type == pa.uint64() and (pc.max(values).as_py() or 0) >= 2**63):
            raise ShardmillError(
                f"Column {self.name!r} has the type {values.type}, which an Example cannot hold. Drop it, or convert "
                "it to 64-bit integers, booleans, floats, times, text or bytes, or lists of one of them."
            )
        return kind

    def _kind_from_text(self, values: pa.ChunkedArray) -> str:
        values = pc.utf8_trim_whitespace(values)
        others = values.filter(pc.invert(_matches(values, _SPELLINGS["float"])))
        almost = pc.and_not(_matches(others, _ALMOST_A_NUMBER), _matches(others, _CODE))
        self.numeric_lead += len(values) - 2 * (len(others) - len(others.filter(almost)))
        if len(others):
            self.odd_number = self.odd_number or others[0].as_py()
        return next((kind for kind, form in _SPELLINGS.items() if pc.all(_matches(values, form)).as_py()), "text")

    def _widened(self, kind: str, is_untyped: bool) -> str:
        kinds = {self.kind, kind} - {""}
        if len(kinds) < 2:
            return self.kind or kind
        if kinds == {"int", "float"}:
            return "float"
        if is_untyped or kinds == {"time", "text"}:
            return "text"
        raise ShardmillError(f"Column {self.name!r} mixes {' and '.join(sorted(kinds))} values. Give it one type.")

    def warning(self) -> str | None:
        """Returns what a user should know about how the column is stored, if anything."""
        if self.kind == "float" and self.rounded is not None:
            with np.errstate(over="ignore"):
                stored = float(np.float32(self.rounded))
            return f"Column {self.name!r} is stored as float32, which changes {self.rounded!r} to {stored!r}."
        if self.kind == "text" and self.odd_time and self.time_lead > 0:
            return f"Column {self.name!r} is stored as text, because {self.odd_time!r} is no date. Correct or empty it."
        if self.kind == "text" and self.odd_number and self.numeric_lead > 0:
            return (
                f"Column {self.name!r} is stored as text, because {self.odd_number!r} is not a plain number. For "
                "numbers, write 1234.5 and leave missing cells empty."
            )
        return None


def untyped(name: str) -> pa.Field:
    """Returns the field for a column of a file that holds only text, as a CSV does."""
    return pa.field(name, pa.string(), metadata={_UNTYPED: b""})


def is_untyped(chunk: pa.Table, name: str) -> bool:
    """Whether a column's type has to follow from the spelling of its values."""
    return name in chunk.schema.names and _UNTYPED in (chunk.field(name).metadata or ())


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _matches(values: pa.ChunkedArray, form: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(values, f"^({form})$")


def _are_gaps(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.is_in(pc.ascii_lower(pc.utf8_trim_whitespace(values)), pa.array(_GAPS))


def _parsed(values: pa.ChunkedArray, kind: str | None) -> pa.ChunkedArray:
    if kind in (None, "text"):
        return values
    values = pc.if_else(_are_gaps(values), None, pc.utf8_trim_whitespace(values))
    return values.cast(pa.bool_() if kind == "bool" else _STORED[kind])


def is_bytes(kind: pa.DataType) -> bool:
    """Whether it is any of Arrow's binary types."""
    return "binary" in str(kind).split("<")[0]


def is_text(column: pa.ChunkedArray) -> bool:
    """Whether its first cells are all text or missing."""
    return all(isinstance(value, str) or value is None or value != value for value in column.slice(0, 1000).to_pylist())


def could_be_names(column: pa.ChunkedArray) -> bool:
    """Whether its cells are single values that could be labels or ids."""
    return not (pa.types.is_nested(column.type) or is_bytes(column.type) or pa.types.is_null(column.type))


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns categories as their values."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def stored_values(chunk: pa.Table, name: str, kind: str, is_list: bool, date_order: str | None) -> list[Any]:
    """Returns a column's cells as Python values of its type, with None where one is missing. Raises ValueError."""
    column = plain(column_in(chunk, name))
    if column.null_count == len(column):
        return [None] * len(column)
    if kind == "time":
        column = column.cast(pa.timestamp("us"), safe=False) if pa.types.is_timestamp(column.type) else column
        cells = column.to_pylist()
        given = (cell for cell in set(cells) if cell and str(cell).strip().lower() not in _GAPS)
        return list(map({cell: times.as_text(times.parsed(cell, date_order)) for cell in given}.get, cells))
    values = _parsed(column, kind if is_untyped(chunk, name) else None)
    return values.cast(pa.list_(_STORED[kind]) if is_list else _STORED[kind], safe=False).to_pylist()


def column_in(chunk: pa.Table, name: str | None) -> pa.ChunkedArray:
    """Returns a column, or nulls if there is none. A chunk of JSON Lines may lack one that other chunks have."""
    return chunk[name] if name and chunk.schema.get_field_index(name) >= 0 else pa.chunked_array([pa.nulls(len(chunk))])


def names_in(chunk: pa.Table, name: str | None) -> list[str]:
    """Returns a column's cells as text."""
    return list(map(as_name, column_in(chunk, name).to_pylist()))


def as_name(value: Any) -> str:
    """Returns a label, a path or the like as text. pandas turns whole numbers into floats when one is missing."""
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
