"""Finds which of a table's columns hold the image path, the label, the split and the group."""

import collections
import dataclasses
import re

import pyarrow as pa

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.table import column_types
from shardmill.errors import ShardmillError, UsageError, suggestion
from shardmill.images import image_names
from shardmill.text import some

_USUAL = {
    "path": ("path", "filename", "image", "imageuri", "imagepath", "filepath", "file", "uri"),
    "label": ("label", "class", "classname"),
    "split": ("split",),
}

_FRACTION = re.compile(r"-?[0-9]*\.[0-9]*[1-9][0-9]*(e[-+]?[0-9]+)?")


@dataclasses.dataclass(frozen=True)
class Roles:
    """The name of each column that has a role, or None."""

    path: str | None
    label: str | None
    split: str | None
    group: str | None

    @staticmethod
    def find(where: str, first: pa.Table, options: BuildOptions) -> "Roles":
        """Judges by the table's first chunk. `where` is for messages."""
        names = first.column_names
        if repeated := sorted(name for name, count in collections.Counter(names).items() if count > 1):
            raise ShardmillError(
                f"{where} has more than one column called {some(repeated)}. Rename or drop the others."
            )
        roles = Roles(
            _find(first, "path", options.path_column),
            _find(first, "label", options.label_column),
            _find(first, "split", options.split_column),
            _named(first, "group", options.group) if options.group else None,
        )
        if roles.path and not roles.label:
            raise ShardmillError(
                f"{where} has image paths in {roles.path!r} but no label column among {some(names, 20)}. Name it with "
                "--label_column, or give --path_column=none to store the table without images."
            )
        if not roles.path and options.path_column != "none":
            for name in names:
                values = filter(None, column_types.names_in(first.slice(0, 20), name))
                if any(image_names.extension(value) in image_names.IMAGE_EXTENSIONS for value in values):
                    raise ShardmillError(
                        f"Column {name!r} of {where} seems to hold image paths. Give --path_column={name} to read the "
                        "images, or --path_column=none to store the table as it is. If that is no column's name, "
                        "the first line is a title or data: make it the header."
                    )
        return roles


def _simplified(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _named(first: pa.Table, flag: str, wanted: str) -> str:
    names = first.column_names
    for name in sorted(names, key=lambda name: name != wanted):
        if _simplified(name) == _simplified(wanted):
            return name
    raise UsageError(
        f"--{flag}={wanted} is not one of the table's columns ({some(names, 20)}).{suggestion(wanted, names)}"
    )


def _fits(first: pa.Table, role: str, name: str) -> bool:
    """A usual name counts only if the values suit it: `image` may hold bytes, and `label` a measurement."""
    values = [value for value in first[name].slice(0, 1000).to_pylist() if value is not None and value == value]
    if role == "label":
        return not any(isinstance(value, list | dict) or _FRACTION.fullmatch(str(value).strip()) for value in values)
    return all(isinstance(value, str) for value in values)


def _find(first: pa.Table, role: str, wanted: str | None) -> str | None:
    if wanted:
        return None if wanted == "none" else _named(first, f"{role}_column", wanted)
    found = [name for name in first.column_names if _simplified(name) in _USUAL[role] and _fits(first, role, name)]
    found.sort(key=lambda name: _USUAL[role].index(_simplified(name)))
    return found[0] if found else None
