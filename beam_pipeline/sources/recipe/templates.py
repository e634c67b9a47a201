"""Templates over an item's fields, such as `{plant}/{disease}` or `images/{path[2:]}`."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.patterns import Wildcard

CLASS = "class"  # In the template of a mask, it captures the class from the path of each file.
_LEVELS = re.compile(r"(.+)\[(-?[0-9]{1,3})(:?)\]")


class Reference(NamedTuple):
    """A field, or those `levels` of the path that it holds."""

    field: str
    levels: slice | None = None

    @classmethod
    def to(cls, name: str, known: Collection[str]) -> "Reference":
        """Takes what stands between the braces. A field that really has a name such as `a[0]` is taken whole."""
        if name in known or not (match := _LEVELS.fullmatch(name)):
            return cls(name)
        start = int(match[2])
        return cls(match[1], slice(start, None if match[3] else start + 1 or None))

    def of(self, value: str) -> str:
        """Returns the part of a value that is meant."""
        if self.levels is None:
            return value
        names = value.replace("\\", "/").split("/")
        return "/".join(names[self.levels] or (names[-1:] if self.levels.stop is None else []))


def of_field(name: str) -> str:
    """Returns the template for one field."""
    return f"{{{name}}}"


def references(template: str | None, known: Collection[str] = ()) -> list[Reference]:
    """Returns the fields that a template names. Raises ValueError."""
    pieces = patterns.pieces(template or "")
    return [Reference.to(piece.field, known) for piece in pieces if isinstance(piece, Wildcard) and piece.field]


def only_field(template: str | None) -> str | None:
    """Returns what stands between the braces, if a template is a single field and nothing else."""
    first, *others = list(patterns.pieces(template or "")) or [""]
    return first.field or None if isinstance(first, Wildcard) and not others else None


def has_wildcards(template: str, known: Collection[str]) -> bool:
    """Whether a template stands for any number of files."""
    wildcards = (piece.field for piece in patterns.pieces(template) if isinstance(piece, Wildcard))
    return any(not field or field == CLASS and CLASS not in known for field in wildcards)


def rendered(
    template: str, count: int, texts: Callable[[str], list[str] | None], as_pattern: bool = False
) -> list[str]:
    """Returns a template's text for each of `count` items. It is empty for an item that lacks one of the fields.

    `texts` gives the values of a field. A wildcard for which it gives None stays, which suits a text `as_pattern`.
    """
    columns, needed, escaped = [], [], patterns.escaped if as_pattern else str
    for piece in patterns.pieces(template):
        if isinstance(piece, str):
            columns.append([escaped(piece)] * count)
        elif (values := texts(piece.field) if piece.field else None) is None:
            columns.append(["**/" if piece.is_deep else of_field(piece.field) if piece.field else "*"] * count)
        elif piece.is_deep:
            columns.append([value and f"{escaped(value)}/" for value in values])
        else:
            columns.append(list(map(escaped, values)) if as_pattern else values)
            needed.append(values)
    if len(columns) < 2:
        return columns[0] if columns else [""] * count
    are_whole = map(all, zip(*needed, strict=True)) if needed else [True] * count
    return [
        "".join(row) if is_whole else "" for row, is_whole in zip(zip(*columns, strict=True), are_whole, strict=True)
    ]
