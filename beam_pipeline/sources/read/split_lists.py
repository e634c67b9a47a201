"""Files that list the images of each split, as Pascal VOC's `ImageSets` do."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping

from beam_pipeline.sources import words
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.listing import PathEnds
from beam_pipeline.sources.tables import delimited, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from shardmill.errors import UsageError
from shardmill.images import image_names


def subsets(tree: Tree, lists: Mapping[str, str], encoding: str, images: Iterable[str]) -> dict[str, str]:
    """Returns the subset of each of these images that a list names. `lists` has a split or a template for each file.

    A line is about the images whose paths end most like its own. Of two lines that fit equally, the first counts.
    """
    index, found = PathEnds(dict.fromkeys(images, "")), dict[str, tuple[int, str]]()
    for name, split in lists.items():
        if not tree.find([name])[0]:
            raise UsageError(f"The recipe's split_lists name {name}, and there is no {tree.path(name)}.")
        for cells, subset in _lines(tree, name, split, encoding):
            files = [posixpath.splitext(cell)[0] for cell in cells if image_names.has_image_extension(cell)][:1]
            matches = (index.best(path, is_strict=False) for path in files or [*cells, *cells[0].split()[:1]])
            depth, named = next((match for match in matches if match[1]), (0, []))
            in_subset = [
                image for image in named if named[1:] and words.subset_in_path(posixpath.dirname(image)) == subset
            ]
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
