"""What the small files beside annotations say about the classes."""

import posixpath
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import yaml

from beam_pipeline.sources import base
from beam_pipeline.sources.advice import AmbiguousInput
from beam_pipeline.sources.annotations.reader import Pair
from beam_pipeline.sources.annotations.scope import Scope
from shardmill.errors import ShardmillError
from shardmill.text import abbreviate

T = TypeVar("T")
_MOST_CLASSES, _FOLDERS_COMPARED = 100_000, 50
_LIST_OF_NAMES = re.compile(
    r"(^|/)(_?classes\.txt|class_?names\.txt|labels\.txt|[^/]*\.names|_darknet\.labels)$", re.IGNORECASE
)


_NOT_A_NAME = re.compile(r"\.(jpe?g|png|bmp|tiff?|webp)\b|([0-9.]+[ \t]+){4}[0-9.]", re.IGNORECASE)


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
                scope.used.add(name)
                return found
    return {}


def configured_names(settings: dict[Any, Any]) -> dict[int, str]:
    """Returns the class names of a configuration, by id."""
    names = settings.get("names") or settings.get("classes")
    pairs: Iterable[Any] = (
        names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
    )
    return {int(key): name for key, name in pairs if re.fullmatch("[0-9]{1,5}", str(key)) and isinstance(name, str)}


def listed_names(scope: Scope, folder: str, first: re.Pattern[str] | None = None) -> dict[int, str]:
    """Returns the lines of the nearest list of classes, by their number from 0. Its `first` line may have to fit.

    A file such as `labels.txt` is no such list if it holds boxes, or names images.
    """
    for name in filter(_LIST_OF_NAMES.search, scope.nearby(folder)):
        lines = scope.text(name).strip().splitlines()[:_MOST_CLASSES]
        if lines and not any(_NOT_A_NAME.search(line[:300]) for line in lines[:20]):
            if first and not first.fullmatch(lines[0].strip()):
                return {}
            scope.used.add(name)
            return dict(enumerate(lines))
    return {}


def shared_classes(scope: Scope, sample: list[Pair], read: Callable[[str], T]) -> T:
    """Returns what `read` says about the classes of each folder of annotations. Raises if the folders disagree."""
    folders = sorted({pair.file[: pair.file.rfind("/") + 1] for pair in sample})
    found = {folder: read(folder) for folder in base.sample_evenly(folders, _FOLDERS_COMPARED)}
    alike = {repr(one): [folder for folder in found if found[folder] == one] for one in found.values()}
    if len(alike) > 1:
        places = [posixpath.commonpath(together) for together in alike.values()]
        raise AmbiguousInput(
            f"In {scope.sample.path}, {abbreviate(places)} number their classes differently, as "
            f"{abbreviate(sorted(scope.used))} say. To join them by their "
            "names, give each as an --input of its own.",
            map(scope.choice, places),
        )
    return found[folders[0]]


def by_position(names: dict[int, str]) -> tuple[tuple[str, ...], list[str]]:
    """Returns distinct names, each at the position that is its id, and any warning. A gap has an empty name."""
    distinct, warnings = base.distinct_class_names({str(key): name for key, name in names.items() if name.strip()})
    return tuple(distinct.get(str(key), "") for key in range(max(names, default=-1) + 1)), warnings
