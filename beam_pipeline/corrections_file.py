"""Reads `--corrections`: tables of images and classes to drop or relabel. docs/cleaning.md describes the files."""

import functools
import hashlib
import itertools
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgpack

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import NotText, Tree
from beam_pipeline.sources.tables import column_types, columns, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError, suggestion
from shardmill.format.stored_corrections import KEEP, Correction
from shardmill.options import as_list
from shardmill.text import abbreviate, without_apostrophe

MOST_ROWS = 1_000_000
_COLUMNS = ("source", "label", "action", "newlabel", "digest", "inuse")
_ACTIONS = ("drop", "relabel", KEEP)
# Hidden files, the lock files of spreadsheets, notes and pages. Any other file in a folder must be a table.
_NO_CORRECTIONS = re.compile(r"^[.~]|~$|^(Thumbs\.db|desktop\.ini)$|\.(txt|md|html)$", re.IGNORECASE)
_FORM = "Its columns must be source, label, action and new_label."


class CorrectionEntry(NamedTuple):
    """A correction, and where it was written."""

    correction: Correction
    row: int  # As a spreadsheet numbers it, if no line above is blank.
    label: str = ""  # What one relabelled image gets, in its target's own form.
    path: str = ""
    is_copy: bool = False  # An audit's unedited copy of a correction that was in use. Any other row outranks it.

    def __str__(self) -> str:
        source, label, _, _, digest = self.correction
        return f"{source or digest or label} (row {self.row})"


def read(paths: str | list[str] | None, root: str) -> list[CorrectionEntry]:
    """Returns the checked corrections of files and folders, in the order in which they apply. A later one wins.

    Absolute paths in them start with `root`, the input.
    """
    found = (entry for path in _files(as_list(paths)) for entry in _checked(_entries(path, root)))
    given = list(itertools.islice(found, MOST_ROWS + 1))
    if len(given) > MOST_ROWS:
        raise ShardmillError(
            f"{given[-1].path} has over {MOST_ROWS:,} corrections. Give the labels in a table as --input."
        )
    entries: dict[tuple[str, ...], CorrectionEntry] = {}
    for entry in sorted(given, key=lambda entry: not entry.is_copy):
        entries.pop(_key(entry), None)
        entries[_key(entry)] = entry  # A `keep` stays too, as an earlier row may name its image in another way.
    return list(entries.values())


def files_of(entries: Iterable[CorrectionEntry]) -> str:
    """Names the files that some corrections come from."""
    return abbreviate(list(dict.fromkeys(entry.path for entry in entries)), 3)


def _key(entry: CorrectionEntry) -> tuple[str, ...]:
    one = entry.correction
    return (one.source, one.digest) if one.is_about_an_image else (one.label,)


def _files(paths: list[str]) -> Iterator[str]:
    """Yields each file, and the tables of each folder by name. In a bucket, an empty folder does not exist."""
    for path in paths:
        names = sorted(entry.name for entry in storage.at(path).children(path) if not entry.is_folder)
        if not (names or os.path.isdir(path)):
            yield path
        yield from (storage.join(path, name) for name in names if not _NO_CORRECTIONS.search(name))


def _checked(entries: Iterable[CorrectionEntry]) -> Iterator[CorrectionEntry]:
    """Yields the corrections of one file, in which only `keep` may contradict another row."""
    earlier: dict[tuple[str, ...], CorrectionEntry] = {}
    for entry in entries:
        where, new = f"Row {entry.row} of {entry.path}", entry.correction
        if problem := _problem(new):
            raise ShardmillError(f"{where} {problem}")
        first = earlier.setdefault(_key(entry), entry)
        if new.action == KEEP:
            del earlier[_key(entry)]
        elif first.correction[2:] != new[2:]:
            raise ShardmillError(
                f"{where} and row {first.row} say different things about {abbreviate([new.source or new.label])}. "
                "Delete one of them."
            )
        yield entry


