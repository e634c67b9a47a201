"""Finds files among those that one worker has listed: by name, by a pattern, or by the end of their paths."""

import bisect
import collections
import functools
import posixpath
from collections.abc import Iterable, Iterator, Mapping

from beam_pipeline.sources import base
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.patterns import Piece
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.sources.read import fields
from shardmill import storage

_LOOKED_UP = 200  # Of the names that a sample lacks.


class Listing:
    """The visible files of some folders. If it `is_sample`, a few of the names that it lacks are looked up.

    So are those outside the folders, unless it already `has_all_wanted`.
    """

    def __init__(
        self, tree: Tree, files: Iterable[File], is_sample: bool = False, has_all_wanted: bool = False
    ) -> None:
        self.tree, self.is_sample, self._has_all_wanted = tree, is_sample, has_all_wanted
        self.files = {base.label_name(file.source): file for file in files}

    def find(self, names: list[str]) -> list[File | None]:
        """Returns the file of each name, if there is one. A name may also lead out of the listed folders."""
        found = [self.files.get(base.label_name(name)) for name in names]
        unknown = [row for row, name in enumerate(names) if name and not found[row] and self._may_lack(name)]
        unknown = base.sample_evenly(unknown, _LOOKED_UP) if self.is_sample else unknown
        for row, file in zip(unknown, self.tree.find([names[row] for row in unknown]), strict=True):
            found[row] = file
        return found

    def _may_lack(self, name: str) -> bool:
        is_outside = storage.is_absolute(name) or name.startswith("../")
        return self.is_sample or is_outside and not (self.tree.containers or self._has_all_wanted)

    @functools.cached_property
    def _children(self) -> dict[str, tuple[list[str], list[str]]]:
        """The names in each folder in order, and the same names backwards. That of a folder ends in a slash."""
        found = collections.defaultdict(set)
        for path in self.files:
            while path:
                folder = base.folder_of(path[:-1])
                is_known = folder in found
                found[folder].add(path[len(folder) :])
                path = "" if is_known else folder
        return {folder: (sorted(names), sorted(name[::-1] for name in names)) for folder, names in found.items()}

    def glob(self, text: str) -> list[tuple[File, dict[str, str]]]:
        """Returns each file that a pattern matches, with the fields that it captures."""
        pattern = patterns.Pattern(text)
        if pattern.literal is not None:
            return [(file, {}) for file in self.find([pattern.literal]) if file]
        found = ((path, pattern.match(path)) for path in sorted(set(self._candidates("", pattern.levels))))
        return [(self.files[path], captures) for path, captures in found if captures is not None]

    def _candidates(self, folder: str, levels: list[list[Piece]]) -> Iterator[str]:
        level, *rest = levels
        if patterns.is_deep(level):
            waiting = [folder]
            while waiting:
                yield from self._candidates(inner := waiting.pop(), rest)
                waiting += (inner + name for name in self._children.get(inner, ([], []))[0] if name.endswith("/"))
            return
        start, end = ("".join(_leading_texts(pieces)) for pieces in (level, _backwards(level)))
        forwards, backwards = self._children.get(folder, ([], []))
        by_start, by_end = _starting(forwards, start), _starting(backwards, "/" * bool(rest) + end)
        names = (
            (forwards[at] for at in by_start) if len(by_start) < len(by_end) else (backwards[at][::-1] for at in by_end)
        )
        for name in names:
            if name.endswith("/") == bool(rest) and patterns.match_name(level, name.rstrip("/"), {}) is not None:
                yield from self._candidates(folder + name, rest) if rest else [folder + name]


def _backwards(level: list[Piece]) -> list[Piece]:
    return [piece[::-1] if isinstance(piece, str) else piece for piece in reversed(level)]


def _leading_texts(level: list[Piece]) -> Iterator[str]:
    for piece in level:
        if not isinstance(piece, str):
            return
        yield piece


def _starting(names: list[str], start: str) -> range:
    return range(bisect.bisect_left(names, start), bisect.bisect_left(names, start + "\U0010ffff"))


class PathEnds:
    """Finds images by the paths that a list or a document gives them, which may be those of another machine."""

    def __init__(self, images: Mapping[str, str]) -> None:
        """Takes the folder of the pattern that matched each image, by the image's name."""
        self._by_name: dict[str, list[tuple[str, list[str], int]]] = collections.defaultdict(list)
        for image, folder in images.items():
            for path in {base.label_name(image), base.label_name(posixpath.splitext(image)[0])}:
                levels = path.split("/")[::-1]
                for end in {levels[0], "/".join(levels[:2])}:
                    self._by_name[end].append((image, levels, len(levels) - folder.count("/")))

    def best(self, path: str, is_strict: bool) -> tuple[int, list[str]]:
        """Returns the images whose paths end most like this one, and how many names they share with it.

        If it `is_strict`, the paths may not differ below the pattern's folder, so `cat/1.jpg` is never `dog/1.jpg`.
        """
        levels, found = base.label_name(fields.tidy(path)).split("/")[::-1], collections.defaultdict(list)
        for image, own, depth in self._by_name.get("/".join(levels[:2])) or self._by_name.get(levels[0]) or []:
            shared = len(posixpath.commonprefix([levels, own]))
            if not is_strict or shared >= min(len(levels), depth):
                found[shared, is_strict and shared >= depth].append(image)
        return (max(found)[0], found[max(found)]) if found else (0, [])
