"""Resolves the label, the split and the group from the fields of items. Every format and target goes through here."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from beam_pipeline.sources import base, words
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.class_files import Classes
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.recipe import regexes, templates
from beam_pipeline.sources.recipe.parts import BY_FOLDER, Part
from beam_pipeline.sources.tables import column_types, delimited
from shardmill.errors import Rejected
from shardmill.targets import Target, tags

YES, NO = {"1", "1.0", "true"}, {"0", "0.0", "false", ""}  # In one-hot columns.
TAG_YES, TAG_NO = YES | {"yes", "y", "x"}, NO | {"-1", "-1.0", "no", "n"}  # In a column for each tag.
_LONGEST_LABEL = 10_000
WHOLE, WHOLE_FLOAT = re.compile(r"-?[0-9]+"), re.compile(r"(-?[0-9]+)\.0+")


@dataclasses.dataclass
class Roles:
    """A part, with what its files say about its classes."""

    part: Part
    target: Target
    classes: Classes = Classes()
    reads_splits: bool = True  # Otherwise the build makes its own split, whatever the input calls its own.
    has_lists: bool = False  # Whether tags come as lists, whose items are never divided.
    whole_numbers: frozenset[str] = frozenset()  # The roles that have both 1 and 1.0, which are then one value.

    @property
    def separator(self) -> str:
        """The regex that divides the tags of a cell. It is empty if nothing does."""
        if self.has_lists or self.part.label_columns:
            return ""
        given = self.part.separator
        return f"[{re.escape(given).replace(re.escape(' '), chr(92) + 's')}]" if given else tags.PUNCTUATION

    def values(self, items: Fields) -> list[list[str]]:
        """Returns all the labels of each item, as they are stored."""
        part = self.part
        if part.label_columns:
            rows = zip(*(fields.texts(items, name) for name in part.label_columns), strict=True)
            yes, names = TAG_YES if self.target.name == "tags" else YES, part.label_columns
            found = [[name for name, cell in zip(names, row, strict=True) if cell.lower() in yes] for row in rows]
        elif self.are_lists(items):
            found = [list(map(column_types.as_name, cell or ())) for cell in items[self._field].to_pylist()]
        else:
            found = [[text] for text in fields.rendered(items, part.label)]
        stored = functools.cache(self._stored_label)
        return [list(filter(None, map(stored, row))) for row in found]

    @property
    def _field(self) -> str | None:
        return templates.only_field(self.part.label)

    def are_lists(self, items: Fields) -> bool:
        """Whether the label is a field that has a list for each item."""
        kind = column_types.column_in(items, self._field).type
        return pa.types.is_nested(kind) and not pa.types.is_struct(kind)

    def _stored_label(self, text: str) -> str:
        text = self._renamed("label", text)
        if self.classes.names and WHOLE.fullmatch(text):  # Tools that number their classes give -1 for none.
            return "" if text.startswith("-") else self.classes.names.get(int(text), text)
        return text

    def _renamed(self, role: Any, text: str) -> str:
        if role in self.whole_numbers and (match := WHOLE_FLOAT.fullmatch(text)):
            text = match[1]
        return base.label_name(self.part.rename.get(role, {}).get(base.label_name(text), text))

    def labels(self, items: Fields) -> list[tuple[str, str]]:
        """Returns each item's label, and the reason why there is none. An annotation gives its label later."""
        part = self.part
        if part.is_annotated or not part.has_labels:
            return [("", "")] * len(items)

        @functools.cache
        def labelled(*values: str) -> tuple[str, str]:
            if any(len(value) > _LONGEST_LABEL for value in values):
                return "", f"its label has over {_LONGEST_LABEL:,} characters"
            try:
                return self.target.label(values, self.separator), ""
            except Rejected as reason:
                return "", str(reason)

        return [labelled(*values) for values in self.values(items)]

    def split_names(self, items: Fields, images: Sequence[str] = ()) -> list[str]:
        """Returns what each item's split is called in the input, given the names of their images."""
        if self.part.split == BY_FOLDER:
            return list(map(functools.cache(words.subset_in_path), map(base.folder_of, images)))
        return list(
            map(functools.cache(lambda text: self._renamed("split", text)), fields.rendered(items, self.part.split))
        )

    def subset(self, name: str) -> str | None:
        """Returns the predefined split that a name means. It is empty if the build chooses, and None if unknown."""
        if name.lower() in ("", delimited.UNASSIGNED):
            return ""
        is_named = words.is_subset(name) or not self.part.table  # A folder may be `seg_train`, and a cell `not train`.
        return words.subset(name) or None if is_named else None

    def columns(self, items: Fields, images: Sequence[str]) -> dict[str, list[str]]:
        """Returns the columns of a ListedRow that the roles fill, for items whose images have these names."""
        part, (labels, problems) = self.part, map(list, zip(*self.labels(items), strict=True))
        problems = [lack or own for lack, own in zip(fields.problems(items), problems, strict=True)]
        names = self.split_names(items, images)
        subsets = {name: self.subset(name) for name in set(names)}
        if None in subsets.values() and self.reads_splits:
            unknown = "its split is {!r}, which is not train, validation or test, and no recipe renames it".format
            problems = [
                own or unknown(name) * (subsets[name] is None) for own, name in zip(problems, names, strict=True)
            ]
        groups = [text and self._renamed("group", text) for text in fields.rendered(items, part.group)]
        if part.group_copies:
            rows = zip(groups, images, labels, strict=True)
            groups = [own or regexes.exported_from(path, label * self.target.is_one_class) for own, path, label in rows]
        return {
            "input_label": labels,
            "problem": problems,
            "input_split": [subsets[name] or "" for name in names],
            "group": groups,
            "expected_digest": fields.rendered(items, part.digest),
            "class_id": fields.rendered(items, part.class_id),
        }
