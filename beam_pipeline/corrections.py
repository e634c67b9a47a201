"""`--corrections`: a table of images and classes to drop or relabel. docs/cleaning.md describes the file."""

import codecs
import dataclasses
import functools
import hashlib
import posixpath
from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgpack

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.table import column_types, columns, table_files
from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError, suggestion
from shardmill.text import abbreviate, without_apostrophe

MOST_ROWS = 1_000_000
_COLUMNS = ("source", "label", "action", "newlabel")
_ACTIONS = ("drop", "relabel")
_FORM = "Its columns must be source, label, action and new_label."


class Rule(NamedTuple):
    """A row that changes something. It is about a whole class if it has no source."""

    row: int  # As a spreadsheet numbers it, if no line above is blank.
    source: str
    label: str
    action: str
    new_label: str


@dataclasses.dataclass(frozen=True)
class Corrections:
    """The rules of one file."""

    images: dict[str, Rule] = dataclasses.field(default_factory=dict)
    classes: dict[str, Rule] = dataclasses.field(default_factory=dict)

    @property
    def rules(self) -> list[Rule]:
        """In the file's order."""
        return sorted([*self.images.values(), *self.classes.values()])

    @property
    def digest(self) -> str:
        """Changes with what the rules do, and not with how the file was saved. It is empty if there are none."""
        effects = sorted((rule.source or "\0" + rule.label, rule.action, rule.new_label) for rule in self.rules)
        return hashlib.sha256(msgpack.packb(effects)).hexdigest() if effects else ""

    def packed(self) -> bytes:
        """For `staged` to read."""
        return msgpack.packb(self.rules)

    def add(self, rule: Rule) -> Rule:
        """Gives the rule that stands for this image or class, which is an earlier one if there is any."""
        return self.images.setdefault(rule.source, rule) if rule.source else self.classes.setdefault(rule.label, rule)

    def applied(self, table: Rows, by: str = "source") -> Rows:
        """InputRows with their new labels, and marked as dropped. The column `by` names the image whose rule counts."""
        if not (self.images or self.classes):
            return table
        changed = ("label", "status", "reason", "change", "input_label", "correction")
        found = {name: table[name].to_pylist() for name in changed}
        for place, (source, label, status) in enumerate(rows.tuples(table, by, "label", "status")):
            is_input = status not in (Status.LABEL_FOLDER, Status.PASSED_OVER)
            rule = (is_input and self.images.get(_tidy_path(source))) or (
                by == "source" and self.classes.get(label.strip())
            )
            if not rule:
                continue
            found["correction"][place] = rule.row if rule.source else 0
            if rule.action == "relabel":
                given = found["input_label"][place] or label
                found["input_label"][place], found["label"][place] = given * (given != rule.new_label), rule.new_label
            elif is_input:
                found["status"][place], found["change"][place] = Status.DROPPED, ""
                found["reason"][place] = f"the corrections drop {'it' if rule.source else 'its class'}"
        return rows.put(table, **found)

    def unmatched(self, rows_used: Collection[int], labels: Collection[str]) -> list[Rule]:
        """The rules that name no image, or none of the input's labels."""
        names = {label.strip() for label in labels}
        return [rule for rule in self.rules if not (rule.row in rows_used if rule.source else rule.label in names)]


def read(path: str | None, encoding: str, source: base.Source) -> Corrections:
    """The rules of a user's file, each of them checked."""
    found = Corrections()
    for count, rule in enumerate(_rules(path, encoding, source.root) if path else ()):
        where = f"Row {rule.row} of {path}"
        if count == MOST_ROWS:
            raise ShardmillError(f"{path} has over {MOST_ROWS:,} corrections. Give the labels in a table as --input.")
        if problem := _problem(rule, source):
            raise ShardmillError(f"{where} {problem}")
        if (earlier := found.add(rule))[3:] != rule[3:]:
            raise ShardmillError(
                f"{where} and row {earlier.row} say different things about {abbreviate([rule.source or rule.label])}. "
                "Delete one of them."
            )
    return found


@functools.lru_cache(maxsize=1)
def staged(path: str) -> Corrections:
    """The rules that a build has packed into a staging file, so that they stay the same while it runs."""
    found = Corrections()
    for fields in msgpack.unpackb(storage.read(path)):
        found.add(Rule(*fields))
    return found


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
            source, label, action, new_label = (base.label_name(without_apostrophe(text)) for text in texts)
            row += 1
            if action:
                source = _tidy_path(source).removeprefix(root + "/")
                yield Rule(row, source, label, action.lower(), new_label * (action.lower() == "relabel"))


def _find_columns(path: str, names: list[str]) -> list[str | None]:
    source, label, action, new_label = (next(iter(columns.usual(names, [wanted])), None) for wanted in _COLUMNS)
    # If the images were named in another column, each row would be taken to be about its whole class.
    if not action or not (source or (label and len(columns.usual(names, _COLUMNS)) == len(names))):
        raise ShardmillError(
            f"{path} has no column {'source' if action else 'action'}, only {abbreviate(names)}. {_FORM}"
        )
    return [source, label, action, new_label]


def _problem(rule: Rule, source: base.Source) -> str:
    if rule.action not in _ACTIONS:
        return f"has the action {rule.action!r}. Give drop, relabel or nothing.{suggestion(rule.action, _ACTIONS)}"
    if not (rule.source or rule.label):
        return "has neither a source nor a label. Give one, or delete the row."
    if rule.action == "relabel" and not rule.new_label:
        return "says relabel, and has no new_label. Give one, or empty the action."
    if rule.action == "relabel" and not (source.has_labels and source.has_images):
        return "says relabel, which applies only to images with labels. Edit the input instead."
    return ""


def _tidy_path(source: str) -> str:
    return base.label_name(source).strip().replace("\\", "/").removeprefix("./")
