"""Decides how to read an input, from a bounded look at it. A new kind of input adds its `find` to the list below."""

import os
from typing import Any

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.base import Source
from beam_pipeline.sources.binary import cifar, idx
from beam_pipeline.sources.folder import layout
from beam_pipeline.sources.location import Location
from beam_pipeline.sources.table import survey, table_files
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError

# Each looks at a location and gives a Source, or None if the input is not of its kind.
_FINDERS = [
    survey.find,
    idx.find,
    cifar.find,
    layout.find,
]
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")


def choose(data: Any, options: BuildOptions, output: str) -> Source[Any]:
    """The source for a path or a DataFrame, or an error that says what was looked for."""
    if not isinstance(data, str | os.PathLike):
        return _checked(survey.from_dataframe(data, options), options)
    location = Location.look(storage.normalise(data), output)
    if location.path == output:
        raise UsageError(f"--input and --output are both {output}. Give the dataset a folder of its own.")
    for finder in _FINDERS:
        if source := finder(location, options):
            return _checked(source, options)
    raise ShardmillError(_why_nothing(location))


def _checked(source: Source[Any], options: BuildOptions) -> Source[Any]:
    """An option that does not apply would otherwise be ignored in silence."""
    of_tables = ("group", "path_column", "label_column", "split_column", "image_root")
    for name in of_tables:
        if getattr(options, name) and source.kind != "table" and not (name == "group" and _names_regex_group(options)):
            hint = " For files, put (?P<group>...) in the --labels regex." * (name == "group")
            raise UsageError(f"--{name} applies to a table, and {source.root} is not one.{hint}")
    if options.labels and source.kind != "folder":
        raise UsageError(f"--labels applies to a folder of images, and {source.root} has labels of its own.")
    return source


def _names_regex_group(options: BuildOptions) -> bool:
    return options.group == "group" and options.label_regex is not None and "group" in options.label_regex.groupindex


def _why_nothing(location: Location) -> str:
    for name in location.files:
        path = storage.join(location.folder, name)
        if name.lower().endswith(_ARCHIVES):
            return f"{path} is an archive. Unpack it, and give its folder as --input."
        if name.lower().endswith((".xlsx", ".xls", ".ods")):
            return f"{path} is a workbook. Save its sheet as CSV UTF-8, and give that as --input."
        if table_files.is_table(name):
            return f"{location.path} holds no images, but it holds a table. To build from that, give --input={path}."
    state = "holds no input" if location.entries else "does not exist or is empty"
    return (
        f"{location.path} {state}. Looked for images in label folders or named INDEX-LABEL.jpg, IDX or CIFAR "
        "binary files, and a CSV, TSV, Parquet or JSON Lines table. Check --input, and that its disk is mounted."
    )
