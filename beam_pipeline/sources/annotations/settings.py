"""What the small files beside annotations say: the names of the classes, and the input's own split."""

import posixpath
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import yaml

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput
from beam_pipeline.sources.annotations.reader import Pair
from beam_pipeline.sources.annotations.scope import Scope
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.table import image_paths
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.text import abbreviate

T = TypeVar("T")
_MOST_CLASSES, _FOLDERS_COMPARED = 100_000, 50
_LIST_OF_NAMES = re.compile(
    r"(^|/)(_?classes\.txt|class_?names\.txt|labels\.txt|[^/]*\.names|_darknet\.labels)$", re.IGNORECASE
)


def configuration(scope: Scope, folder: str) -> dict[Any, Any]:
    """Returns the nearest YAML file that names classes, with each value as text, so that `no` stays a name."""
    for name in (name for name in scope.nearby(folder) if name.endswith((".yaml", ".yml"))):
        text = scope.text(name)
        if re.search(r"""^[\s{"']*(names|classes)["']?\s*:""", text, re.MULTILINE):
            try:
                found = yaml.load(text, yaml.BaseLoader)  # It builds nothing but lists, dicts and text.
            except (yaml.YAMLError, RecursionError) as error:
                problem = " ".join(str(error).split())
                raise ShardmillError(
                    f"{scope.sample.tree.path(name)} is not valid YAML ({problem}). Correct it."
                ) from None
            if isinstance(found, dict):
                return found
    return {}


def configured_names(settings: dict[Any, Any]) -> dict[int, str]:
    """Returns the class names of a configuration, by id."""
    names = settings.get("names") or settings.get("classes")
    pairs: Iterable[Any] = (
        names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
    )
    return {int(key): name for key, name in pairs if re.fullmatch("[0-9]{1,5}", str(key)) and isinstance(name, str)}


def listed_names(scope: Scope, folder: str) -> dict[int, str]:
    """Returns the lines of the nearest file such as `classes.txt`, by their number from 0."""
    name = next(filter(_LIST_OF_NAMES.search, scope.nearby(folder)), None)
    return dict(enumerate(scope.text(name).strip().splitlines()[:_MOST_CLASSES])) if name else {}


def shared_classes(scope: Scope, sample: list[Pair], read: Callable[[str], T]) -> T:
    """Returns what `read` says about the classes of each folder of annotations. Raises if the folders disagree."""
    folders = sorted({pair.file[: pair.file.rfind("/") + 1] for pair in sample})
    found = {folder: read(folder) for folder in base.sample_evenly(folders, _FOLDERS_COMPARED)}
    alike = {repr(one): [folder for folder in found if found[folder] == one] for one in found.values()}
    if len(alike) > 1:
        places = [posixpath.commonpath(together) for together in alike.values()]
        raise AmbiguousInput(
            f"In {scope.sample.path}, {abbreviate(places)} number their classes differently. To join them by their "
            "names, give each as an --input of its own.",
            map(scope.choice, places),
        )
    return found[folders[0]]


def by_position(names: dict[int, str]) -> tuple[tuple[str, ...], list[str]]:
    """Returns distinct names, each at the position that is its id, and any warning. A gap has an empty name."""
    distinct, warnings = base.distinct_class_names({str(key): name for key, name in names.items() if name.strip()})
    return tuple(distinct.get(str(key), "") for key in range(max(names, default=-1) + 1)), warnings


class OwnSplit(NamedTuple):
    """The parts that a configuration gives to folders, and the files that list the images of each part."""

    folders: dict[str, str]
    lists: dict[str, str]

    def read_lists(self, tree: Tree) -> dict[str, str]:
        """Returns the part of each listed name, without its extension. An image in two lists is train."""
        parts: dict[str, str] = {}
        for name, part in sorted(self.lists.items(), key=lambda entry: entry[1] == "train"):
            with tree.open(name) as file:
                lines = base.label_name(file.read().decode("utf-8-sig", "replace")).splitlines()
            for path in (image_paths.tidy(line.strip()) for line in lines if line.strip()):
                is_file = image_names.extension(path) in image_names.IMAGE_EXTENSIONS
                folders = (posixpath.splitext(path)[0] if is_file else path).split("/")
                parts |= {"/".join(folders[-count:]): part for count in (1, 2)}
        return parts

    def part(self, image: str, listed: dict[str, str]) -> str:
        """Returns an image's part, by the configuration, by its own folders, or by the lists."""
        folder = posixpath.dirname(image)
        configured = (part for end, part in self.folders.items() if f"/{end}/" in f"/{folder}/")
        names = base.label_name(posixpath.splitext(image)[0]).split("/")
        by_list = listed.get("/".join(names[-2:])) or listed.get(names[-1], "")
        return next(configured, "") or by_list or words.part_in_path(folder)


def own_split(scope: Scope, folder: str, is_of_masks: bool) -> OwnSplit:
    """Returns what says which part an image belongs to. `folder` holds annotations."""
    folders: dict[str, str] = {}
    for key, value in sorted(configuration(scope, folder).items(), key=lambda entry: words.part(entry[0]) == "train"):
        value = value.get("images") if isinstance(value, dict) else value
        for path in value if isinstance(value, list) else [value]:
            if words.is_part(key) and isinstance(path, str) and (end := re.sub(r"^[./]+", "", image_paths.tidy(path))):
                folders[end] = words.part(key)
    by_folder = [lists for one in scope.sample.top.walk() if len(lists := _lists(one.path, one.others)) > 1]
    # VOC has lists for several tasks.
    wanted = "segmentation" if is_of_masks else "main"
    lists = min(by_folder, key=lambda lists: wanted not in next(iter(lists)).lower(), default={})
    return OwnSplit(folders if len(set(folders.values())) > 1 else {}, lists)


def _lists(folder: str, names: list[str]) -> dict[str, str]:
    stems = {name: name[:-4].removeprefix("autosplit_") for name in sorted(names) if name.endswith(".txt")}
    parts = {folder + name: words.part(stem) for name, stem in stems.items() if words.is_part(stem)}
    return parts | (
        {folder + "trainval.txt": "train"} if "trainval.txt" in stems and "train" not in parts.values() else {}
    )
