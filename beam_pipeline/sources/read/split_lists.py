"""Files that list the images of each split, as Pascal VOC's `ImageSets` do."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from beam_pipeline.sources import words
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.listing import PathEnds
from beam_pipeline.sources.tables import delimited, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from shardmill.errors import UsageError
from shardmill.images import image_names


class Line(NamedTuple):
    """A line of a list. Its image is that of the first of the `paths` which names any."""

    paths: list[str]
    subset: str


def lines(tree: Tree, lists: Mapping[str, str], encoding: str) -> Iterator[Line]:
    """Yields the lines of some lists. `lists` has a split or a template for each file."""
    for name, split in lists.items():
        if not tree.find([name])[0]:
            raise UsageError(f"The recipe's split_lists name {name}, and there is no {tree.path(name)}.")
        for cells, subset in _lines(tree, name, split, encoding):
            files = [posixpath.splitext(cell)[0] for cell in cells if image_names.has_image_extension(cell)][:1]
            yield Line(files or list(dict.fromkeys([*cells, *cells[0].split()[:1]])), subset)


def subsets(listed: Iterable[Line], images: Iterable[str]) -> dict[str, str]:
    """Returns the subset of each of these images that a line names.

    A line is about the images whose paths end most like its own. Of two lines that fit equally, the first counts.
    """
    index, found = PathEnds(dict.fromkeys(images, "")), dict[str, tuple[int, str]]()
    for paths, subset in listed:
        matches = (index.best(path, is_strict=False) for path in paths)
        depth, named = next((match for match in matches if match[1]), (0, []))
        in_subset = [one for one in named if named[1:] and words.subset_in_path(posixpath.dirname(one)) == subset]
        found |= {one: (depth, subset) for one in in_subset or named if subset and depth > found.get(one, (0,))[0]}
    return {image: subset for image, (_, subset) in found.items()}


def _lines(tree: Tree, name: str, split: str, encoding: str) -> Iterator[tuple[list[str], str]]:
    if "{" not in split:
        with tree.open_text(name, encoding) as text:
            for _, cells in delimited.rows(tree.path(name), iter(text)):
                yield list(map(str.strip, cells)), words.subset(split)
        return
    for chunk in table_files.read(tree, name, Dialect(encoding)):
        rows = zip(*(fields.texts(chunk, column) for column in chunk.column_names), strict=True)
        yield from zip(map(list, rows), map(words.subset, fields.rendered(chunk, split)), strict=True)
