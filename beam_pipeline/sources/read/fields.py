"""The fields of some items, as an Arrow table. A level of a path, a column and a key of a record are all fields."""

import itertools
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.tree import File, as_rows
from beam_pipeline.sources.recipe import regexes, templates
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.recipe.templates import Reference
from beam_pipeline.sources.tables import column_types
from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Ints
from shardmill import storage
from shardmill.errors import UsageError, suggestion
from shardmill.options import as_list
from shardmill.text import abbreviate

Fields: TypeAlias = pa.Table
Finder = Callable[[list[str]], list[File | None]]
NO_FILE, NO_PATH = "there is no file", "its path is empty"  # How the problem of a row without its image begins.
_OF_A_PATH = {**column_types.untyped("").metadata, b"path": b""}
# A column whose name begins with this is no field.
_NO_FIELD = "\0"
_PROBLEM = f"{_NO_FIELD}problem"  # Why an item lacks some of its fields.
_FILE = f"{_NO_FIELD}file "
_ROW = f"{_NO_FIELD}row"


def blank(count: int) -> Fields:
    """Returns items that have no fields yet. A table needs one column to have a length."""
    return pa.table([pa.nulls(count)], schema=pa.schema([pa.field("", pa.null(), metadata=_OF_A_PATH)]))


def names(items: Fields) -> list[str]:
    """Returns the names of the fields."""
    return [name for name in items.schema.names if name[:1] not in ("", _NO_FIELD)]


def columns(items: Fields) -> list[str]:
    """Returns the names of the fields that come from tables or records."""
    return [field.name for field in items.schema if field.metadata != _OF_A_PATH]


def numbered(chunks: Iterable[Fields], first: int = 0) -> Iterator[Fields]:
    """Yields the chunks of a table, whose rows now keep their numbers wherever they are sent."""
    for chunk in chunks:
        yield chunk.append_column(pa.field(_ROW, pa.int64(), metadata=_OF_A_PATH), [np.arange(len(chunk)) + first])
        first += len(chunk)


def row_numbers(items: Fields) -> Ints:
    """Returns the numbers that `numbered` gave."""
    return items[_ROW].to_numpy()


def in_order(items: Fields) -> Fields:
    """Returns the rows of a table by their numbers, and files by their names."""
    return rows.ordered(items, _ROW if _ROW in items.schema.names else f"{_FILE}source")


def with_files(items: Fields, files: Sequence[File]) -> Fields:
    """Returns items that keep their files, wherever they are sent."""
    table = as_rows(files)
    for field, column in zip(table.schema, table.columns, strict=True):
        items = items.append_column(pa.field(_FILE + field.name, field.type, metadata=_OF_A_PATH), column)
    return items


def own_files(items: Fields) -> list[File]:
    """Returns the files that `with_files` gave."""
    return list(map(File._make, rows.tuples(items, *(_FILE + name for name in File._fields))))


def with_captures(items: Fields, wanted: Iterable[str], captures: Sequence[Mapping[str, str] | None]) -> Fields:
    """Adds the `wanted` fields, out of what each item's path gave. A field that is there already stays."""
    for name in wanted:
        if name not in items.schema.names:
            values = pa.array([found.get(name, "") if found else "" for found in captures], pa.string())
            items = items.append_column(pa.field(name, pa.string(), metadata=_OF_A_PATH), values)
    return items


def with_captures_of_file(items: Fields, part: Part, name: str) -> Fields:
    """Adds the fields that a part's patterns capture in the name of the file that holds all these items."""
    captures = patterns.first_match(part.patterns, name) or {}
    return with_captures(items, captures, [captures] * len(items))


def with_regex(items: Fields, part: Part, paths: Sequence[str]) -> Fields:
    """Adds the fields that a part's regex finds in the path of each item's image."""
    if not part.regex:
        return items
    found, wanted = [regexes.search(part.regex, one) for one in paths], regexes.fields(part.regex)
    # An annotated image in which --group finds nothing is kept, with a warning.
    needed = part.fields_in((), "label", "split", *(() if part.is_annotated else ("group",)))
    if needed.intersection(wanted).difference(items.schema.names) and None in found:
        problem = f"its name does not match {regexes.FORMS.get(part.regex, 'the regex')}"
        items = with_problem(items, problem, (one is None for one in found))
    return with_captures(items, wanted, found)


def problems(items: Fields) -> list[str]:
    """Returns, for each item, why it lacks a field that it needs. Most have no such reason."""
    return items[_PROBLEM].to_pylist() if _PROBLEM in items.schema.names else [""] * len(items)


def with_problem(items: Fields, problem: str, applies: Iterable[bool]) -> Fields:
    """Gives this reason to each item to which it applies, unless it has one."""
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


def located(items: Fields, path_templates: Sequence[str], *finders: Finder) -> list[File | None]:
    """Returns each item's file, by the first finder and the first template that lead to one."""
    found: list[File | None] = [None] * len(items)
    for find, template in itertools.product(finders, path_templates):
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
