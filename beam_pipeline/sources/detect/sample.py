"""All that a detector may look at."""

import collections
import dataclasses
import functools
import posixpath
import re
from collections.abc import Iterable

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources import base
from beam_pipeline.sources.files import archives
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.recipe import regexes
from beam_pipeline.sources.tables.delimited import Dialect
from shardmill.images import image_names

NOT_DATA = re.compile(
    r"(^|/)(readme|licen[sc]e|requirements|[^/]*submission|[^/]*corrections|recipe\.ya?ml$)[^/]*$", re.IGNORECASE
)
YAML = (".yaml", ".yml")
_BYTES_LOOKED_AT = 1 << 18


@dataclasses.dataclass
class Sample:
    """A bounded look at one input, and the flags."""

    files: Input
    options: BuildOptions

    @property
    def path(self) -> str:
        return self.files.path

    @property
    def tree(self) -> Tree:
        return self.files.tree

    @property
    def file(self) -> str:
        """The input's name in the tree, if it is one file."""
        return self.files.file

    @property
    def top(self) -> Folder:
        return self.files.top

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.options.table_encoding)

    @functools.cached_property
    def other_paths(self) -> list[str]:
        """The input if it is a file, or else the files that were seen in it and are not images."""
        return self.files.other_paths()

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
        return base.text_of(self.tree.start_of(name, _BYTES_LOOKED_AT), "replace")

    def groups_copies(self, images: Iterable[str]) -> bool:
        """Whether the names of some images show copies that an export made, and those are to be groups."""
        return self.options.may_group and any(map(regexes.exported_from, images))

    def nearby(self, folder: str) -> list[str]:
        """Returns the files that are not images in a folder and in those above it, the nearest first."""
        above = [one for one in self.tree.top.walk() if folder.startswith(one.path)]
        own = [self.file] if self.file.endswith(YAML) else []
        own += [path for path in self.other_paths if path.endswith(YAML) and self._is_asked_for(path)]
        return own + [one.path + name for one in reversed(above) for name in sorted(one.others)]

    def _is_asked_for(self, path: str) -> bool:
        return bool(self.options.annotations) and self.tree.path(path).endswith(
            f"/{self.options.annotations}".replace("//", "/")
        )

    def as_input(self, name: str) -> str:
        """Returns the path of a file or folder of the tree. Part of a folder of archives lies in its archive."""
        holders = (one for one in self.tree.containers if one != "." and name.startswith(archives.SUFFIX.sub("/", one)))
        if archive := next(holders, None):
            name = f"{archive}/{name.removeprefix(archives.SUFFIX.sub('/', archive))}"
        return self.tree.path(name)