def fingerprint(entries: list[CorrectionEntry]) -> str:
    """Returns a hash of what the corrections do, however their files were saved. It is empty if there are none."""
    by_file = [
        sorted((one.source + one.digest or "\0" + one.label, one.action, one.new_label) for one, *_ in together)
        for _, together in itertools.groupby(entries, lambda entry: entry.path)
    ]
    return hashlib.sha256(b"".join(map(msgpack.packb, by_file))).hexdigest() if entries else ""


def stage(path: str, entries: list[CorrectionEntry]) -> None:
    """Saves the corrections in a staging file, so that they stay the same while the build runs."""
    storage.write(path, msgpack.packb(entries))


@functools.lru_cache(maxsize=1)
def load_staged(path: str) -> list[CorrectionEntry]:
    """Returns the corrections that `stage` saved."""
    return [CorrectionEntry(Correction(*cells), *where) for cells, *where in msgpack.unpackb(storage.read(path))]


@functools.lru_cache(maxsize=1)
def renamed_classes(path: str) -> dict[str, str]:
    """Returns the new name of each class that the staged corrections are about. It is empty for one that is dropped."""
    corrections = (entry.correction for entry in load_staged(path))
    return {one.label: one.new_label for one in corrections if not one.is_about_an_image and one.action != KEEP}


def normalise_source(source: str) -> str:
    """Returns a record's name in the form in which corrections and rows are compared."""
    return base.label_name(source).strip().replace("\\", "/").removeprefix("./")


def _entries(path: str, root: str) -> Iterator[CorrectionEntry]:
    found = storage.at(path).stat(path)
    if not (found and found.size):
        state = "empty" if found else "not a file"
        raise UsageError(f"--corrections={path} is {state}. Put it back, or give --corrections=none to do without.")
    if not table_files.is_table(path):
        raise UsageError(f"--corrections={path} is not a table that can be read. Save it as CSV UTF-8.")
    row = 1
    for chunk in _chunks(path):
        cells = (column_types.names_in(chunk, column) for column in _find_columns(path, chunk.column_names))
        for texts in zip(*cells, strict=True):
            source, label, action, new_label, digest, in_use = (
                base.label_name(without_apostrophe(text)) for text in texts
            )
            row, action = row + 1, action.lower() or (KEEP if in_use else "")
            if action:
                source = normalise_source(source).removeprefix(root + "/")
                one = Correction(source, label, action, new_label if action == "relabel" else "", digest.lower())
                yield CorrectionEntry(one, row, path=path, is_copy=one.effect == in_use)


def _chunks(path: str) -> Iterator[Any]:
    """The pages save UTF-8, whatever the input's tables are in, so --table_encoding does not apply."""
    folder, name = posixpath.split(path)
    try:
        yield from table_files.read(Tree(folder, ""), name, Dialect())
    except NotText:
        raise ShardmillError(f"{path} is not UTF-8 text, as corrections must be. Save it as CSV UTF-8.") from None


def _find_columns(path: str, names: list[str]) -> list[str | None]:
    found = [next(iter(columns.usual(names, [wanted])), None) for wanted in _COLUMNS]
    source, label, action, *_ = found
    # If the images were named in another column, each row would be taken to be about its whole class.
    if not action or not (source or (label and len(columns.usual(names, _COLUMNS)) == len(names))):
        raise ShardmillError(
            f"{path} has no column {'source' if action else 'action'}, only {abbreviate(names)}. {_FORM}"
        )
    return found


def _problem(one: Correction) -> str:
    if one.action not in _ACTIONS:
        return f"has the action {one.action!r}. Give drop, relabel, keep or nothing.{suggestion(one.action, _ACTIONS)}"
    if not (one.is_about_an_image or one.label):
        return "has neither a source nor a label. Give one, or delete the row."
    if one.action == "relabel" and not one.new_label:
        return "says relabel, and has no new_label. Give one, or empty the action."
    if one.digest and not re.fullmatch("[0-9a-f]{64}", one.digest):
        return (
            f"has the digest {one.digest!r}, which is not 64 hexadecimal digits. Copy it from the index, or empty it."
        )
    return ""
