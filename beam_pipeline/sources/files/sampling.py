"""A bounded sample of an input's folders.

The choice of how to read it rests on this, and the pipeline lists the rest.
"""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator

from beam_pipeline.sources import base, words
from shardmill import storage
from shardmill.images import image_files, image_names

MOST_NAMES = 20_000  # Of one folder. Folders that lie side by side share this number.
SIBLINGS_LISTED = 32
_FEWEST_NAMES = 500
_FOLDERS_IN_FULL, _MOST_FOLDERS, _MOST_DEPTH = 300, 1500, 12
_FILES_SNIFFED = 3


@dataclasses.dataclass(eq=False)
class Folder:
    """What was seen in one folder. `path` is relative to the input, and ends in a slash unless it is empty."""

    path: str = ""
    images: list[str] = dataclasses.field(default_factory=list)
    others: list[str] = dataclasses.field(default_factory=list)
    folders: dict[str, "Folder"] = dataclasses.field(default_factory=dict)
    is_listed: bool = True

    @property
    def name(self) -> str:
        return self.path[:-1].rpartition("/")[2]

    def below(self, path: str) -> "Folder":
        """Returns the folder at a relative path, which is added if it is new."""
        folder = self
        for name in filter(None, path.split("/")):
            if name not in folder.folders:
                folder.folders[name] = Folder(f"{folder.path}{name}/")
            folder = folder.folders[name]
        return folder

    def add(self, name: str) -> None:
        """Notes a file that lies directly in this folder."""
        files = self.images if image_names.has_image_extension(name) else self.others
        if len(files) < MOST_NAMES:
            files.append(name)

    @functools.cached_property
    def with_images(self) -> list["Folder"]:
        """The folders directly inside that hold images. One that was not listed counts if a listed one does."""
        listed = [folder for folder in self.folders.values() if folder.is_listed]
        unlisted_count = not listed or any(folder.total for folder in listed)
        return [
            folder
            for _, folder in sorted(self.folders.items())
            if (folder.total if folder.is_listed else unlisted_count)
        ]

    @functools.cached_property
    def total(self) -> int:
        """About how many images were seen here and below."""
        totals = [folder.total for folder in self.with_images if folder.is_listed] or [1]
        return len(self.images) + sum(totals) * len(self.with_images) // len(totals)

    @property
    def is_nested(self) -> bool:
        """Whether its images lie in folders, but for a few such as a logo."""
        return bool(self.with_images) and len(self.images) <= min(self.total // 5, max(2, self.total // 50))

    def walk(self) -> Iterator["Folder"]:
        """Yields this folder and all below it, from the top down."""
        level = [self]
        while level:
            yield from level
            level = [inner for folder in level for _, inner in sorted(folder.folders.items())]

    def image_paths(self, most_each: int = MOST_NAMES) -> list[str]:
        """Returns the paths of some images of each folder, here and below."""
        return [
            folder.path + name
            for folder in self.walk()
            for name in base.sample_evenly(sorted(folder.images), most_each)
        ]

    def other_paths(self) -> list[str]:
        """Returns the paths of the files that are not images, here and below."""
        return [folder.path + name for folder in self.walk() for name in sorted(folder.others)]


def at_folder(root: str, output: str, opens_files: bool = True) -> Folder:
    """Lists the top of a folder on a disk or in a bucket, and a sample of what lies below it."""
    store, top, listed = storage.at(root), Folder(), 0
    # A link to the input or to a folder above it would be followed without end.
    above = itertools.accumulate(os.path.realpath(root).split("/"), lambda start, name: f"{start}/{name}")
    closed = {os.path.realpath(output), "/", *above}

    def fill(folder: Folder, most: int) -> Folder:
        path = f"{root}/{folder.path}"
        try:
            for name, is_folder in itertools.islice(store.names(path.removesuffix("/")), most):
                if image_names.is_hidden(name):
                    continue
                if not is_folder:
                    folder.add(name)
                elif os.path.realpath(path + name) not in closed:
                    folder.below(name).is_listed = False
        except PermissionError:
            pass  # If the folder is part of the input, the build's own listing says so.
        if opens_files:
            _find_images_by_content(folder, path)
        folder.is_listed = True
        return folder

    def descend(folder: Folder, most: int) -> None:
        nonlocal listed
        if listed > _MOST_FOLDERS or folder.path.count("/") >= _MOST_DEPTH or not folder.folders:
            return
        chosen = [folder.folders[name] for name in informative(sorted(folder.folders), listed < _FOLDERS_IN_FULL)]
        listed += len(chosen)
        each = max(_FEWEST_NAMES, most // len(chosen) if len(chosen) > 4 else most)
        for inner in list(store.each(lambda inner: fill(inner, each), chosen)):
            descend(inner, each)

    descend(fill(top, MOST_NAMES), MOST_NAMES)
    return top


def informative(names: list[str], in_full: bool = True) -> list[str]:
    """Returns the folders that are worth sampling: an even sample, and those whose names suggest a purpose."""
    special = [
        name for name in names if words.is_filler(name) or words.subset(name) or words.tokens(name) & words.MASKS
    ]
    most = SIBLINGS_LISTED if in_full else 3
    return sorted({*base.sample_evenly(names, most), *base.sample_evenly(special, most)})


def _find_images_by_content(folder: Folder, path: str) -> None:
    """Finds the images that have no known extension. A few are opened, and decide for the others."""
    unknown = [name for name in folder.others if image_names.extension(name) not in image_names.OTHER_EXTENSIONS]
    sample = base.sample_evenly(sorted(unknown), _FILES_SNIFFED)
    found = [
        name for name in sample if storage.at(path).stat(path + name) and image_files.looks_like_image(path + name)
    ]
    images = set(unknown if len(found) * 2 > len(sample) else found)
    folder.images += sorted(images)
    folder.others = [name for name in folder.others if name not in images]
