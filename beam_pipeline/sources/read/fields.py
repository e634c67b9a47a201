"""The fields of some items, as an Arrow table. A level of a path, a column and a key of a record are all fields."""

import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.sources.recipe import regexes, templates
from beam_pipeline.sources.recipe.parts import Join, Part
from beam_pipeline.sources.recipe.templates import Reference
from beam_pipeline.sources.tables import column_types, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError, suggestion
from shardmill.options import as_list
from shardmill.text import abbreviate

Fields: TypeAlias = pa.Table
Finder = Callable[[list[str]], list[File | None]]
_OF_A_PATH = {**column_types.untyped("").metadata, b"path": b""}
_PROBLEM = "\0problem"  # A column that is no field: why an item lacks some of its fields.


def blank(count: int) -> Fields:
    """Returns items that have no fields yet. A table needs one column to have a length."""
    return pa.table([pa.nulls(count)], schema=pa.schema([pa.field("", pa.null(), metadata=_OF_A_PATH)]))


def names(items: Fields) -> list[str]:
    """Returns the names of the fields."""
    return [name for name in items.schema.names if name not in ("", _PROBLEM)]


def columns(items: Fields) -> list[str]:
    """Returns the names of the fields that come from tables or records."""
    return [field.name for field in items.schema if field.metadata != _OF_A_PATH]


def with_captures(items: Fields, wanted: Iterable[str], captures: Sequence[Mapping[str, str] | None]) -> Fields:
    """Adds the `wanted` fields, out of what each item's path gave. A field that is there already stays."""
    for name in wanted:
        if name not in items.schema.names:
            values = pa.array([found.get(name, "") if found else "" for found in captures], pa.string())
            items = items.append_column(pa.field(name, pa.string(), metadata=_OF_A_PATH), values)
    return items


def with_regex(items: Fields, part: Part, paths: Sequence[str]) -> Fields:
    """Adds the fields that a part's regex finds in the path of each item's image."""
    if not part.regex:
        return items
    found, wanted = [regexes.search(part.regex, one) for one in paths], regexes.fields(part.regex)
    # An annotated image in which --group finds nothing is kept, with a warning.
    needed = part.fields_in((), "label", "split", *(() if part.is_annotated else ("group",)))
    if needed.intersection(wanted).difference(items.schema.names) and None in found:
        problem = f"its name does not match {regexes.FORMS.get(part.regex, 'the regex')}"
        items = _with_problem(items, problem, (one is None for one in found))
    return with_captures(items, wanted, found)


def problems(items: Fields) -> list[str]:
    """Returns, for each item, why it lacks a field that it needs. Most have no such reason."""
    return items[_PROBLEM].to_pylist() if _PROBLEM in items.schema.names else [""] * len(items)


def _with_problem(items: Fields, problem: str, applies: Iterable[bool]) -> Fields:
    found = [{_PROBLEM: own or problem * is_so} for own, is_so in zip(problems(items), applies, strict=True)]
    return with_captures(items.drop_columns([_PROBLEM] if _PROBLEM in items.schema.names else []), [_PROBLEM], found)


def texts(items: Fields, name: str) -> list[str]:
    """Returns the values of what stands between a template's braces."""
    reference = Reference.to(name, items.schema.names)
    if reference.field in items.schema.names and items.field(reference.field).metadata == _OF_A_PATH:
        values = items[reference.field].to_pylist()
    else:
        values = column_types.names_in(items, reference.field)
    return list(map(reference.of, map(tidy, values))) if reference.levels else values


def rendered(items: Fields, template: str | None) -> list[str]:
    """Returns a template's text for each item."""
    return templates.rendered(template or "", len(items), lambda name: texts(items, name))


def tidy(path: str) -> str:
    """Returns a path with forward slashes and no detours."""
    path = path.replace("\\", "/")
    return path if not path or "://" in path else posixpath.normpath(path)


def paths(items: Fields, template: str, as_pattern: bool = False) -> list[str]:
    """Returns the path that a template gives each item. A value that is an absolute path needs no folder before it."""

    def values(name: str) -> list[str] | None:
        if name == templates.CLASS and name not in items.schema.names:
            return None
        found = texts(items, name)
        found = list(map(tidy, found)) if name in columns(items) else found
        return [f"\0{value}" if storage.is_absolute(value) else value for value in found]

    found = (path.rpartition("\0")[2] for path in templates.rendered(template, len(items), values, as_pattern))
    return [posixpath.normpath(path) if "./" in path and "://" not in path else path for path in found]


