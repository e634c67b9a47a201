"""Finds the column of a table that names its images or holds them, if there is one."""

import functools
import posixpath
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from beam_pipeline.sources import words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, flag
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.table import column_types, columns, image_paths
from beam_pipeline.sources.table.image_paths import PathPattern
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


def find(sample: InputSample, images: Tree, table: str, first: pa.Table) -> ImageColumn | None:
    """Returns the column of images, judged by the first chunk.

    `table` is its name in the tree, or empty for a DataFrame.
    """
    wanted, kept = sample.options.path_column, sample.spec.table(table or "dataframe")
    if wanted == "none" or (not wanted and sample.spec.is_plain_table):
        return None
    if kept and not wanted and kept.image in first.column_names:
        wanted = kept.image
    names = [columns.named(first, "path_column", wanted)] if wanted else first.column_names
    if table.endswith(".parquet") and (held := embedded(first.select(names))):
        return ImageColumn(held[0])

    folder = "" if images is not sample.tree else table[: table.rfind("/") + 1]
    search = functools.cache(lambda: image_paths.Search(images, folder, words.subset_in_path(table)))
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
        guess = functools.partial(_guessed, images, search, values, [PathPattern(0, folder)] if name in likely else [])
        earlier = kept.path_patterns if kept and kept.image == name else ()
        path_patterns = image_paths.kept_or_guessed(
            earlier, guess, values, functools.partial(sample.last.has_name_collisions, images)
        )
        if path_patterns:
            found.append(ImageColumn(name, tuple(path_patterns)))
            if wanted or name in usual:
                return found[-1]
    informative = [one for one in found if one.name in likely or words.tokens(one.name) & {"id", "name", "file"}]
    found = [one for one in informative if not words.tokens(one.name) & words.MASKS] or found
    if len(found) > 1:
        choices = [Choice(flag("path_column", one.name)) for one in found]
        raise AmbiguousInput(f"Several columns of {sample.tree.path(table)} name images.", choices)
    return found[0] if found else ImageColumn(likely[0], (PathPattern(0, folder),), is_found=False) if likely else None


def _guessed(
    images: Tree, search: Callable[[], image_paths.Search], values: list[str], usual: list[PathPattern]
) -> list[PathPattern]:
    """Returns the usual pattern if it leads to the images, and otherwise those that a search finds."""
    return usual if image_paths.lead_to_files(images, values, usual) else search().path_patterns(values)


def _has_extensions(first: pa.Table, name: str) -> bool:
    values = column_types.names_in(first.slice(0, 20), name) if column_types.could_be_names(first[name]) else []
    return any(posixpath.splitext(value)[1].lower() in image_names.IMAGE_EXTENSIONS for value in values)


def _are_ids(first: pa.Table, name: str) -> bool:
    values = column_types.names_in(first, name) if column_types.could_be_names(first[name]) else ()
    return len(set(values)) * 2 > len(first) > 1
