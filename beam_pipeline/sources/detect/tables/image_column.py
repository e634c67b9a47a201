"""Finds the column of a table that names its images or holds them, if there is one."""

import functools
import posixpath
from typing import NamedTuple

import pyarrow as pa

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect.proposals import Doubt, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.detect.tables import image_paths
from beam_pipeline.sources.detect.tables.image_paths import PathPattern
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.tables import column_types, columns
from beam_pipeline.sources.tables.table_files import image_bytes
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


def find(sample: Sample, images: Tree, table: str, first: pa.Table) -> ImageColumn | None:
    """Returns the column of images, judged by the first chunk.

    `table` is its name in the tree, or empty for a DataFrame.
    """
    if (wanted := sample.options.path_column) == "none":
        return None
    names = [columns.named(first.column_names, "path_column", wanted)] if wanted else first.column_names
    if table.endswith(".parquet") and (held := embedded(first.select(names))):
        return ImageColumn(held[0])

    folder = "" if images is not sample.tree else base.folder_of(table)
    search = functools.cache(lambda: image_paths.Search(images, folder, words.subset_in_path(table)))
    possible = [name for name in names if column_types.could_be_names(first[name])]
    usual = [name for name in columns.usual(possible, columns.PATH_NAMES) if column_types.is_text(first[name])]
    of_files = (name for name in possible if _has_extensions(first, name))
    named = columns.usual(possible, (*columns.PATH_NAMES, *_ID_NAMES))
    likely = possible if wanted else list(dict.fromkeys([*usual, *of_files, *named]))
    # Ids under any heading count too, if they are the names of images nearby.
    tried = names[:_MOST_TRIED] if table else []
    others = [name for name in tried if name in possible and name not in likely and _are_ids(first, name)]

    found, direct = [], PathPattern(0, folder)
    for name in [*likely, *others]:
        values = [fields.tidy(value) for value in column_types.names_in(first, name) if value]
        is_direct = name in likely and image_paths.lead_to_files(images, values, [direct])
        if path_patterns := [direct] if is_direct else search().path_patterns(values):
            found.append(ImageColumn(name, tuple(path_patterns)))
            if wanted or name in usual:
                return found[-1]
    informative = [one for one in found if one.name in likely or words.tokens(one.name) & {"id", "name", "file"}]
    found = [one for one in informative if not words.tokens(one.name) & words.MASKS] or found
    if len(found) > 1:
        offers = [offer(path_column=one.name) for one in found]
        raise Doubt(f"Several columns of {sample.tree.path(table)} name images.", offers)
    return found[0] if found else ImageColumn(likely[0], (direct,), is_found=False) if likely else None


def _has_extensions(first: pa.Table, name: str) -> bool:
    values = column_types.names_in(first.slice(0, 20), name)
    return any(posixpath.splitext(value)[1].lower() in image_names.IMAGE_EXTENSIONS for value in values)


def _are_ids(first: pa.Table, name: str) -> bool:
    return len(set(column_types.names_in(first, name))) * 2 > len(first) > 1
