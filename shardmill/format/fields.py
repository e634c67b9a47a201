"""The values of fields, between the form in which records store them and Python's and Arrow's own types."""

import datetime
from collections.abc import Callable, Collection, Sequence
from typing import Any

import pyarrow as pa

from shardmill.format.manifest import Column

_TYPES = {
    "int": pa.int64(),
    "bool": pa.bool_(),
    "float": pa.float64(),
    "time": pa.timestamp("us"),
    "text": pa.string(),
    "bytes": pa.binary(),
}
_IN_PREDICTIONS = {b"shardmill.field": b""}


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "int": int,
    "bool": bool,
    "float": float,
    "time": lambda value: datetime.datetime.fromisoformat(_text(value)),
    "text": _text,
    "bytes": bytes,
}


def arrow_type(column: Column) -> pa.DataType:
    """Returns the type that holds a field's values."""
    return pa.list_(_TYPES[column.kind]) if column.is_list else _TYPES[column.kind]


def from_cell(cell: Any, column: Column) -> Any:
    """Takes a value or a list of them as it is stored, or None, and returns it in Python's own type."""
    convert = _CONVERTERS[column.kind]
    return None if cell is None else list(map(convert, cell)) if column.is_list else convert(cell)


def from_feature(values: Any, column: Column) -> Any:
    """Does the same for a feature of an Example, which is always a list."""
    return from_cell(values if values is None or column.is_list else values[0], column)


def in_predictions(columns: Sequence[Column], taken: Collection[str]) -> dict[Column, pa.Field]:
    """Returns the column that each field gets in a file of predictions, whose own columns have the `taken` names."""
    found, names = {}, {column.name for column in columns}
    for column in (column for column in columns if column.kind != "bytes"):
        name = column.name
        while name in taken or (name != column.name and name in names):
            name = f"column_{name}"
        found[column] = pa.field(name, arrow_type(column), metadata=_IN_PREDICTIONS)
    return found


def names_in(predictions: pa.Schema) -> list[str]:
    """Returns the columns of a file of predictions that hold fields."""
    return [field.name for field in predictions if field.metadata == _IN_PREDICTIONS]
