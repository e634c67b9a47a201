"""Recognises masks by their pixels, where no name says what they are, as with `input/1.jpg` and `output/1.png`."""

import collections
import functools
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from beam_pipeline.sources import base
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.read.annotations import conventions, mask_pixels
from shardmill.errors import Rejected
from shardmill.images import decoding

TWIN_EXTENSION = ".png"
_JPEG = (".jpg", ".jpeg")
_ENDING = re.compile(r"[_. -][A-Za-z]+$")
_PAIRS_OPENED, _FOLDERS_TRIED = 3, 8
_MOST_NAMESAKES = 4  # More files of one name belong to classes whose files were numbered alike.
_MOST_EDGES = 0.15  # The share of a mask's pixels that may differ from a neighbour.
_JPEG_NOISE, _LEAST_PURE = 8, 0.9  # How many grey levels a pure pixel may be off, and the share that must be pure.

PhotoAndMask = tuple[str, str]


def may_have_any(tree: Tree, top: Folder) -> bool:
    """Whether some image looks like a mask, and is named as another one is. Only a few such files are opened."""
    return any(twins(tree, folder) for folder in top.walk()) or any(flat_namesakes(tree, top))


def flat_namesakes(tree: Tree, top: Folder) -> Iterator[PhotoAndMask]:
    """Yields a few flat images, each after another image whose name is the same but for its ending."""
    folders = sorted((one for one in top.walk() if one.images), key=lambda one: all(map(_is_jpeg, one.images)))
    by_stem = collections.defaultdict(list)
    for folder in folders:
        for name in folder.images:
            by_stem[_stem(name)].append(folder.path + name)
    tried = (
        folder.path + name
        for folder in folders[:_FOLDERS_TRIED]
        for name in sorted(itertools.filterfalse(_is_jpeg, folder.images))[:2] or sorted(folder.images)[:2]
    )
    for path in tried:
        if 1 < len(namesakes := by_stem[_stem(path)]) <= _MOST_NAMESAKES and _is_flat(tree.start_of(path)):
            yield from ((other, path) for other in namesakes if other != path)


def are_masks(tree: Tree, candidates: Iterable[Sequence[PhotoAndMask]]) -> list[bool]:
    """Takes lists of pairs of paths, and returns for each whether it pairs photos with flat images of their size."""
    is_flat = functools.cache(lambda path: _is_flat(tree.start_of(path)))

    def fits(photo: str, mask: str) -> bool:
        sizes = (conventions.size_of(tree.start_of(path)) for path in (photo, mask))
        is_told_by_format = _is_jpeg(photo) and not _is_jpeg(mask)  # A micrograph may be nearly all black too.
        return is_flat(mask) and (is_told_by_format or not is_flat(photo)) and len(set(sizes)) == 1

    return [all(itertools.starmap(fits, base.sample_evenly(list(pairs), _PAIRS_OPENED))) for pairs in candidates]


def twins(tree: Tree, folder: Folder) -> list[PhotoAndMask]:
    """Returns the paths of each photo and its mask, if most photos have one as `a.jpg` has `a.png`."""
    photos, names = sorted(name for name in folder.images if not name.endswith(TWIN_EXTENSION)), set(folder.images)
    named = ((name, posixpath.splitext(name)[0] + TWIN_EXTENSION) for name in photos)
    pairs = [(folder.path + photo, folder.path + mask) for photo, mask in named if mask in names]
    return pairs if len(pairs) * 2 > len(photos) and all(are_masks(tree, [pairs])) else []


def _is_jpeg(name: str) -> bool:
    return name.lower().endswith(_JPEG)


def _stem(path: str) -> str:
    return _ENDING.sub("", path[path.rfind("/") + 1 :].rpartition(".")[0] or path)


def _is_flat(data: bytes) -> bool:
    """Whether an image is all black, or consists of a few flat areas."""
    try:
        if data.startswith(decoding.JPEG_START):
            return _is_black_and_white(data)
        pixels = mask_pixels.read(data)[0]
    except Rejected:
        return False
    is_an_edge = ~mask_pixels.are_flat(pixels)
    return bool(0 < is_an_edge.sum() < _MOST_EDGES * is_an_edge.size or not pixels.any())


def _is_black_and_white(jpeg: bytes) -> bool:
    """JPEG's noise leaves few areas flat, and spoils every mask of more than two levels. Raises Rejected."""
    with decoding.opened(jpeg) as file:
        file.draft("L", (256, 256))  # A large photo then takes little time.
        counts = file.convert("L").histogram()
    return sum(counts[:_JPEG_NOISE] + counts[-_JPEG_NOISE:]) > _LEAST_PURE * sum(counts)
