"""All that the choice of how to read an input may rest on."""

import collections
import dataclasses
import functools
import itertools
import posixpath
import re

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.advice import flag
from beam_pipeline.sources.files import archives, tree
from beam_pipeline.sources.files.archive_tree import ArchiveTree
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.last_version import LastVersion
from beam_pipeline.sources.spec import InputSpec
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.storage import Entry
from shardmill.targets import TARGETS, Target
from shardmill.text import natural_key

MOST_CONTAINERS = 50_000  # Their names travel in the job graph.
STRAY_IMAGES = 10
_LFS_POINTER_BYTES, _BYTES_LOOKED_AT = 200, 1 << 18


@dataclasses.dataclass
class SampledTrees:
    """The trees that have been sampled, which the trials of advice share. A trial reads only the start of a table."""

    known: list[Tree] = dataclasses.field(default_factory=list)
    is_trial: bool = False

    def shared(self, tree: Tree) -> Tree:
        """Returns the equal tree that has been sampled already, or else this one."""
        if tree not in self.known:
            self.known.append(tree)
        return self.known[self.known.index(tree)]


@dataclasses.dataclass
class InputSample:
    """The input at `path` is the file `file` of the tree, or else its folder `within`."""

    path: str
    tree: Tree
    options: BuildOptions
    last: LastVersion
    file: str = ""
    within: str = ""
    trees: SampledTrees = dataclasses.field(default_factory=SampledTrees)
    opened: dict[str, str] = dataclasses.field(default_factory=dict)  # The version of each file that `text_at` read.

    @classmethod
    def gather(
        cls, path: str, output: str, options: BuildOptions, last: LastVersion, trees: SampledTrees
    ) -> "InputSample":
        """Returns the sample for a folder, a file, or a place inside an archive, such as `pets.zip/train`."""
        store, (folder, name) = storage.at(path), posixpath.split(path)
        if store.stat(path):
            return cls(path, trees.shared(Tree(folder, output)), options, last, name, "", trees)
        for slash in re.finditer("/", path):
            archive, inside = path[: slash.start()], path[slash.end() :]
            if archives.SUFFIX.search(archive) and (entry := store.stat(archive)):
                opened = trees.shared(ArchiveTree(archive, output, {".": tree.file_version(entry)}))
                file, within = (inside, "") if opened.find([inside])[0] else ("", inside)
                return cls(path, opened, options, last, file, within, trees)
        return cls(path, trees.shared(Tree(path, output)), options, last, trees=trees)

    @property
    def top(self) -> Folder:
        """What was seen of the input's folder."""
        return self.tree.top.below(self.within)

    @property
    def spec(self) -> InputSpec:
        """The choices to keep to. Those that it leaves open are made from the sample."""
        return self.last.spec

    @property
    def target(self) -> Target:
        """The target that was asked for. By default it is `class`."""
        return TARGETS[self.options.target or "class"]

    @property
    def lacks_loose_images(self) -> bool:
        """Whether the images must lie inside other files. A few, such as a README's, do not count."""
        if self.file:
            return True
        return self.top.total <= STRAY_IMAGES and sum(bool(folder.images) for folder in self.top.walk()) < 2

    @functools.cached_property
    def other_paths(self) -> list[str]:
        """The input if it is a file, or else the files that were seen in it and are not images."""
        return [self.file] if self.file else self.top.other_paths()

    @functools.cached_property
    def _named_as_images(self) -> list[str]:
        images = {name for folder in self.top.walk() for name in folder.images} if self.other_paths else set()
        names = images | {posixpath.splitext(name)[0] for name in images}
        return [path for path in self.other_paths if posixpath.splitext(posixpath.basename(path))[0] in names]

    @functools.cached_property
    def sidecars(self) -> dict[str, list[str]]:
        """The files that are named as images are, by each extension that most of the images have such a file of."""
        found = collections.defaultdict(list)
        for path in self._named_as_images:
            found[image_names.extension(path)].append(path)
        stems = {posixpath.splitext(name)[0] for folder in self.top.walk() if found for name in folder.images}
        return {extension: paths for extension, paths in sorted(found.items()) if len(paths) * 2 > len(stems)}

    @functools.cached_property
    def documents(self) -> list[str]:
        """The other files that are not named as an image is."""
        sidecars = set(self._named_as_images)
        return [path for path in self.other_paths if path not in sidecars]

    def start_of(self, name: str) -> str:
        """Returns the start of a file as text, or nothing if it cannot be read."""
        try:
            with self.tree.open(name) as file:
                return file.read(_BYTES_LOOKED_AT).decode("utf-8-sig", "replace")
        except (OSError, ShardmillError):
            return ""

    def containers(self, pattern: re.Pattern[str]) -> dict[str, Entry]:
        """Returns every file of the input whose name fits, in natural order, unless the input has loose images."""
        if self.tree.containers or not (self.lacks_loose_images and any(map(pattern.search, self.other_paths))):
            return {}
        store = storage.at(self.path)
        entry = store.stat(self.path)
        entries = [entry._replace(name=self.file)] if entry else store.walk(self.path, self.tree.output)
        fitting = (entry for entry in entries if pattern.search(entry.name) and not image_names.is_hidden(entry.name))
        found = list(itertools.islice(fitting, MOST_CONTAINERS + 1))
        if len(found) > MOST_CONTAINERS:
            raise ShardmillError(f"{self.path} holds over {MOST_CONTAINERS:,} containers. Build from fewer at a time.")
        for entry in found:
            if entry.size < _LFS_POINTER_BYTES:
                self.refuse_lfs_pointer(entry.name)
        return {entry.name: entry for entry in sorted(found, key=lambda entry: natural_key(entry.name))}

    def text_at(self, path: str) -> str:
        """Returns a small file beside the containers, or nothing. It may lie outside the input, so it is noted."""
        self.opened[path] = tree.version_at(path)
        return (storage.at(path).read_if_present(path) or b"").decode("utf-8-sig", "replace")

    def refuse_lfs_pointer(self, name: str) -> None:
        """Raises if a file of the tree is what Git leaves in the place of a large file."""
        with self.tree.open(name) as file:
            if file.read(len(image_names.LFS_POINTER)) == image_names.LFS_POINTER:
                raise ShardmillError(
                    f"{self.tree.path(name)} is a Git LFS pointer, and not the file itself. Install Git LFS, and run "
                    "`git lfs pull` in its repository."
                )

    def inside_archives(self) -> "InputSample | None":
        """Returns the same input as unpacking would leave it, if it is an archive or a folder of them."""
        file_versions = {name: tree.file_version(entry) for name, entry in self.containers(archives.SUFFIX).items()}
        if not file_versions:
            return None
        opened = ArchiveTree(
            self.path, self.tree.output, {".": file_versions[self.file]} if self.file else file_versions
        )
        return InputSample(self.path, self.trees.shared(opened), self.options, self.last, trees=self.trees)

    def input_flag(self, name: str) -> str:
        """Returns the flag that makes a file or folder of the tree the input.

        Part of a folder of archives is its archive.
        """
        holders = (one for one in self.tree.containers if one != "." and name.startswith(archives.SUFFIX.sub("/", one)))
        if archive := next(holders, None):
            name = f"{archive}/{name.removeprefix(archives.SUFFIX.sub('/', archive))}"
        return flag("input", self.tree.path(name))
