"""Works out from a sample which folders hold the annotations of which images, where each image has a file."""

import collections
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect.annotations.scope import Found, Scope
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.recipe.parts import Boxes, Part, one_or_list
from shardmill.images import image_names

_MANY_PARENTS = 8  # So many folders that are laid out alike make a pattern for all their siblings.
_FEWEST_IN_A_SAMPLE = 500  # The samples of two larger folders may share few names.
_ENDING = re.compile(r"(?=([_. -][A-Za-z].*))")
_BEGINNING = re.compile(rf"^(?i:{'|'.join([*sorted(words.IMAGES | words.MASKS), 'seg'])})(?:[_. -]|(?![A-Za-z]))")


class Pair(NamedTuple):
    """The paths of an image and of its annotation."""

    image: str
    file: str


class PairingPattern(NamedTuple):
    """PARENT/IMAGES/x/NAME.jpg has its annotation at PARENT/ANNOTATIONS/x/NAME.txt.

    The names may have endings. IMAGES and ANNOTATIONS may also end in the beginning of a name, as `masks/mask_` does.
    """

    parent: str | None  # None stands for any folder.
    images: str
    annotations: str
    image_ending: str = ""
    annotation_ending: str = ""

    @property
    def has_beginnings(self) -> bool:
        """Whether it reaches into the names of the files."""
        return bool(posixpath.basename(self.images) or posixpath.basename(self.annotations))


class Match(NamedTuple):
    """A folder of images and a folder of annotations that share some names."""

    pattern: PairingPattern
    closeness: int  # How alike the two paths are.
    pairs: list[Pair]
    folder: str  # Of the annotations.


def paired(scope: Scope, title: str, found: list[Match], boxes: Boxes | None) -> Found | None:
    """Returns the parts for some matches of masks or of `boxes`. The closest come first, and no file is paired twice.

    Where an image has several masks, nothing speaks for one of them.
    """
    found = [match for match in found if scope.allows(match.pairs[0].file)]
    found, image_folders = _without_namesakes(scope, found)
    chosen: list[Match] = []
    images: dict[tuple[str, str], Match] = {}
    annotations: set[object] = set()
    losers = []
    for match in sorted(found, key=lambda match: (-match.closeness, -len(match.pairs), match.pairs[0].file)):
        real = scope.real_path(posixpath.dirname(match.pairs[0].image))
        own = [(real, posixpath.basename(pair.image)) for pair in match.pairs]
        if any(pair.file in annotations for pair in match.pairs):
            continue
        if winner := next(filter(None, map(images.get, own)), None):
            losers.append((match, winner))
            continue
        chosen.append(match)
        images |= dict.fromkeys(own, match)
        annotations.update(pair.file for pair in match.pairs)
    losers = [(loser, winner) for loser, winner in losers if loser.pairs[0].file not in annotations]
    is_tie = any(
        not boxes or (one.closeness, len(one.pairs)) == (other.closeness, len(other.pairs)) for one, other in losers
    )
    rivals = _places([loser for loser, _ in losers])
    sample = [pair.image for match in chosen for pair in base.sample_evenly(match.pairs, 50)]
    ties = _places([*chosen, *(loser for loser, _ in losers)]) if is_tie else []
    parts, places = list(_parts(chosen, boxes)), [match.folder for match in chosen]
    return Found(title, parts, sample, places, rivals, ties, image_folders) if chosen else None


def _parts(chosen: list[Match], boxes: Boxes | None) -> Iterator[Part]:
    """Yields a part for each pattern. The sample lists only some of many folders, so it must cover the others."""
    counts = collections.Counter(pattern._replace(parent=None) for pattern in {match.pattern for match in chosen})
    by_pattern = collections.defaultdict[PairingPattern, list[Pair]](list)
    for match in chosen:
        wide = match.pattern._replace(parent=None)
        by_pattern[wide if counts[wide] >= _MANY_PARENTS else match.pattern] += match.pairs
    for pattern, pairs in by_pattern.items():
        start, images, annotations, image_ending, ending = (patterns.escaped(text or "") for text in pattern)
        start = "{parent**}/" if pattern.parent is None else start
        # In folders such as case_1/ the names may be no more than `image` and `mask`.
        name = (
            "{name}"
            if not pattern.has_beginnings
            or patterns.pattern(f"{start}{images}{{name}}{image_ending}.*").match(pairs[0].image)
            else ""
        )
        flat = patterns.pattern(f"{start}{images}{name}{image_ending}.*")
        name = name if pattern.has_beginnings or all(flat.match(one.image) for one in pairs) else "{folders**}/{name}"
        extensions = sorted({patterns.escaped(posixpath.splitext(pair.file)[1]) for pair in pairs})
        files = one_or_list(f"{start}{annotations}{name}{ending}{extension}" for extension in extensions)
        part = Part(files=f"{start}{images}{name}{image_ending}.*", boxes=boxes, mask=None if boxes else files)
        yield part.with_boxes(file=files)


class _Rank(NamedTuple):
    """What speaks for a folder being the one that holds the photos, with the strongest sign first."""

    is_named_for_images: bool
    is_not_named_for_masks: bool
    has_no_ending: bool


