"""Opens the path of an input: a folder, a file, an archive, a folder of archives, or a place inside an archive."""

import dataclasses
import functools
import itertools
import posixpath
import re
from collections.abc import Iterator

from beam_pipeline.sources import base
from beam_pipeline.sources.files import archives, patterns, tree
from beam_pipeline.sources.files.archive_tree import ArchiveTree
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.files.tree import Tree
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.text import natural_key

MOST_CONTAINERS = 50_000  # Their names travel in the job graph.
STRAY_IMAGES = 10
_LFS_POINTER_BYTES = 200


@dataclasses.dataclass(frozen=True)
class Input:
    """The input at `path` is the file `file` of the tree, or else its folder `within`."""

    path: str
    tree: Tree
    file: str = ""
    within: str = ""  # It ends in a slash, unless it is empty.

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_unpacked"}

    @classmethod
    def at(cls, path: str, output: str) -> "Input":
        """Returns the input at a path. An archive is opened only for a path into it, such as `pets.zip/train`."""
        store, (folder, name) = storage.at(path), posixpath.split(path)
        if store.stat(path):
            return cls(path, Tree(folder, output, opens_files=False), name)
        for slash in re.finditer("/", path):
            archive, inside = path[: slash.start()], path[slash.end() :]
            if archives.SUFFIX.search(archive) and (entry := store.stat(archive)):
                opened = ArchiveTree(archive, output, {".": tree.file_version(entry)})
                return cls(path, opened, inside) if opened.find([inside])[0] else cls(path, opened, "", f"{inside}/")
        return cls(path, Tree(path, output))

    def unpacked(self) -> "Input":
        """Returns the input as unpacking would leave it, if it is an archive or a folder of them."""
        return self._unpacked

    @functools.cached_property
    def _unpacked(self) -> "Input":
        versions = {name: tree.file_version(entry) for name, entry in self.containers(archives.SUFFIX).items()}
        if not versions:
            return self
        versions = {".": versions[self.file]} if self.file else versions
        return Input(self.path, ArchiveTree(self.path, self.tree.output, versions))

    @property
    def whole_tree(self) -> "Input":
        """The same input, for paths that start at its tree."""
        return dataclasses.replace(self, within="") if self.within else self

    @property
    def top(self) -> Folder:
        """What a bounded sample shows of the input's folder."""
        return self.tree.top.below(self.within)

    @property
    def lacks_loose_images(self) -> bool:
        """Whether the images must lie inside other files. A few, such as a README's, do not count."""
        if self.file:
            return True
        return self.top.total <= STRAY_IMAGES and sum(bool(folder.images) for folder in self.top.walk()) < 2

    def holds(self, name: str) -> bool:
        """Whether a file of the tree is a part of the input."""
        return name == self.file if self.file else name.startswith(self.within)

    def other_paths(self) -> list[str]:
        """Returns the input if it is a file, or else those of its sampled files that are not images."""
        return [self.file] if self.file else self.top.other_paths()

    def paths(self) -> Iterator[str]:
        """Yields the path of each of its files."""
        return map(self.tree.path, [self.file] if self.file else self.tree.names_under(self.within))

    def containers(self, name: re.Pattern[str]) -> dict[str, storage.Entry]:
        """Returns every file whose name fits, in natural order, unless the input has loose images."""
        if self.tree.containers or not (self.lacks_loose_images and any(map(name.search, self.other_paths()))):
            return {}
        store = storage.at(self.path)
        entry = store.stat(self.path)
        entries = [entry._replace(name=self.file)] if entry else store.walk(self.path, self.tree.output)
        fitting = (entry for entry in entries if name.search(entry.name) and not image_names.is_hidden(entry.name))
        found = self._bounded(fitting)
        for entry in found:
            if entry.size < _LFS_POINTER_BYTES:
                self.refuse_lfs_pointer(entry.name)
        return {entry.name: entry for entry in sorted(found, key=lambda entry: natural_key(entry.name))}

    def matching(self, pattern: str) -> list[str]:
        """Returns every file that a pattern matches, in natural order. It suits tables and containers."""
        return sorted(self._bounded(self.tree.matching(patterns.pattern(pattern))), key=natural_key)

    def _bounded(self, files: Iterator[base.T]) -> list[base.T]:
        if len(found := list(itertools.islice(files, MOST_CONTAINERS + 1))) > MOST_CONTAINERS:
            raise ShardmillError(f"{self.path} holds over {MOST_CONTAINERS:,} containers. Build from fewer at a time.")
        return found

    def refuse_lfs_pointer(self, name: str) -> None:
        """Raises if a file of the tree is what Git leaves in the place of a large file."""
        if self.tree.start_of(name, len(image_names.LFS_POINTER)) == image_names.LFS_POINTER:
            raise ShardmillError(
                f"{self.tree.path(name)} is a Git LFS pointer, and not the file itself. Install Git LFS, and run "
                "`git lfs pull` in its repository."
            )
