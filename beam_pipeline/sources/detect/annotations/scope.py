"""Where to look for annotations and for their images, in the bounded sample of an input."""

import dataclasses
import fnmatch
import functools
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from beam_pipeline.sources import base
from beam_pipeline.sources.detect.sample import YAML, Sample
from beam_pipeline.sources.files.inputs import STRAY_IMAGES
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.recipe.parts import Part
from shardmill import storage
from shardmill.errors import UsageError

_MOST_SMALL_FILE_BYTES = 1 << 20
_FEW_DOCUMENTS = 12


class Found(NamedTuple):
    """One set of annotations. The paths of its parts start at the sample's tree, and so do those of its `images`."""

    title: str
    parts: Sequence[Part]
    images: Sequence[str]  # Some of those that it is about.
    places: Sequence[str]  # Its files or folders.
    rivals: Sequence[str] = ()  # Further sets of its format, about the same images.
    ties: Sequence[str] = ()  # If nothing speaks for it: all the sets, as values of --annotations.
    image_folders: Sequence[str] = ()  # If it fits the names in several folders: those.


@dataclasses.dataclass
class Scope:
    """The images are sought in `images`, whose root lies at `prefix` from the root of the sample's tree."""

    sample: Sample
    images: Tree
    prefix: str = ""
    within: str = ""  # The folder of `images` to which the search is confined.

    @property
    def draws_masks(self) -> bool:
        """Whether a format that has outlines is to give masks."""
        return self.sample.options.target == "mask"

    @property
    def pattern(self) -> str:
        """The value of --annotations, if it has a wildcard."""
        given = self.sample.options.annotations or ""
        return given if "*" in given else ""

    def allows(self, name: str) -> bool:
        """Whether a file fits the pattern of --annotations, if there is one."""
        own, pattern = name.removeprefix(self.sample.top.path), self.pattern.replace("[", "[[]").rstrip("/")
        return not pattern or fnmatch.fnmatchcase(own, pattern) or fnmatch.fnmatchcase(own, f"{pattern}/*")

    @functools.cached_property
    def image_folders(self) -> dict[str, list[str]]:
        """The names of the sampled images, by their folder."""
        return {
            self.prefix + folder.path: folder.images
            for folder in self.images.top.below(self.within).walk()
            if folder.images
        }

    @functools.cached_property
    def chosen(self) -> str:
        """The file or folder to which the annotations are confined: that of --annotations, or else the input."""
        sample = self.sample
        if self.pattern or not (given := sample.options.annotations):
            return sample.file or sample.top.path
        for path in (
            posixpath.normpath(sample.top.path + given),
            posixpath.relpath(storage.normalise(given), sample.tree.root),
        ):
            if path in sample.other_paths or path == sample.file:
                return path
            if any(folder.path == f"{path}/" for folder in sample.top.walk()):
                return f"{path}/"
        raise UsageError(f"--annotations={given} was not found in {sample.path}. Give its path from there.")

    def annotation_folders(self) -> Iterator[Folder]:
        """Yields the folders that may hold a file for each image. A YAML file as the input stands for its folder."""
        start = base.folder_of(self.chosen) if self.chosen.endswith(YAML) else self.chosen
        return (folder for folder in self.sample.top.walk() if folder.path.startswith(start))

    def documents(self, extensions: tuple[str, ...], is_document: Callable[[str], bool] = lambda _: False) -> list[str]:
        """Returns the files that may describe many images.

        A folder with many such files is taken to have one for each image, unless its first `is_document`.
        """
        if self.chosen and not self.chosen.endswith("/"):
            return [self.chosen] if self.chosen.lower().endswith(extensions) else []
        found = []
        for folder in self.annotation_folders():
            names = sorted(name for name in folder.others if name.lower().endswith(extensions))
            if len(names) <= _FEW_DOCUMENTS or is_document(folder.path + names[0]):
                found += [folder.path + name for name in names]
        return list(filter(self.allows, found))

    def read(self, name: str) -> bytes:
        """Returns the start of a file that should be small."""
        return self.sample.tree.start_of(name, _MOST_SMALL_FILE_BYTES)

    def real_path(self, name: str) -> str:
        """Returns one path for a place that links give several."""
        path = self.sample.tree.path(name)
        return path if storage.is_remote(path) else os.path.realpath(path)


def scopes(sample: Sample, may_look_above: bool) -> Iterator[Scope]:
    """Yields where the images may be: under --image_root, or in the input, or else in the folder above it."""
    tree, root = sample.tree, sample.options.image_root
    if root:
        relative = posixpath.relpath(storage.normalise(root), tree.root)
        yield Scope(sample, Tree(storage.normalise(root), tree.output), "" if relative == "." else f"{relative}/")
        return
    yield Scope(sample, tree, within=sample.files.within)
    if sample.files.within:
        yield Scope(sample, tree)
    elif (
        may_look_above
        and not tree.containers
        and tree.root.count("/") > (2 if storage.is_remote(tree.root) else 1)
        and _lacks_photos(sample)
    ):
        yield Scope(sample, Tree(posixpath.dirname(tree.root), tree.output, opens_files=False), "../")


def _lacks_photos(sample: Sample) -> bool:
    """Whether the input holds annotations alone, as a folder of masks and its configuration does."""
    has_settings = any(path.endswith(YAML) for path in sample.other_paths)
    return bool(sample.file) or has_settings or sample.top.total <= STRAY_IMAGES or sample.options.target == "mask"
