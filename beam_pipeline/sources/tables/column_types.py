"""Which type each of a table's columns has, and its values in the form that an Example stores."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
    ("", pa.types.is_null),
]
_UNTYPED = {b"untyped": b""}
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
        if self.kind and is_list != self.is_list:
            raise ShardmillError(f"Column {self.name!r} mixes lists with single values. Make them all lists.")
        self.kind, self.is_list = self._widened(kind, is_untyped), is_list
        if kind in ("int", "float") and self.rounded is None:
            numbers = _parsed(values, "float" if is_untyped else None).to_numpy().astype(np.float64)
            with np.errstate(over="ignore"):
                changed = numbers[(numbers.astype(np.float32) != numbers) & ~np.isnan(numbers)]
            self.rounded = float(changed[0]) if len(changed) else None

    def _arrow_kind(self, values: pa.ChunkedArray) -> str:
        kind = next((kind for kind, matches in _KINDS if matches(values.type)), None)
        if kind is None or (values.type == pa.uint64() and (pc.max(values).as_py() or 0) >= 2**63):
            raise ShardmillError(
                f"Column {self.name!r} has the type {values.type}, which an Example cannot hold. Drop it, or convert "
                "it to 64-bit integers, booleans, floats, text or bytes, or lists of one of them."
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
        if is_untyped:
            return "text"
        raise ShardmillError(f"Column {self.name!r} mixes {' and '.join(sorted(kinds))} values. Give it one type.")

    def warning(self) -> str | None:
        """Returns what a user should know about how the column is stored, if anything."""
        if self.kind == "float" and self.rounded is not None:
            with np.errstate(over="ignore"):
                stored = float(np.float32(self.rounded))
            return f"Column {self.name!r} is stored as float32, which changes {self.rounded!r} to {stored!r}."
        if self.kind == "text" and self.odd_number and self.numeric_lead > 0:
            return (
                f"Column {self.name!r} is stored as text, because {self.odd_number!r} is not a plain number. For "
                "numbers, write 1234.5 and leave missing cells empty."
            )
        return None


def untyped(name: str) -> pa.Field:
    """Returns the field for a column of a file that holds only text, as a CSV does."""
    return pa.field(name, pa.string(), metadata=_UNTYPED)


def is_untyped(chunk: pa.Table, name: str) -> bool:
    """Whether a column's type has to follow from the spelling of its values."""
    return name in chunk.schema.names and chunk.field(name).metadata == _UNTYPED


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


def stored_values(chunk: pa.Table, name: str, kind: str, is_list: bool) -> list[Any]:
    """Returns a column's cells as Python values of its type, with None where one is missing."""
    column = column_in(chunk, name)
    if column.null_count == len(column):
        return [None] * len(column)
    values = _parsed(plain(column), kind if is_untyped(chunk, name) else None)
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
