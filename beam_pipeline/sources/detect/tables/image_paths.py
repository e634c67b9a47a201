"""How the values in a table's column map to image files: they may lack an extension, or have other folders."""

import collections
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect.proposals import Doubt, offer
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.recipe import templates

_VALUES_TRIED, _MAX_PATTERNS_TRIED, _MOST_MATCHES = 20, 40, 2000


class PathPattern(NamedTuple):
    """Drops so many folders from the start of a value, and puts a folder before it and an extension after it."""

    drop: int = 0
    folder: str = ""
    extension: str = ""

    def name(self, value: str) -> str:
        """Returns the file's name in the tree."""
        tail = value.split("/", self.drop)[-1]
        if not value or tail.startswith("/") or "://" in tail:
            return value and tail + self.extension
        return posixpath.normpath(self.folder + tail + self.extension)


def lead_to_files(tree: Tree, values: list[str], path_patterns: Sequence[PathPattern]) -> bool:
    """Whether at least half of a sample does."""
    tried = base.sample_evenly(values, _VALUES_TRIED)
    by_pattern = (tree.find([one.name(value) for value in tried]) for one in path_patterns[:_MAX_PATTERNS_TRIED])
    found = list(map(any, zip(*by_pattern, strict=True)))
    share = min(1, _MAX_PATTERNS_TRIED / max(1, len(path_patterns)))
    return any(found) and sum(found) >= len(found) * share / 2


def as_templates(
    column: str, found: Sequence[PathPattern], label: str | None = None, labels: Sequence[str] = ()
) -> list[str]:
    """Returns the templates for a column's images. Where folders are named as the `labels`, a row's own comes first."""

    def template(pattern: PathPattern, folder: str) -> str:
        field = f"{column}[{pattern.drop}:]" if pattern.drop else column
        return folder + templates.of_field(field) + patterns.escaped(pattern.extension)

    known, own = set(labels), [template(one, patterns.escaped(one.folder)) for one in found]
    named = [one for one in found if found[1:] and one.folder and posixpath.basename(one.folder[:-1]) in known]
    by_label = [template(one, f"{patterns.escaped(base.folder_of(one.folder[:-1]))}{label}/") for one in named]
    return list(dict.fromkeys([*by_label, *own]))


class Search:
    """Matches values with the images that were seen in a tree. `folder` and `subset` are those of the table."""

    def __init__(self, tree: Tree, folder: str, subset: str) -> None:
        self._tree, self._folder, self._subset = tree, folder, subset
        self._seen: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)
        for path in tree.top.image_paths():
            stem, extension = posixpath.splitext(path)
            self._seen[posixpath.basename(path)].append((path, ""))
            if extension:
                self._seen[posixpath.basename(stem)].append((stem, extension))

    def has_seen(self, value: str) -> bool:
        """Whether the sample has an image of this name, in any folder."""
        return posixpath.basename(value) in self._seen

    def path_patterns(self, values: list[str]) -> list[PathPattern]:
        """Returns the patterns from these values to images, best first.

        There are none if the values are not of images.
        """
        matched = [value for value in values if self.has_seen(value)]
        found: set[PathPattern] = set()
        for value in base.sample_evenly(matched, _MOST_MATCHES):
            path_patterns = [_pattern_between(value, *seen) for seen in self._seen[posixpath.basename(value)]]
            found.update(pattern for pattern in path_patterns if pattern.drop == min(path_patterns).drop)
        # Without their folders, cat/1.jpg and dog/1.jpg would be one file.
        distinct = set(values)
        safe = {
            drop
            for drop in {pattern.drop for pattern in found}
            if len({PathPattern(drop).name(v) for v in distinct}) == len(distinct)
        }
        path_patterns = sorted(
            (pattern for pattern in found if pattern.drop in safe), key=lambda pattern: (self._rank(pattern), pattern)
        )
        path_patterns = self._with_unlisted(
            self._without_rivals(path_patterns, base.sample_evenly(values, _VALUES_TRIED))
        )
        return path_patterns if lead_to_files(self._tree, values, path_patterns) else []

    def _rank(self, pattern: PathPattern) -> tuple[int, ...]:
        """Returns a sort key. Where one value fits several files, the lowest is the one that is meant."""
        subset = words.subset_in_path(pattern.folder)
        return (
            bool(words.tokens(pattern.folder) & words.MASKS),
            bool(subset) and subset != (self._subset or "train"),
            pattern.drop,
            not pattern.folder.startswith(self._folder),
            pattern.folder != self._folder,
            bool(pattern.extension),
        )

    def _without_rivals(self, path_patterns: list[PathPattern], sample: list[str]) -> list[PathPattern]:
        """Drops a pattern that leads only to namesakes of what a better one finds, such as their masks."""
        tried = path_patterns[:_MAX_PATTERNS_TRIED]
        found = [self._tree.find([pattern.name(value) for value in sample]) for pattern in tried]
        winners, losers = set(), set()
        for value, *fitting in zip(sample, *found, strict=True):
            rivals = [pattern for pattern, file in zip(tried, fitting, strict=True) if file]
            if len(rivals) > 1 and self._rank(rivals[0]) == self._rank(rivals[1]):
                raise Doubt(
                    f"The table's {value!r} fits both {rivals[0].name(value)} and {rivals[1].name(value)}.",
                    [
                        offer("takes the images there", image_root=self._tree.path(pattern.folder))
                        for pattern in rivals[:6]
                    ],
                )
            winners.update(rivals[:1])
            losers.update(rivals[1:])
        return [pattern for pattern in path_patterns if pattern in winners or pattern not in losers]

    def _with_unlisted(self, path_patterns: list[PathPattern]) -> list[PathPattern]:
        """Adds a pattern for each sibling folder that was not sampled, if the images are spread over siblings."""
        parents = collections.Counter(
            pattern._replace(folder=posixpath.dirname(pattern.folder[:-1])) for pattern in path_patterns
        )
        return path_patterns + [
            pattern._replace(folder=folder.path)
            for pattern, count in parents.items()
            for folder in self._tree.top.below(pattern.folder).with_images
            if count > 1 and not folder.is_listed
        ]


def _pattern_between(value: str, path: str, extension: str) -> PathPattern:
    """Returns the pattern from a value to a path that ends as it does."""
    ours, theirs = value.split("/"), path.split("/")
    shared = len(posixpath.commonprefix([ours[::-1], theirs[::-1]]))
    return PathPattern(len(ours) - shared, "".join(f"{name}/" for name in theirs[:-shared]), extension)
