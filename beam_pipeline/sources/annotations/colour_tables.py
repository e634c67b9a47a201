"""The files that give the classes of masks their colours or their ids, such as `class_dict.csv` and `labelmap.txt`."""

import re

from beam_pipeline.sources import words
from beam_pipeline.sources.annotations.scope import Scope
from shardmill.errors import ShardmillError

MISSING = (
    "no colour table says which class each colour is. Put a class_dict.csv beside their folder, with the columns "
    "name, r, g and b"
)
_NAMES = frozenset("class classes label labels labelmap color colors colour colours colormap palette".split())
_LEVEL, _GAP = r"([0-9]{1,3})", r"[\s,;:|]+"
_RGB = rf"[(\[]?{_LEVEL}{_GAP}{_LEVEL}{_GAP}{_LEVEL}[)\]]?"
_NAME = r"(?=[^,;:|\t]*?[^\W\d])(?P<name>[^,;:|\t]+?)"
_LONGEST_ROW = 300  # The time that the regexes take grows faster than the length of a line.
_ROWS = [  # The name before the colour, as CVAT and Kaggle have it, or after it, as CamVid has.
    re.compile(rf"(?:(?P<id>[0-9]+){_GAP})?{_NAME}{_GAP}(?:{_RGB}|#(?P<hex>[0-9a-fA-F]{{6}})):*"),
    re.compile(rf"(?:(?P<id>[0-9]+){_GAP})??{_RGB}{_GAP}{_NAME}"),
]
_ID_ROW = re.compile(rf"([0-9]{{1,5}})\s*[,;:\t]\s*{_NAME}")


def find(scope: Scope, mask: str) -> tuple[dict[int, str], dict[int, int]]:
    """Returns the name of each id, and the id of each 0xRRGGBB, from the nearest table. Either may be empty."""
    for file in scope.nearby(mask):
        if file.endswith((".csv", ".tsv", ".txt")) and words.tokens(file.rpartition("/")[2]) & _NAMES:
            lines = [
                " ".join(filter(None, line.replace('"', "").split(" "))).strip()
                for line in scope.text(file).splitlines()
            ]
            lines = [line for line in lines if len(line) <= _LONGEST_ROW]
            rows = [row for line in lines if (row := _ROWS[0].fullmatch(line) or _ROWS[1].fullmatch(line))]
            if rows:
                scope.used.add(file)
                return _by_colour(scope.sample.tree.path(file), rows)
            if names := {int(row[1]): row["name"] for row in map(_ID_ROW.fullmatch, lines) if row}:
                scope.used.add(file)
                return names, {}
    return {}, {}


def _by_colour(path: str, rows: list[re.Match[str]]) -> tuple[dict[int, str], dict[int, int]]:
    """A row without an id gets its place among the table's names."""
    ids: dict[str, int] = {}
    colours: dict[int, int] = {}
    for row in rows:
        named = {row.re.groupindex[name] for name in row.re.groupindex}
        levels = [int(level) for place, level in enumerate(row.groups(), 1) if place not in named and level]
        colour = levels[0] << 16 | levels[1] << 8 | levels[2] if levels else int(row["hex"], 16)
        number = ids.setdefault(row["name"].strip(), int(row["id"] or len(ids)))
        if colours.setdefault(colour, number) != number:
            raise ShardmillError(f"In {path}, {row['name']!r} has another class's colour. Correct it.")
    return {number: name for name, number in ids.items()}, colours
