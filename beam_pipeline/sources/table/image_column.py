"""Finds the column of a table that names its images or holds them, if there is one."""

import functools
import posixpath
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from beam_pipeline.sources import words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, flag
from beam_pipeline.sources.evidence import Evidence
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.table import column_types, columns, image_paths
from beam_pipeline.sources.table.image_paths import PathPattern
from shardmill.errors import ShardmillError
from shardmill.images import image_names

_ID_NAMES = ("imageid", "imagename", "imagefile", "img", "imgid", "imgname", "imgpath", "fname")
_MOST_TRIED = 20


class ImageColumn(NamedTuple):
    """`path_patterns` is empty when the column holds image bytes."""

    name: str
    path_patterns: tuple[PathPattern, ...] = ()
    is_found: bool = True  # Whether most of its values lead to a file.


def embedded(first: pa.Table) -> list[str]:
    """Returns the columns of image files: bytes, or Hugging Face's pairs of bytes and a path."""
    starts = {name: image_bytes(first[name].slice(0, 20)) for name in first.column_names}
    found = [name for name, cells in starts.items() if any(map(image_names.has_image_signature, filter(None, cells)))]
    return sorted(found, key=lambda name: bool(words.tokens(name) & words.MASKS))


def image_bytes(column: pa.ChunkedArray | pa.Array) -> list[bytes | None]:
    """Returns the files in a column. A column of any other type has none."""
    if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
        return [cell and cell["bytes"] for cell in column.to_pylist()]
    return column.to_pylist() if column_types.is_bytes(column.type) else []


def find(evidence: Evidence, images: Tree, table: str, first: pa.Table) -> ImageColumn | None:
    """Returns the column of images, judged by the first chunk.

    `table` is its name in the tree, or empty for a DataFrame.
    """
    wanted, earlier = evidence.options.path_column, evidence.previous
    if wanted == "none" or (not wanted and earlier.kind == "table" and not earlier.has_images):
        return None
    kept = next((one for one in earlier.reading.get("tables", []) if one["name"] == table), None)
    if kept and kept["image"] and not wanted and kept["image"] in first.column_names:
        wanted = kept["image"]
    names = [columns.named(first, "path_column", wanted)] if wanted else first.column_names
    if table.endswith(".parquet") and (held := embedded(first.select(names))):
        return ImageColumn(held[0])

    folder = "" if images is not evidence.tree else table[: table.rfind("/") + 1]
    known = [PathPattern(0, folder)], [PathPattern(*pattern) for pattern in kept["ways"]] if kept else []
    search = functools.cache(lambda: image_paths.Search(images, folder, words.part_in_path(table)))
    usual = [name for name in columns.usual(names, columns.PATH_NAMES) if column_types.is_text(first[name])]
    plain = list(dict.fromkeys([*usual, *filter(functools.partial(_has_extensions, first), names)]))
    likely = (
        names if wanted else list(dict.fromkeys([*plain, *columns.usual(names, (*columns.PATH_NAMES, *_ID_NAMES))]))
    )
    likely = [name for name in likely if column_types.could_be_names(first[name])]
    # Ids under any heading count too, if they are the names of images nearby.
    others = [name for name in names[:_MOST_TRIED] if name not in likely and _are_ids(first, name)] if table else []

    found = []
    for name in [*likely, *others]:
        values = [image_paths.tidy(value) for value in column_types.names_in(first, name) if value]
        tried = known if name in likely else ()
        path_patterns = next(
            (path_patterns for path_patterns in tried if image_paths.lead_to_files(images, values, path_patterns)), None
        )
        if path_patterns is None or path_patterns != known[0]:
            path_patterns = _with_new_patterns(path_patterns, search, values)
        if path_patterns:
            found.append(ImageColumn(name, tuple(path_patterns)))
            if wanted or name in usual:
                return found[-1]
    informative = [one for one in found if one.name in likely or words.tokens(one.name) & {"id", "name", "file"}]
    found = [one for one in informative if not words.tokens(one.name) & words.MASKS] or found
    if len(found) > 1:
        choices = [Choice(flag("path_column", one.name)) for one in found]
        raise AmbiguousInput(f"Several columns of {evidence.tree.path(table)} name images.", choices)
    return found[0] if found else ImageColumn(likely[0], (PathPattern(0, folder),), is_found=False) if likely else None


def _with_new_patterns(
    kept: list[PathPattern] | None, search: Callable[[], image_paths.Search], values: list[str]
) -> list[PathPattern]:
    """Returns the last version's patterns, and then any that a new folder of images adds."""
    try:
        return list(dict.fromkeys([*(kept or []), *search().path_patterns(values)]))
    except ShardmillError:
        if kept:
            return kept
        raise


def _has_extensions(first: pa.Table, name: str) -> bool:
    values = column_types.names_in(first.slice(0, 20), name) if column_types.could_be_names(first[name]) else []
    return any(posixpath.splitext(value)[1].lower() in image_names.IMAGE_EXTENSIONS for value in values)


def _are_ids(first: pa.Table, name: str) -> bool:
    return column_types.could_be_names(first[name]) and len(first[name].unique()) * 2 > len(first) > 1
