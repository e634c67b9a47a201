"""The files that name classes by their ids, and the tables that give masks' classes their colours."""

import csv
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import yaml

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.recipe.parts import Part
from shardmill.errors import ShardmillError, UsageError
from shardmill.images import image_names

_MOST_CLASSES, _LONGEST_ROW = 100_000, 300
_AS_COMMAS = str.maketrans(dict.fromkeys(";:|\t", ",") | dict.fromkeys("()[]", " "))
_HEX = re.compile("#[0-9a-fA-F]{6}")
_PBTXT_FIELD = re.compile(r"""(\w+)\s*:\s*(?:(["'])(.*?)\2|([0-9]+))""")


class Classes(NamedTuple):
    """The name of each id, and the id of each 0xRRGGBB. Either may be empty."""

    names: dict[int, str] = {}
    colours: dict[int, int] = {}

    @property
    def by_position(self) -> tuple[str, ...]:
        """Each name at the position that is its id. A gap has an empty name."""
        return tuple(self.names.get(number, "") for number in range(max(self.names, default=-1) + 1))


def of_part(part: Part, tree: Tree, encoding: str) -> Classes:
    """Returns the classes that a part lists, or that its file of classes does. Names that are shared get their ids."""
    if part.colours:
        found = _by_colour("the recipe's colours", [_row([name, colour]) for name, colour in part.colours.items()])
    elif isinstance(part.classes, str):
        if not tree.find([part.classes])[0]:
            raise UsageError(f"The recipe has classes: {part.classes}, and there is no {tree.path(part.classes)}.")
        found = load(tree, part.classes, encoding)
    else:
        found = Classes(part.classes if isinstance(part.classes, dict) else dict(enumerate(part.classes or ())))
    names = {number: name for number, name in sorted(found.names.items()) if 0 <= number < _MOST_CLASSES}
    return found._replace(names=base.distinct_names(names))


def load(tree: Tree, name: str, encoding: str) -> Classes:
    """Returns the classes in a YAML, JSON or .pbtxt file, in a table of ids or colours, or in a list of lines."""
    extension = image_names.extension(name)
    if extension in (".yaml", ".yml"):
        content = configuration(tree, name)
        return Classes(_numbered(content.get("names") or content.get("classes")))
    with tree.open_text(name, "utf-8" if extension in (".json", ".pbtxt") else encoding) as file:
        text = file.read()
    if extension == ".json":
        return Classes(_in_json(tree.path(name), text))
    if extension == ".pbtxt":
        return Classes(_in_label_map(text))
    return table_in(tree.path(name), text) or Classes(dict(enumerate(text.strip("\r\n").splitlines())))


def configuration(tree: Tree, name: str) -> dict[Any, Any]:
    """Returns a YAML file with each value as text, so that `no` stays a name."""
    try:
        with tree.open_text(name) as text:
            found = yaml.load(text, yaml.BaseLoader)  # It builds nothing but lists, dicts and text.
    except (yaml.YAMLError, RecursionError) as error:
        raise ShardmillError(
            f"{tree.path(name)} is not valid YAML ({' '.join(str(error).split())}). Correct it."
        ) from None
    return found if isinstance(found, dict) else {}


def _numbered(names: object) -> dict[int, str]:
    pairs: Iterable[Any] = (
        names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
    )
    return {int(key): name for key, name in pairs if re.fullmatch("[0-9]{1,5}", str(key)) and isinstance(name, str)}


def _in_json(path: str, text: str) -> dict[int, str]:
    """Takes names by id, a list of names, or the features of TensorFlow Datasets, which hold such a list."""
    lists: list[Any] = []
    try:
        content = json.loads(text, object_hook=lambda found: lists.append(found.get("names")) or found)  # type: ignore[func-returns-value]
    except (ValueError, RecursionError) as error:
        raise ShardmillError(f"{path} is not a JSON object of ids and names ({error}). Correct it.") from None
    return _numbered(next(filter(None, lists), content))


def _in_label_map(text: str) -> dict[int, str]:
    without_keypoints = re.sub(r"keypoints\s*:?\s*\{[^{}]*\}", "", text)  # Those have ids of their own.
    items = re.findall(r"\{([^{}]*)\}", without_keypoints)
    found = ({key: name or number for key, _, name, number in _PBTXT_FIELD.findall(item)} for item in items)
    return _numbered({one.get("id"): one.get("display_name") or one.get("name") or one.get("id") for one in found})


class _Row(NamedTuple):
    name: str
    number: int | None = None
    colour: int | None = None


def table_in(path: str, text: str) -> Classes | None:
    """Returns the classes of a table whose rows have a name with a colour or with an id. A header is passed over."""
    lines = [line for line in text.splitlines() if line.strip() and len(line) <= _LONGEST_ROW and line[0] != "#"]
    rows = [_row(next(csv.reader([line.translate(_AS_COMMAS)], skipinitialspace=True))) for line in lines]
    if coloured := [row for row in rows if row.name and row.colour is not None]:
        return _by_colour(path, coloured)
    pairs = (re.fullmatch(r'\s*([0-9]{1,5})\s*[,;:\t]\s*"?(.*?)"?\s*', line) for line in lines)
    numbered = {int(pair[1]): pair[2] for pair in pairs if pair}
    return Classes(numbered) if len(numbered) * 2 >= len(lines) > 0 else None


def _row(cells: list[str]) -> _Row:
    """The name stands before the colour, as CVAT and Kaggle have it, or after it, as CamVid has. An id comes first."""
    words = " ".join(cells).replace(",", " ").split()
    leading = next((place for place, word in enumerate(words) if not word.isdecimal()), len(words))
    if leading in (3, 4):
        start, name, levels = words[: leading - 3], words[leading:], words[leading - 3 : leading]
    else:
        end = len(words) - (1 if words and _HEX.fullmatch(words[-1]) else 3)
        start, name, levels = words[: min(leading, 1)], words[min(leading, 1) : max(0, end)], words[end:]
    number = int(start[0]) if start else None
    if len(levels) == 1 and _HEX.fullmatch(levels[0]):
        return _Row(" ".join(name), number, int(levels[0][1:], 16))
    is_colour = len(levels) == 3 and all(level.isdecimal() and int(level) < 256 for level in levels)
    return _Row(" ".join(name), number, int.from_bytes(map(int, levels)) if is_colour else None)


def _by_colour(where: str, rows: list[_Row]) -> Classes:
    """A row without an id gets its place among the table's names."""
    ids: dict[str, int] = {}
    colours: dict[int, int] = {}
    for name, given, colour in rows:
        number = ids.setdefault(name, len(ids) if given is None else given)
        if colour is None:
            raise UsageError(f'In {where}, a class has no colour. Give each a name and one such as "128,64,128".')
        if colours.setdefault(colour, number) != number:
            raise ShardmillError(f"In {where}, {name!r} has another class's colour. Correct it.")
    return Classes({number: name for name, number in ids.items()}, colours)
