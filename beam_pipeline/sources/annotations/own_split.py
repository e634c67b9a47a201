"""The split that comes with boxes or masks: the folders and lists that a YAML file names, or lists of images."""

import collections
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from beam_pipeline.sources import base, words
from beam_pipeline.sources.annotations import settings
from beam_pipeline.sources.annotations.reader import AnnotationSet
from beam_pipeline.sources.annotations.scope import Scope
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.table import image_paths
from shardmill.images import image_names

_ORDER = ("train", "eval", "test")  # An image that two subsets name is in the first.
_EXTENSIONS = (".txt", ".csv", ".tsv", ".lst", ".list")
_MOST_OPENED = 40
_FIELDS = re.compile(r"[,;\t]")
_UP_TO_EXTENSION = re.compile(
    rf".*?({'|'.join(map(re.escape, sorted(image_names.IMAGE_EXTENSIONS)))})(?=\s|$)", re.IGNORECASE
)


class OwnSplit(NamedTuple):
    """The subsets that a configuration gives to folders, and the lists of images. The first list to name one counts."""

    folders: dict[str, str]
    lists: dict[str, str]  # The subset of each file. It is empty for one that has a column of subsets.

    def listed(self, tree: Tree, images: Iterable[str]) -> dict[str, str]:
        """Returns the subset of each of these images that a list names.

        A line is about the images whose paths end most like its own, since it may be a path of another machine.
        """
        index, found = _Images(images if self.lists else ()), dict[str, tuple[int, str]]()
        for name, own_subset in self.lists.items():
            with tree.open(name) as file:
                text = file.read().decode("utf-8-sig", "replace")
            for depth, image, subset in index.named_in(text, own_subset):
                if depth > found.get(image, (0, ""))[0]:
                    found[image] = depth, subset
        return {image: subset for image, (_, subset) in found.items()}

    def subset(self, image: str, listed: dict[str, str], subsets_with_lists: Collection[str]) -> str | None:
        """Returns an image's subset, by the configuration, by the lists, or by its own folders.

        It is None for an image that the lists leave out, and empty if nothing says.
        """
        folder = posixpath.dirname(image)
        configured = max((end for end in self.folders if f"/{end}/" in f"/{folder}/"), key=len, default=None)
        if subset := listed.get(image) if configured is None else self.folders[configured]:
            return subset
        subset = words.subset_in_path(folder)
        return None if self.lists and (not subset or subset in subsets_with_lists) else subset


class _Images:
    """Finds images by the ends of their paths, with no regard to their extensions."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_end: dict[str, list[str]] = collections.defaultdict(list)
        for image in images:
            for end in _ends(posixpath.splitext(base.label_name(image))[0]):
                self._by_end[end].append(image)

    def named_in(self, text: str, own_subset: str) -> Iterator[tuple[int, str, str]]:
        """Yields each image that a list names: how many folders and names they share, the image, and its subset."""
        lines = list(filter(None, map(str.strip, base.label_name(text).splitlines())))
        # A class may be called train too. The split is in the column that names one most often.
        columns = collections.Counter(column for line in ([] if own_subset else lines) for column in _subsets_in(line))
        for line in lines:
            named = {} if own_subset else _subsets_in(line)
            if not (own_subset or named):
                continue
            subset, fields = own_subset or named[max(named, key=columns.__getitem__)], _fields(line)
            files = [match[0] for field in fields if (match := _UP_TO_EXTENSION.match(field))][:1]
            stems = [*(posixpath.splitext(name)[0] for name in files), *(() if files else [*fields, line.split()[0]])]
            ends = (end for stem in stems for end in _ends(image_paths.tidy(stem)))
            if end := next(filter(self._by_end.__contains__, ends), ""):
                images = self._by_end[end]
                in_subset = [image for image in images if words.subset_in_path(posixpath.dirname(image)) == subset]
                yield from ((end.count("/") + 1, image, subset) for image in in_subset or images)


def _fields(line: str) -> list[str]:
    return [field.strip(' "') for field in _FIELDS.split(line[:2000])]


def _subsets_in(line: str) -> dict[tuple[int, int], str]:
    """Returns the subsets that a line names, by the number of the field and of the word from that field's end."""
    return {
        (number, place): words.SUBSETS[word]
        for number, field in enumerate(_fields(line))
        for place, word in enumerate(reversed(field.lower().split()))
        if word in words.SUBSETS
    }


