"""All that only the files of older releases need. Both programs read stored JSON through `Format`.

Adding to a format needs no new format version:
- A new option that a stored file lacks takes its default.
- A new field of the manifest or of a run takes the default of its class.
- A new column of the index is empty or zero, unless `index_columns` derives it.
Any other change needs a function in the format's `migrations`, which raises its version by one.

What only older runs need is in trainer/run/upgrade.py.
"""

import dataclasses
import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.options import Options

Fields = dict[str, Any]
_FIRST_RELEASE_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval", "dev"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of JSON file that carries a `format_version`. The first migration takes version 1 to version 2."""

    migrations: tuple[Callable[[Fields], Fields], ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def upgraded(self, fields: Fields, path: str) -> Fields:
        """Returns a file's fields as the current version has them. `path` is for the message about a newer file."""
        stored = fields["format_version"]
        if stored > self.version:
            raise ShardmillError(
                f"{path} has format version {stored}, and this Shardmill reads up to {self.version}. Upgrade Shardmill."
            )
        for migrate in self.migrations[stored - 1 :]:
            fields = migrate(fields)
        return fields | {"format_version": self.version}


# Version 2 added the targets other than `class`. In version 3 an input has `parts`, where it had `reading`.
DATASET = Format((dict, dict))
RECIPE = Format()


def options(kind: type[Options], stored: Mapping[str, Any]) -> Fields:
    """Returns stored options, with a value for each option of this kind that did not exist when they were stored."""
    return {field.name: field.default for field in dataclasses.fields(kind)} | dict(stored)


def build_options(stored: Mapping[str, Any]) -> Fields:
    """Up to cdaedfd, --split mixed in the input's test split, and `keep` was the default of --duplicates."""
    if "keep_test" in stored:
        return dict(stored)
    duplicates = "drop" if stored.get("duplicates") == "drop" else "auto"
    return {**stored, "keep_test": stored["split"] in (None, "none"), "duplicates": duplicates}


def manifest_source(manifest: Fields) -> Fields:
    """Returns a manifest's `source`, with what the first release left unsaid."""
    source, given = manifest["source"], manifest["options"]
    if "description" in source and ("reading" in source or manifest["format_version"] > 2):
        return source
    readings = {"idx": {"is_transposed": False}, "table": {"groups_copies": False}}
    implied = {
        "description": source["kind"],
        "corrections": "",
        "reading": readings.get(source["kind"], {}),
        "grouped": bool(given["group"] or "?P<group>" in (given["labels"] or "")),
    }
    if source["kind"] == "table" and manifest["encodings"]:
        root = given["image_root"]
        implied["image_root"] = storage.normalise(root) if root else posixpath.dirname(source["path"])
    return implied | source


def input_spec(kind: str, stored: Fields, labels: Collection[str], columns: list[str], has_images: bool) -> Fields:
    """Returns an input's `reading` as cdaedfd stored it. Up to 2278293 each kind had fields of its own."""
    if "kind" in stored:
        return stored
    if kind == "folder":
        return {"kind": kind, "layout": stored or None}
    old_names = {"separator": "tag_separator", "places": "annotations"}
    spec = {old_names.get(name, name): value for name, value in stored.items()} | {"kind": kind}
    if kind == "table":
        spec["tables"] = [table | {"path_patterns": table["ways"]} for table in stored.get("tables", [])]
        has_decimals = any(re.fullmatch(r"-?[0-9]+\.0+", label) for label in labels)
        spec |= {"features": columns, "is_plain_table": not has_images, "keeps_decimals": has_decimals}
    if kind in ("webdataset", "tfrecord"):
        spec["class_names"] = {"": stored.get("class_names", {})}
    return spec


def first_release_parts(folders: list[str], by_folder: bool, labels: Collection[str], split: str) -> dict[str, str]:
    """Returns the part of each top folder that the first release read as one. It recorded no folder layout."""
    parts = {name: _FIRST_RELEASE_PARTS[name.lower()] for name in folders if name.lower() in _FIRST_RELEASE_PARTS}
    had_parts = parts.keys().isdisjoint(labels) if by_folder else split == "input"
    return parts if had_parts else {}


def index_columns(table: Any, schema: Any) -> Any:
    """Returns an older index file with exactly the schema's columns. Those that it lacked are empty or zero."""
    import pyarrow as pa  # Not needed by `--help`, which imports this module.
    import pyarrow.compute as pc

    def blank(kind: Any) -> Any:
        return pa.repeat(pa.scalar(0 if pa.types.is_integer(kind) else "", kind), len(table))

    stored = table.schema.names
    table = pa.table([table[one.name] if one.name in stored else blank(one.type) for one in schema], schema=schema)
    if "cluster" not in stored:
        picture = pc.if_else(pc.equal(table["set"], ""), table["digest"], table["set"])
        group = pc.binary_join_element_wise("group", table["group"], " ")
        cluster = pc.if_else(pc.equal(table["group"], ""), picture, group)
        table = table.set_column(schema.get_field_index("cluster"), "cluster", cluster)
    return table


def is_partly_read(rows: Any, format_version: int) -> Any:
    """Returns a mask of the rows of an index whose images the next version has to read again.

    The first release made no perceptual hashes. Up to format version 2, a file that was stored as it is kept its tags.
    """
    original_width, width = rows["original_width"].to_numpy(), rows["width"].to_numpy()
    is_whole = (original_width == width) & (rows["original_height"].to_numpy() == rows["height"].to_numpy())
    may_have_tags = is_whole & (rows["encoding"].to_numpy() != "raw") & (format_version < 3)
    return (width > 0) & ((original_width == 0) | may_have_tags)