def located(items: Fields, path_templates: Sequence[str], find: Finder) -> list[File | None]:
    """Returns each item's file, by the first template that leads to one."""
    found: list[File | None] = [None] * len(items)
    for template in path_templates:
        if missing := [row for row, file in enumerate(found) if not file]:
            wanted = paths(items.take(missing) if any(found) else items, template)
            for row, file in zip(missing, find(wanted), strict=True):
                found[row] = file
    return found


def check_names(part: Part, known: Sequence[str]) -> None:
    """Raises if a part names a field that its items lack."""
    used = [(key, one.field) for key, text in part.templates_by_key() for one in templates.references(text, known)]
    used = [(key, name) for key, name in used if (key, name) != ("mask", templates.CLASS)]
    used += [("label_columns", name) for name in part.label_columns]
    used += [(key, name) for key in ("store", "as_text") for name in getattr(part, key) or ()]
    if boxes := part.boxes:
        used += [("boxes", name) for name in (*boxes.columns, *boxes.size, *as_list(boxes.crowd))]
    for key, text in part.templates_by_key():
        if text in known and key != "split":
            raise UsageError(f'The recipe has {key}: {text}, which is a constant. For the field, write "{{{text}}}".')
    for key, name in used:
        check_name(f"The recipe's {key}", name, known, f"the items of {abbreviate(part.patterns, 2)}")


def check_name(user: str, name: str, known: Sequence[str], owner: str) -> None:
    """Raises an error that lists the `known` fields, unless `name` is one of them."""
    if name not in known:
        fix = f"They have {abbreviate(known, 20)}." if known else "A pattern captures one as in {finding}/*.png."
        raise UsageError(f"{user} names the field {name!r}, which {owner} do not have. {fix}{suggestion(name, known)}")


def _as_key(text: str) -> str:
    """pandas writes whole numbers as 3.0 once one of them is missing."""
    whole, point, decimals = text.partition(".")
    return whole if point and whole.isdecimal() and decimals == "0" else base.label_name(text)


class JoinedTable:
    """A table in memory, whose rows are found by their key."""

    def __init__(self, tree: Tree, join: Join, encoding: str) -> None:
        if not tree.find([join.table])[0]:
            raise UsageError(f"The recipe joins the table {join.table}, and there is no {tree.path(join.table)}.")
        dialect, column = Dialect(encoding, join.delimiter, join.header), join.column or join.key
        known = table_files.first_chunk(tree, join.table, dialect).column_names
        check_name("The recipe's join", column, known, f"the rows of {join.table}")
        table = pa.concat_tables(table_files.read(tree, join.table, dialect), promote_options="permissive")
        self._join, self._table, self._rows = join, table.drop_columns(column), dict[str, int]()
        for row, key in enumerate(map(_as_key, column_types.names_in(table, column))):
            if key and self._rows.setdefault(key, row) != row:
                raise ShardmillError(
                    f"The recipe joins {join.table} on {column!r}, but its rows {self._rows[key] + 1} and {row + 1} "
                    f"both have the key {key!r}. An item can take only one row. Delete the other, or join on another "
                    "column."
                )

    def check(self, items: Fields) -> None:
        """Raises if none of some items finds a row."""
        key, table = self._join.key, self._join.table
        check_name(f"The recipe's join of {table}", Reference.to(key, names(items)).field, names(items), "the items")
        if len(items) and all(row is None for row in self._rows_of(items)):
            raise UsageError(
                f"No row of {table} has the key of a sampled item. The items have values of {key!r} such as "
                f"{abbreviate(texts(items, key)[:3])}, and the table has {abbreviate(list(self._rows)[:3])}. "
                "Capture the field as the table spells it, or join on another key."
            )

    def as_joined(self, items: Fields) -> Fields:
        """Returns the whole table, with the names that its columns get beside some items' fields."""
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
            return _with_problem(items, f"it has no row in {self._join.table}", (row is None for row in found))
        return items

    def _rows_of(self, items: Fields) -> list[int | None]:
        return [self._rows.get(_as_key(key)) for key in texts(items, self._join.key)]
