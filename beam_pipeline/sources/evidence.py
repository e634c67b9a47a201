"""All that the choice of how to read an input may rest on, and the error for an ambiguous input."""

import dataclasses
import functools
import itertools
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.files import archives, tree
from beam_pipeline.sources.files.archive_tree import ArchiveTree
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.files.tree import Tree
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.storage import Entry
from shardmill.text import natural_key, printable

MOST_CONTAINERS = 50_000  # Their names travel in the job graph.
STRAY_IMAGES = 10


@dataclasses.dataclass(frozen=True)
class PreviousReading:
    """How the last version read the input. It is empty for a first build."""

    kind: str = ""
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    label_method: str | None = None  # Of a folder, as --labels says it.
    split: str = ""
    labels: frozenset[str] = frozenset()
    columns: frozenset[str] = frozenset()  # The table's columns that were stored as features.
    has_images: bool = False


@dataclasses.dataclass
class Evidence:
    """The input at `path` is the file `file` of the tree, or else its folder `within`."""

    path: str
    tree: Tree
    options: BuildOptions
    previous: PreviousReading
    file: str = ""
    within: str = ""

    @classmethod
    def gather(cls, path: str, output: str, options: BuildOptions, earlier: PreviousReading) -> "Evidence":
        """Returns the evidence for a folder, a file, or a place inside an archive, such as `pets.zip/train`."""
        store, (folder, name) = storage.at(path), posixpath.split(path)
        if store.stat(path):
            return cls(path, Tree(folder, output), options, earlier, file=name)
        for slash in re.finditer("/", path):
            archive, inside = path[: slash.start()], path[slash.end() :]
            if archives.SUFFIX.search(archive) and (entry := store.stat(archive)):
                opened = ArchiveTree(archive, output, {".": tree.file_version(entry)})
                is_file = opened.find([inside])[0]
                return cls(path, opened, options, earlier, *((inside, "") if is_file else ("", inside)))
        return cls(path, Tree(path, output), options, earlier)

    @property
    def top(self) -> Folder:
        """What was seen of the input's folder."""
        return self.tree.top.below(self.within)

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
        return {entry.name: entry for entry in sorted(found, key=lambda entry: natural_key(entry.name))}

    def inside_archives(self) -> "Evidence | None":
        """Returns the same input as unpacking would leave it, if it is an archive or a folder of them."""
        file_versions = {name: tree.file_version(entry) for name, entry in self.containers(archives.SUFFIX).items()}
        if not file_versions:
            return None
        opened = ArchiveTree(
            self.path, self.tree.output, {".": file_versions[self.file]} if self.file else file_versions
        )
        return Evidence(self.path, opened, self.options, self.previous)

    def input_flag(self, name: str) -> str:
        """Returns the flag that makes a file or folder of the tree the input.

        Part of a folder of archives is its archive.
        """
        holders = (one for one in self.tree.containers if one != "." and name.startswith(archives.SUFFIX.sub("/", one)))
        if archive := next(holders, None):
            name = f"{archive}/{name.removeprefix(archives.SUFFIX.sub('/', archive))}"
        return flag("input", self.tree.path(name))


def flag(name: str, value: str) -> str:
    """Returns a flag as it is typed in a shell."""
    return f"--{name}={shlex.quote(value)}"


def ambiguous_input(problem: str, choices: Iterable[tuple[str, str]]) -> ShardmillError:
    """Returns the error for an input that could be read in several ways. Each choice is its flags and what they do."""
    lines = [f"{problem} Give one of these:", *(f"  {flags}   {meaning}" for flags, meaning in choices)]
    return ShardmillError("\n".join(map(printable, lines)))
