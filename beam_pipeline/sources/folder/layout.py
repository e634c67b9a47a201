"""Works out, from a bounded look, whether a folder is already split and where its labels are."""

import itertools
from collections.abc import Iterable

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.base import PART_NAMES, own_splits
from beam_pipeline.sources.folder.source import INDEX_LABEL, FolderSource
from beam_pipeline.sources.location import ENTRIES_LOOKED_AT, Location
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.images.image_files import looks_like_image
from shardmill.text import some

_ENOUGH = 200


def find(location: Location, options: BuildOptions) -> FolderSource | None:
    """The folder of images at this location, if it is one."""
    if location.is_file or not (_loose_images(location) or any(_image_folders(location))):
        return None
    parts = _parts(location, options.labels)
    return FolderSource(location.path, location.output, options.labels or _labelling(location, parts), parts)


def _images(folder: str, names: Iterable[str], most: int) -> list[str]:
    visible = itertools.filterfalse(image_names.is_litter, names)
    return list(itertools.islice((name for name in visible if looks_like_image(f"{folder}/{name}")), most))


def _loose_images(location: Location) -> list[str]:
    return _images(location.path, location.files, _ENOUGH)


def _image_folders(location: Location, names: Iterable[str] | None = None) -> Iterable[str]:
    for name in names if names is not None else (entry.name for entry in location.entries if entry.is_folder):
        folder = storage.join(location.path, name)
        files = itertools.islice(storage.at(folder).walk(folder, location.output), ENTRIES_LOOKED_AT)
        if _images(folder, (entry.name for entry in files), 1):
            yield name


def _inside(location: Location, name: str) -> Location:
    return Location.look(storage.join(location.path, name), location.output)


def _parts(location: Location, labels: str | None) -> dict[str, str]:
    """The top folders that are parts of a split, each with its split; with none, if it is the only part."""
    folders = [entry.name for entry in location.entries if entry.is_folder]
    named = {name: PART_NAMES[name.lower()] for name in _image_folders(location, filter(_is_part_name, folders))}
    # Beside `car/` and `bus/`, a `train/` that directly holds images is a label.
    has_others = named and any(_image_folders(location, itertools.filterfalse(_is_part_name, folders)))
    if has_others:
        loose = [_loose_images(_inside(location, name)) for name in named]
        by_folder = labels == "folder" if labels else not any(map(_are_index_label, loose))
        if all(loose) and (by_folder or len(named) == 1):
            return {}
    splits = own_splits(set(named.values()))
    return {name: splits.get(part, "") for name, part in named.items()}


def _are_index_label(names: list[str]) -> bool:
    return 2 * sum(bool(INDEX_LABEL.search(name)) for name in names) > len(names)


def _is_part_name(name: str) -> bool:
    return name.lower() in PART_NAMES


def _labelling(location: Location, parts: dict[str, str]) -> str:
    """`folder` or `filename`."""
    if parts:
        location = _inside(location, min(parts, key=lambda name: (parts[name] != "train", name)))
    loose = _loose_images(location)
    named = _are_index_label(loose)
    folder = next(iter(_image_folders(location)), None)
    if named and folder:
        raise ShardmillError(
            f"{location.path} holds both files named INDEX-LABEL ({some(loose, 2)}) and folders of images "
            f"({some([folder])}). Say where the labels are with --labels=filename or --labels=folder."
        )
    if not named and not folder:
        raise ShardmillError(
            f"The images in {location.path} have no labels: they are not in label folders, and names such as "
            f"{some(loose[:2])} are not INDEX-LABEL.jpg. Give the folder above, a table, or a regex such as "
            r"--labels='(?P<label>[a-z]+)[._]\d+'."
        )
    return "filename" if named else "folder"