def _ends(path: str) -> list[str]:
    """Returns a path, and then each shorter end of it."""
    names = path.split("/")
    return ["/".join(names[start:]) for start in range(len(names))]


def find(scope: Scope, found: AnnotationSet) -> tuple[OwnSplit, set[str]]:
    """Returns what says which subset an image belongs to, and the subsets that its lists give."""
    folders, lists = _configured(scope, found.reader.places[0].partition("*")[0])
    images = [folder + name for folder, names in scope.image_folders.items() for name in names]
    for candidate in [lists] if lists else _candidates(scope, found, images):
        subsets = set(OwnSplit({}, candidate).listed(scope.sample.tree, images).values())
        if len({*subsets, *folders.values()}) > 1 and subsets:
            return OwnSplit(folders, candidate), subsets
    return OwnSplit(folders if len(set(folders.values())) > 1 else {}, {}), set()


def _configured(scope: Scope, folder: str) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the subset of each folder and of each list that the configuration names."""
    named: dict[str, str] = {}
    configuration = settings.configuration(scope, folder)
    for key in sorted(filter(words.is_subset, configuration), key=lambda key: _ORDER.index(words.subset(key))):
        value = configuration[key].get("images") if isinstance(configuration[key], dict) else configuration[key]
        for path in value if isinstance(value, list) else [value]:
            if isinstance(path, str) and (end := re.sub(r"^[./]+", "", image_paths.tidy(path))):
                named.setdefault(end, words.subset(key))
    folders, lists = {}, dict[str, str]()
    for end, subset in named.items():
        if not end.lower().endswith(_EXTENSIONS):
            folders[end] = subset
            continue
        files = (
            path for one in _ends(end) for path in scope.sample.tree.top.other_paths() if f"/{path}".endswith(f"/{one}")
        )
        if file := next(files, None):
            lists.setdefault(file, subset)
    return folders, lists


def _candidates(scope: Scope, found: AnnotationSet, images: list[str]) -> Iterator[dict[str, str]]:
    """Yields sets of files that may be the lists of a split, the likeliest first."""
    stems = {posixpath.splitext(posixpath.basename(image))[0] for image in images}
    together, others = collections.defaultdict[tuple[str, frozenset[str]], dict[str, str]](dict), []
    for path in scope.sample.other_paths if not scope.sample.file else scope.sample.tree.top.other_paths():
        folder, stem = posixpath.split(posixpath.splitext(path)[0])
        if not path.lower().endswith(_EXTENSIONS) or stem in stems or path in found.reader.places:
            continue
        plain = re.sub("train_?val", "train", stem, flags=re.IGNORECASE)
        if subset := words.subset(plain):
            together[folder, words.other_tokens(plain)][path] = subset if plain == stem else "trainval"
        elif (subset := words.subset_in_path(folder)) and not found.reader.is_annotation(path):
            together["", words.tokens(stem)][path] = subset
        else:
            others.append(path)
    task = "segmentation" if found.reader.target.name == "mask" else "main"  # Pascal VOC has lists for several.
    for key in sorted(together, key=lambda key: (len(key[1]), task not in key[0].lower(), key[0], sorted(key[1])))[
        :_MOST_OPENED
    ]:
        lists = {path: subset for one in _ORDER for path, subset in together[key].items() if subset == one}
        if "train" not in lists.values():
            lists |= {path: "train" for path, subset in together[key].items() if subset == "trainval"}
        if len(set(lists.values())) > 1 and len(lists) <= _MOST_OPENED:
            yield lists
    for path in others[:_MOST_OPENED] if not any(pair.subset for pair in found.sample) else ():
        if words.tokens(scope.sample.start_of(path)[:4000]) & words.SUBSETS.keys():
            yield {path: ""}
