"""Recognises masks by their pixels, where no name says what they are, as with `input/1.jpg` and `output/1.png`."""

import collections
import posixpath

from beam_pipeline.sources import base
from beam_pipeline.sources.annotations import mask_pixels
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.files.tree import Tree
from shardmill.errors import Rejected, ShardmillError
from shardmill.images import image_names

TWIN_EXTENSION = ".png"
_JPEG = (".jpg", ".jpeg")
_FILES_OPENED = 3
_MOST_PARALLEL = 4  # More folders with the same names in them are classes, whose files were numbered alike.
_MOST_EDGES = 0.15  # The share of a mask's pixels that may differ from a neighbour.


def parallel_folders(tree: Tree, top: Folder) -> set[str]:
    """Returns the folders that hold masks, and whose files have the names of the photos in another folder."""
    by_names = collections.defaultdict(list)
    for folder in top.walk():
        if len(folder.images) >= _FILES_OPENED:
            by_names[frozenset(posixpath.splitext(name)[0] for name in folder.images)].append(folder)
    found = set[str]()
    for folders in by_names.values():
        if 1 < len(folders) <= _MOST_PARALLEL:
            masks = {folder.path for folder in folders if _are_masks(tree, folder.path, folder.images)}
            found |= masks if len(masks) < len(folders) else set()
    return found


def twins(tree: Tree, folder: Folder) -> list[tuple[str, str]]:
    """Returns the names of each photo and its mask, if most photos have one as `a.jpg` has `a.png`."""
    photos, names = [name for name in folder.images if name.lower().endswith(_JPEG)], set(folder.images)
    pairs = [(name, twin) for name in photos if (twin := posixpath.splitext(name)[0] + TWIN_EXTENSION) in names]
    is_usual = len(pairs) * 2 > len(photos)
    return sorted(pairs) if is_usual and _are_masks(tree, folder.path, [twin for _, twin in pairs]) else []


def _are_masks(tree: Tree, folder: str, names: list[str]) -> bool:
    sampled = base.sample_evenly(sorted(names), _FILES_OPENED)
    return all(not name.lower().endswith(_JPEG) and _is_a_mask(tree, folder + name) for name in sampled)


def _is_a_mask(tree: Tree, path: str) -> bool:
    """Whether a picture is all black, or consists of a few flat areas."""
    try:
        with tree.open(path) as file:
            pixels = mask_pixels.read(file.read(image_names.MAX_FILE_BYTES))[0]
    except (OSError, ShardmillError, Rejected):
        return False
    is_an_edge = ~mask_pixels.are_flat(pixels)
    return bool(0 < is_an_edge.sum() < _MOST_EDGES * is_an_edge.size or not pixels.any())
