"""Works out, from a bounded look, whether a folder is already split and where its labels are."""

import itertools
import re
from collections.abc import Iterable

from beam_pipeline.sources.base import ENTRIES_LOOKED_AT, PART_NAMES, Location, own_splits
from shardmill import image_names, storage
from shardmill.errors import ShardmillError
from shardmill.image_files import looks_like_image
from shardmill.text import some

INDEX_LABEL = re.compile(r"(?:^|/)[0-9]+-(?P<label>[^/]+?)(?:\.[A-Za-z][A-Za-z0-9]{1,4})?$")
_ENOUGH = 200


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


def has_images(location: Location) -> bool:
    return not location.is_file and bool(_loose_images(location) or any(_image_folders(location)))


def parts(location: Location, labels: str | None) -> dict[str, str]:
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


def labelling(location: Location, parts: dict[str, str]) -> str:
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
