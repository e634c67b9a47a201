"""The tables of a part's `join`, whose rows give its items further fields."""

import itertools
import posixpath
from collections.abc import Sequence

import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.recipe.parts import Join, Part
from beam_pipeline.sources.recipe.templates import Reference
from beam_pipeline.sources.tables import column_types, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from shardmill.errors import ShardmillError, UsageError
from shardmill.text import abbreviate

NO_ROW = "it has no row in"


def keys_of_items(join: Join, items: Fields) -> list[str]:
    """Returns the key by which each item seeks its row."""
    return list(map(_as_key, fields.texts(items, join.key)))


def keys_of_rows(join: Join, chunk: pa.Table) -> list[str]:
    """Returns the key of each row of the joined table."""
    return list(map(_as_key, column_types.names_in(chunk, join.column or join.key)))


def _as_key(text: str) -> str:
    """pandas writes whole numbers as 3.0 once one of them is missing."""
    whole, point, decimals = text.partition(".")
    return whole if point and whole.isdecimal() and decimals == "0" else base.label_name(text)


class JoinedTable:
    """Some numbered chunks of a table in memory, whose rows are found by their key."""

    def __init__(self, join: Join, chunks: Sequence[pa.Table], is_whole: bool = False) -> None:
        try:
            table = fields.in_order(pa.concat_tables(chunks, promote_options="permissive"))
        except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
            raise ShardmillError(f"A column of {join.table} mixes types of values. Give it one type. {error}") from None
        self._join, self._rows, self.is_whole = join, dict[str, int](), is_whole
        self._table = table.select([name for name in fields.names(table) if name != (join.column or join.key)])
        for row, key in enumerate(keys_of_rows(join, table)):
            if key and self._rows.setdefault(key, row) != row:
                first, second = fields.row_numbers(table)[[self._rows[key], row]] + 1
                raise ShardmillError(
                    f"The recipe joins {join.table} on {join.column or join.key!r}, but its rows {first} and {second} "
                    f"both have the key {key!r}. An item can take only one row. Delete the other, or join on another "
                    "column."
                )

    @classmethod
    def read(cls, tree: Tree, join: Join, encoding: str, most_chunks: int | None) -> "JoinedTable":
        """Returns a table, or only its start."""
        if not tree.find([join.table])[0]:
            raise UsageError(f"The recipe joins the table {join.table}, and there is no {tree.path(join.table)}.")
        dialect = Dialect(encoding, join.delimiter, join.header)
        known = table_files.first_chunk(tree, join.table, dialect).column_names
        fields.check_name("The recipe's join", join.column or join.key, known, f"the rows of {join.table}")
        chunks = fields.numbered(table_files.read(tree, join.table, dialect))
        start = list(itertools.islice(chunks, most_chunks))
        return cls(join, start, is_whole=next(chunks, None) is None)

    def check(self, items: Fields) -> None:
        """Raises if none of some items finds a row."""
        key, table, known = self._join.key, self._join.table, fields.names(items)
        fields.check_name(f"The recipe's join of {table}", Reference.to(key, known).field, known, "the items")
        if self.is_whole and len(items) and all(row is None for row in self._rows_of(items)):
            raise UsageError(
                f"No row of {table} has the key of a sampled item. The items have values of {key!r} such as "
                f"{abbreviate(fields.texts(items, key)[:3])}, and the table has {abbreviate(list(self._rows)[:3])}. "
                "Capture the field as the table spells it, or join on another key."
            )

    def as_joined(self, items: Fields) -> Fields:
        """Returns its rows, with the names that its columns get beside some items' fields."""
        stem = posixpath.splitext(posixpath.basename(self._join.table))[0]
        own = (
            one.with_name(f"{stem}.{one.name}") if one.name in items.schema.names else one for one in self._table.schema
        )
        return pa.table(self._table.columns, schema=pa.schema(own))

    def added_to(self, items: Fields, part: Part) -> Fields:
        """Returns the items with the columns of their rows. One without a row has a problem, if the part needs that."""
        found = self._rows_of(items)
        rows = self.as_joined(items).take(pa.array(found, pa.int64()))
        for field, column in zip(rows.schema, rows.columns, strict=True):
            items = items.append_column(field, column)
        needed = {*part.fields_in(items.schema.names), *part.label_columns, *(one.key for one in part.join)}
        if None in found and needed.intersection(rows.column_names):
            return fields.with_problem(items, f"{NO_ROW} {self._join.table}", (row is None for row in found))
        return items

    def _rows_of(self, items: Fields) -> list[int | None]:
        return list(map(self._rows.get, keys_of_items(self._join, items)))