def _without_namesakes(scope: Scope, found: list[Match]) -> tuple[list[Match], list[str]]:
    """Chooses among folders whose images have the same names, as photos and their visualisations do.

    Returns the matches that remain, and the folders among which the user has to choose.
    """

    def rank(match: Match) -> _Rank:
        pattern, name = match.pattern, match.pattern.images
        return _Rank(
            is_named_for_images=not name or words.is_filler(name) and not words.subset(name),
            is_not_named_for_masks=not words.tokens(name) & words.MASKS,
            has_no_ending=not pattern.image_ending,
        )

    by_annotations = collections.defaultdict(list)
    for match in found:
        by_annotations[match.folder, match.pattern.annotation_ending].append(match)
    remaining, in_doubt = [], set[str]()
    for group in by_annotations.values():
        closest = max(group, key=lambda match: (match.closeness, len(match.pairs)))
        files = {pair.file for pair in closest.pairs}
        namesakes, others = list[Match](), list[Match]()
        for match in group:
            shares_most = 2 * sum(pair.file in files for pair in match.pairs) > len(files)
            (namesakes if shares_most and match.closeness == closest.closeness else others).append(match)
        highest = max(map(rank, namesakes))
        best = [match for match in namesakes if rank(match) == highest]
        folders = {posixpath.dirname(f"{match.pattern.parent}{match.pattern.images}") for match in best}
        # Two folders that are both named for images hold copies, as after a conversion from one format to another.
        if not highest.is_named_for_images and len(set(map(scope.real_path, folders))) > 1:
            in_doubt |= folders
        remaining += [*best, *others]
    return remaining, sorted(in_doubt)


def _places(found: list[Match]) -> list[str]:
    """Returns a value of --annotations for each kind of annotation among the matches. It covers all the splits."""
    kinds = collections.defaultdict(list)
    for match in found:
        name = "/".join(one for one in match.pattern.annotations.split("/") if not words.is_subset(one))
        kinds[
            re.sub("|".join(sorted(words.SUBSETS, reverse=True)), "", name.lower()), match.pattern.annotation_ending
        ].append(match.folder)
    places = []
    for (_, ending), folders in kinds.items():
        levels = zip(*(folder.split("/")[:-1] for folder in folders), strict=False)
        places.append("".join(f"{_wildcard(names)}/" for names in levels) + (f"*{ending}.*" if ending else ""))
    return places


def _wildcard(names: tuple[str, ...]) -> str:
    """Returns a pattern that all the names fit."""
    start = posixpath.commonprefix(names)
    end = posixpath.commonprefix([name[len(start) :][::-1] for name in names])[::-1]
    return start if len(set(names)) == 1 else f"{start}*{end}"


class _Affixes(NamedTuple):
    """What the names of a folder have around the part that pairs them, such as `mask_` or `_mask`."""

    beginning: str
    ending: str


def matches(scope: Scope, extensions: frozenset[str]) -> Iterator[Match]:
    """Yields each folder of images with each folder whose files with these extensions are named as those are."""
    are_images = not extensions.isdisjoint(image_names.IMAGE_EXTENSIONS)
    images: dict[str, list[tuple[str, _Affixes, str]]] = collections.defaultdict(list)
    for folder, names in scope.image_folders.items():
        for stem, affixes, name in _stems(names, are_images):
            images[stem].append((folder, affixes, name))
    for own in scope.annotation_folders():
        names = [name for name in (*own.images, *own.others) if image_names.extension(name) in extensions]
        found = collections.defaultdict(list)
        for stem, affixes, name in _stems(names, are_images):
            for folder, image_affixes, image in images.get(stem, ()):
                if not affixes.beginning or affixes.beginning != image_affixes.beginning:
                    found[folder, image_affixes, affixes].append(Pair(folder + image, own.path + name))
        for (folder, *sides), pairs in found.items():
            subsets = {words.subset_in_path(path) for path in (folder, own.path)} - {""}
            is_itself = scope.real_path(pairs[0].image) == scope.real_path(pairs[0].file)
            is_enough = (
                len(pairs) * 10 >= min(len(names), len(scope.image_folders[folder]))
                or len(names) >= _FEWEST_IN_A_SAMPLE
            )
            if len(subsets) < 2 and is_enough and not is_itself:
                pattern, closeness = _pattern_between(folder, own.path, *sides)
                yield Match(pattern, closeness, sorted(pairs), own.path)


def _stems(names: list[str], may_have_affixes: bool) -> Iterator[tuple[str, _Affixes, str]]:
    """Yields each name with its stem, once whole and once without each beginning or ending that many names share."""
    stems = {name: base.label_name(posixpath.splitext(name)[0]) for name in names}
    counts = collections.Counter[_Affixes]()
    for stem in stems.values():
        if may_have_affixes:
            counts.update(_Affixes("", ending) for ending in _ENDING.findall(stem))
            counts.update(_Affixes(beginning, "") for beginning in _BEGINNING.findall(stem))
        elif image_names.has_image_extension(stem):  # As in 1.jpg.xml.
            counts[_Affixes("", posixpath.splitext(stem)[1])] += 1
    for affixes in [_Affixes("", ""), *(one for one, count in counts.items() if count * 6 > len(names))]:
        for name, stem in stems.items():
            if stem.startswith(affixes.beginning) and stem.endswith(affixes.ending):
                yield stem.removeprefix(affixes.beginning).removesuffix(affixes.ending), affixes, name


def _pattern_between(
    images: str, annotations: str, of_images: _Affixes, of_annotations: _Affixes
) -> tuple[PairingPattern, int]:
    """Returns the pattern that leads from one folder to the other, and how many of their names the paths share."""
    one, other = (re.findall("[^/]+/", base.label_name(path)) for path in (images, annotations))
    start = len(posixpath.commonprefix([one, other]))
    end = len(posixpath.commonprefix([one[start:][::-1], other[start:][::-1]]))
    closeness = start + end + (one == other)
    if of_images.beginning or of_annotations.beginning:  # The pattern then has to reach down to the names.
        one, other, end = [*one, of_images.beginning], [*other, of_annotations.beginning], 0
    to_images, to_annotations = ("".join(names[start : len(names) - end]) for names in (one, other))
    parent = "".join(one[:start])
    return PairingPattern(parent, to_images, to_annotations, of_images.ending, of_annotations.ending), closeness
