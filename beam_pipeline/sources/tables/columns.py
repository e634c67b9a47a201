"""Finds a table's columns by their names, however those are spelled."""

import re
from collections.abc import Sequence

from shardmill.errors import UsageError, suggestion
from shardmill.text import abbreviate

PATH_NAMES = ("path", "filename", "image", "imageuri", "imagepath", "filepath", "file", "uri")
_GEOMETRY = re.compile(
    r"(roi|b?box)?([xy](min|max|center|centre|[12])|bbox[xywh]?)|b?box(es)?|.*(mask|rle|segmentation|polygon|keypoint|landmark).*|encodedpixels"
)


class MissingColumn(UsageError):
    """A flag names a column that a table lacks."""

    def __init__(self, flag: str, wanted: str = "", names: Sequence[str] = ()) -> None:
        hint = suggestion(wanted, names)
        super().__init__(f"--{flag}={wanted} is not one of the table's columns ({abbreviate(names, 20)}).{hint}")
        self.flag, self.wanted, self.names = flag, wanted, names

    def __reduce__(self) -> tuple[type, tuple[str, str, Sequence[str]]]:
        return MissingColumn, (self.flag, self.wanted, self.names)


def simplified(name: str) -> str:
    """Returns a name without its case and separators."""
    return re.sub(r"[\s_.-]", "", name).casefold()


def named(names: Sequence[str], flag: str, wanted: str) -> str:
    """Returns the column that a flag names."""
    for name in sorted(names, key=lambda name: name != wanted):
        if simplified(name) == simplified(wanted):
            return name
    raise MissingColumn(flag, wanted, names)


def usual(names: Sequence[str], spellings: Sequence[str]) -> list[str]:
    """Returns the names that are among the spellings, in the spellings' order."""
    found = (name for name in names if simplified(name) in spellings)
    return sorted(found, key=lambda name: spellings.index(simplified(name)))


def looks_like_geometry(name: str) -> bool:
    """Whether a column's name suggests boxes, points or masks, which are tied to an image's pixels."""
    return _GEOMETRY.fullmatch(simplified(name)) is not None


def label_columns(names: Sequence[str], wanted: str) -> list[str]:
    """Returns the columns that --label_column names: one, or several with commas between them."""
    is_one = "," not in wanted or wanted in names
    return [named(names, "label_column", name) for name in ([wanted] if is_one else wanted.split(","))]
