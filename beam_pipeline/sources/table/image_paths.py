"""How the values in a table's column lead to image files: they may lack an extension, or have other folders."""

import collections
import itertools
import posixpath
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from beam_pipeline.sources import base, words
from beam_pipeline.sources.evidence import doubt, flag
from beam_pipeline.sources.files.tree import File, Tree

_VALUES_TRIED, _MOST_WAYS_TRIED, _MOST_MATCHES = 20, 40, 2000


class Way(NamedTuple):
    """Drop so many folders from the start of a value, and put a folder before it and an extension after it."""

    drop: int = 0
    folder: str = ""
    extension: str = ""

    def name(self, value: str) -> str:
        """The file's name in the tree."""
        tail = value.split("/", self.drop)[-1]
        if not value or tail.startswith("/") or "://" in tail:
            return value and tail + self.extension
        return posixpath.normpath(self.folder + tail + self.extension)


def tidy(path: str) -> str:
    """A path with forward slashes and no detours."""
    path = path.replace("\\", "/")
    return path if not path or "://" in path else posixpath.normpath(path)


def lead_to_files(tree: Tree, values: list[str], ways: Sequence[Way]) -> bool:
    """Whether at least half of a sample does."""
    found = files(tree, base.spread(values, _VALUES_TRIED), ways[:_MOST_WAYS_TRIED])
    share = min(1, _MOST_WAYS_TRIED / max(1, len(ways)))
    return any(found) and sum(map(bool, found)) >= len(found) * share / 2


def files(tree: Tree, values: list[str], ways: Sequence[Way], labels: Sequence[str] = ()) -> list[File | None]:
    """The file of each value, by the first way that leads to one. A folder named as its label is tried first."""
    found: list[File | None] = [None] * len(values)
    by_label = {posixpath.basename(way.folder[:-1]): way for way in ways}
    named = [by_label.get(label) for label in labels if len(ways) > 1]
    tries: Iterable[Sequence[Way | None]] = itertools.chain([named], ([way] * len(values) for way in ways))
    for way_of_each in tries:
        names = {row: way.name(values[row]) for row, way in enumerate(way_of_each) if way and not found[row]}
        for row, file in zip(names, tree.find(list(names.values())), strict=True):
            found[row] = file
    return found


class Search:
    """Matches values with the images that were seen in a tree. `folder` and `part` are those of the table."""

    def __init__(self, tree: Tree, folder: str, part: str) -> None:
        self._tree, self._folder, self._part = tree, folder, part
        self._seen: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)
        for path in tree.top.image_paths():
            stem, extension = posixpath.splitext(path)
            self._seen[posixpath.basename(path)].append((path, ""))
            if extension:
                self._seen[posixpath.basename(stem)].append((stem, extension))

    def ways(self, values: list[str]) -> list[Way]:
        """The ways from these values to images, best first. There are none if the values are not of images."""
        matched = [value for value in values if posixpath.basename(value) in self._seen]
        found: set[Way] = set()
        for value in base.spread(matched, _MOST_MATCHES):
            ways = [_way(value, *seen) for seen in self._seen[posixpath.basename(value)]]
            found.update(way for way in ways if way.drop == min(ways).drop)
        # Without their folders, cat/1.jpg and dog/1.jpg would be one file.
        distinct = set(values)
        safe = {
            drop for drop in {way.drop for way in found} if len({Way(drop).name(v) for v in distinct}) == len(distinct)
        }
        ways = sorted((way for way in found if way.drop in safe), key=lambda way: (self._rank(way), way))
        ways = self._with_unlisted(self._without_rivals(ways, base.spread(values, _VALUES_TRIED)))
        return ways if lead_to_files(self._tree, values, ways) else []

    def _rank(self, way: Way) -> tuple[int, ...]:
        """Where one value fits several files, the lowest rank is the one that is meant."""
        part = words.part_in_path(way.folder)
        return (
            bool(words.of(way.folder) & words.MASKS),
            bool(part) and part != (self._part or "train"),
            way.drop,
            not way.folder.startswith(self._folder),
            way.folder != self._folder,
        )

    def _without_rivals(self, ways: list[Way], sample: list[str]) -> list[Way]:
        """Drops a way that leads only to namesakes of what a better one finds, such as their masks."""
        tried = ways[:_MOST_WAYS_TRIED]
        found = [self._tree.find([way.name(value) for value in sample]) for way in tried]
        winners, losers = set(), set()
        for value, *fitting in zip(sample, *found, strict=True):
            rivals = [way for way, file in zip(tried, fitting, strict=True) if file]
            if len(rivals) > 1 and self._rank(rivals[0]) == self._rank(rivals[1]):
                raise doubt(
                    f"The table's {value!r} fits both {rivals[0].name(value)} and {rivals[1].name(value)}.",
                    [(flag("image_root", self._tree.path(way.folder)), "takes the images there") for way in rivals[:6]],
                )
            winners.update(rivals[:1])
            losers.update(rivals[1:])
        return [way for way in ways if way in winners or way not in losers]

    def _with_unlisted(self, ways: list[Way]) -> list[Way]:
        """If the images are spread over sibling folders, the siblings that were not looked at hold some too."""
        parents = collections.Counter(way._replace(folder=posixpath.dirname(way.folder[:-1])) for way in ways)
        return ways + [
            way._replace(folder=folder.path)
            for way, count in parents.items()
            for folder in self._tree.top.below(way.folder).with_images
            if count > 1 and not folder.is_listed
        ]


def _way(value: str, path: str, extension: str) -> Way:
    """The way from a value to a path that ends as it does."""
    ours, theirs = value.split("/"), path.split("/")
    shared = len(posixpath.commonprefix([ours[::-1], theirs[::-1]]))
    return Way(len(ours) - shared, "".join(f"{name}/" for name in theirs[:-shared]), extension)
