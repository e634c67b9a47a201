"""Where to look for annotations and for their images, in the bounded sample of an input."""

import dataclasses
import functools
import os
import posixpath
from collections.abc import Iterator

from beam_pipeline.sources.advice import Choice, flag
from beam_pipeline.sources.evidence import STRAY_IMAGES, Evidence
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.files.tree import Tree
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError

_MOST_SMALL_FILE_BYTES = 1 << 20


@dataclasses.dataclass
class Scope:
    """The images are sought in `images`, whose root lies at `prefix` from the root of the evidence's tree."""

    evidence: Evidence
    images: Tree
    prefix: str = ""
    within: str = ""  # The folder of `images` to which the search is confined.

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
        evidence = self.evidence
        if not (given := evidence.options.annotations):
            return evidence.file or evidence.top.path
        for path in (
            posixpath.normpath(evidence.top.path + given),
            posixpath.relpath(storage.normalise(given), evidence.tree.root),
        ):
            if path in evidence.other_paths or path == evidence.file:
                return path
            if any(folder.path == f"{path}/" for folder in evidence.top.walk()):
                return f"{path}/"
        raise UsageError(f"--annotations={given} was not found in {evidence.path}. Give its path from there.")

    def annotation_folders(self) -> Iterator[Folder]:
        """Yields the folders that may hold a file for each image. A YAML file as the input stands for its folder."""
        start = self.chosen[: self.chosen.rfind("/") + 1] if self.chosen.endswith((".yaml", ".yml")) else self.chosen
        return (folder for folder in self.evidence.top.walk() if folder.path.startswith(start))

    def documents(self, extensions: tuple[str, ...], most_in_a_folder: int = 12) -> list[str]:
        """Returns the files that may describe many images. A folder with more of them has one for each image."""
        if self.chosen and not self.chosen.endswith("/"):
            return [self.chosen] if self.chosen.lower().endswith(extensions) else []
        found = []
        for folder in self.annotation_folders():
            names = sorted(name for name in folder.others if name.lower().endswith(extensions))
            found += [folder.path + name for name in names] if len(names) <= most_in_a_folder else []
        return found

    def nearby(self, folder: str) -> list[str]:
        """Returns the files that are not images in a folder and in those above it, the nearest first."""
        above = [one for one in self.evidence.tree.top.walk() if folder.startswith(one.path)]
        own = [self.chosen] if self.chosen.endswith((".yaml", ".yml")) else []
        return own + [one.path + name for one in reversed(above) for name in sorted(one.others)]

    def choice(self, place: str) -> Choice:
        """Returns the flag that confines the annotations to a file or folder."""
        return Choice(flag("annotations", place.removeprefix(self.evidence.top.path).rstrip("/") or "."))

    def read(self, name: str) -> bytes:
        """Returns the start of a file that should be small."""
        with self.evidence.tree.open(name) as file:
            return file.read(_MOST_SMALL_FILE_BYTES)

    def text(self, name: str) -> str:
        """Returns a whole file of names, such as a list of classes."""
        encoding = self.evidence.options.table_encoding
        with self.evidence.tree.open(name) as file:
            try:
                return file.read().decode("utf-8-sig" if encoding == "utf-8" else encoding)
            except UnicodeError:
                raise ShardmillError(
                    f"{self.evidence.tree.path(name)} is not {encoding} text. Save it as UTF-8, or give "
                    "--table_encoding."
                ) from None

    def real_path(self, name: str) -> str:
        """Returns one path for a place that links give several."""
        path = self.evidence.tree.path(name)
        return path if storage.is_remote(path) else os.path.realpath(path)


def scopes(evidence: Evidence) -> Iterator[Scope]:
    """Yields where the images may be: under --image_root, or in the input, or else in the folder above it."""
    tree, root = evidence.tree, evidence.options.image_root
    if root:
        if tree.containers or storage.is_remote(root) != storage.is_remote(tree.root):
            raise UsageError(
                "--image_root must lie on the same disk or in the same bucket as the unpacked annotations."
            )
        relative = posixpath.relpath(storage.normalise(root), tree.root)
        yield Scope(evidence, Tree(storage.normalise(root), tree.output), "" if relative == "." else f"{relative}/")
        return
    yield Scope(evidence, tree, within=evidence.within)
    if evidence.within:
        yield Scope(evidence, tree)
    elif (
        not tree.containers
        and tree.root.count("/") > (2 if storage.is_remote(tree.root) else 1)
        and _lacks_photos(evidence)
    ):
        yield Scope(evidence, evidence.samples.shared(Tree(posixpath.dirname(tree.root), tree.output)), "../")


def _lacks_photos(evidence: Evidence) -> bool:
    """Whether the input holds annotations alone, as a folder of masks and its configuration does."""
    has_settings = any(path.endswith((".yaml", ".yml")) for path in evidence.other_paths)
    return (
        bool(evidence.file) or has_settings or evidence.top.total <= STRAY_IMAGES or evidence.options.target == "mask"
    )
