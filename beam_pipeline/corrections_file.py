"""Reads `--corrections`: a table of images and classes to drop or relabel. docs/cleaning.md describes the file."""

import codecs
import functools
import hashlib
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgpack

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.table import column_types, columns, table_files
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError, suggestion
from shardmill.format.stored_corrections import Correction
from shardmill.text import abbreviate, without_apostrophe

MOST_ROWS = 1_000_000
_COLUMNS = ("source", "label", "action", "newlabel", "digest")
_ACTIONS = ("drop", "relabel")
_FORM = "Its columns must be source, label, action and new_label."


class Rule(NamedTuple):
    """A correction, and where it was written."""

    correction: Correction
    row: int  # As a spreadsheet numbers it, if no line above is blank.
    label: str = ""  # What one relabelled image gets, in its target's own form.

    def __str__(self) -> str:
        source, label, _, _, digest = self.correction
        return f"{source or digest or label} (row {self.row})"


def read(path: str | None, encoding: str, root: str) -> list[Rule]:
    """Returns the checked rules of a user's file, in its order. Absolute paths start with `root`, the input."""
    rules: dict[tuple[str, ...], Rule] = {}
    for count, rule in enumerate(_rules(path, encoding, root) if path else ()):
        where, new = f"Row {rule.row} of {path}", rule.correction
        if count == MOST_ROWS:
            raise ShardmillError(f"{path} has over {MOST_ROWS:,} corrections. Give the labels in a table as --input.")
        if problem := _problem(new):
            raise ShardmillError(f"{where} {problem}")
        first = rules.setdefault((new.source, new.digest) if new.is_about_an_image else (new.label,), rule)
        if first.correction[2:] != new[2:]:
            raise ShardmillError(
                f"{where} and row {first.row} say different things about {abbreviate([new.source or new.label])}. "
                "Delete one of them."
            )
    return list(rules.values())


def fingerprint(rules: list[Rule]) -> str:
    """Returns a hash that changes with what the rules do, and not with how the file was saved. Empty for no rules."""
    corrections = (rule.correction for rule in rules)
    effects = sorted((one.source + one.digest or "\0" + one.label, one.action, one.new_label) for one in corrections)
    return hashlib.sha256(msgpack.packb(effects)).hexdigest() if effects else ""


def stage(path: str, rules: list[Rule]) -> None:
    """Saves the rules in a staging file, so that they stay the same while the build runs."""
    storage.write(path, msgpack.packb(rules))


@functools.lru_cache(maxsize=1)
def load_staged(path: str) -> list[Rule]:
    """Returns the rules that `stage` saved."""
    return [Rule(Correction(*cells), *where) for cells, *where in msgpack.unpackb(storage.read(path))]


@functools.lru_cache(maxsize=1)
def renamed_classes(path: str) -> dict[str, str]:
    """Returns the new name of each class that the staged rules are about. It is empty for one that is dropped."""
    corrections = (rule.correction for rule in load_staged(path))
    return {one.label: one.new_label for one in corrections if not one.is_about_an_image}


def normalise_source(source: str) -> str:
    """Returns a record's name in the form in which rules and rows are compared."""
    return base.label_name(source).strip().replace("\\", "/").removeprefix("./")


def _rules(path: str, encoding: str, root: str) -> Iterator[Rule]:
    found = storage.at(path).stat(path)
    if not (found and found.size):
        state = "empty" if found else "not a file"
        raise UsageError(f"--corrections={path} is {state}. Put it back, or give --corrections=none to do without.")
    if not table_files.is_table(path):
        raise UsageError(f"--corrections={path} is not a table that can be read. Save it as CSV UTF-8.")
    if storage.at(path).read(path, 0, 3) == codecs.BOM_UTF8:  # As our pages save it, whatever the input's encoding.
        encoding = "utf-8"
    folder, name = posixpath.split(path)
    row = 1
    for chunk in table_files.read(Tree(folder, ""), name, encoding):
        cells = (column_types.names_in(chunk, column) for column in _find_columns(path, chunk.column_names))
        for texts in zip(*cells, strict=True):
            source, label, action, new_label, digest = (base.label_name(without_apostrophe(text)) for text in texts)
            row, action = row + 1, action.lower()
            if action:
                source = normalise_source(source).removeprefix(root + "/")
                yield Rule(
                    Correction(source, label, action, new_label if action == "relabel" else "", digest.lower()), row
                )


def _find_columns(path: str, names: list[str]) -> list[str | None]:
    source, label, action, new_label, digest = (next(iter(columns.usual(names, [wanted])), None) for wanted in _COLUMNS)
    # If the images were named in another column, each row would be taken to be about its whole class.
    if not action or not (source or (label and len(columns.usual(names, _COLUMNS)) == len(names))):
        raise ShardmillError(
            f"{path} has no column {'source' if action else 'action'}, only {abbreviate(names)}. {_FORM}"
        )
    return [source, label, action, new_label, digest]


def _problem(one: Correction) -> str:
    if one.action not in _ACTIONS:
        return f"has the action {one.action!r}. Give drop, relabel or nothing.{suggestion(one.action, _ACTIONS)}"
    if not (one.is_about_an_image or one.label):
        return "has neither a source nor a label. Give one, or delete the row."
    if one.action == "relabel" and not one.new_label:
        return "says relabel, and has no new_label. Give one, or empty the action."
    if one.digest and not re.fullmatch("[0-9a-f]{64}", one.digest):
        return (
            f"has the digest {one.digest!r}, which is not 64 hexadecimal digits. Copy it from the index, or empty it."
        )
    return ""
