"""Patterns for paths, such as `{patient}/{finding}/*.png`, which capture fields. No match ever backtracks in a name."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from beam_pipeline.sources import base

_MOST_DEEP_WILDCARDS = 2  # Each one multiplies the time of a match by the depth of the path.
_TOKEN = re.compile(r"\{\{|\}\}|\{\*\}|\{[^{}]*\*\*\}/|\{[^{}]+\}|(?<![^/])\*\*/|\*+|[{}]|[^{}*]+")
_LITERALS = {"{{": "{", "}}": "}", "{*}": "*"}


class Wildcard(NamedTuple):
    """Any text within one name, or any folders if it `is_deep`. Without a `field` it captures nothing."""

    field: str
    is_deep: bool = False


Piece = str | Wildcard


def escaped(text: str) -> str:
    """Returns the pattern that stands for exactly this text."""
    return text.replace("{", "{{").replace("}", "}}").replace("*", "{*}")


def pieces(text: str) -> Iterator[Piece]:
    """Yields the literal texts and the wildcards of a pattern or a template. Raises ValueError."""
    for token in _TOKEN.findall(text):
        if token in ("{", "}"):
            raise ValueError(f"it has a lone {token}. Put a field's name between braces, or double a literal brace")
        if token in _LITERALS or token[0] not in "{*":
            yield _LITERALS.get(token, token)
        else:
            is_deep = token.endswith("/")
            yield Wildcard(token[1 : -4 if is_deep else -1] if token[0] == "{" else "", is_deep)


class Pattern:
    """Where a name can be divided in several ways, the earlier wildcard takes as much as it can."""

    def __init__(self, text: str) -> None:
        text += "/*" if f"/{text}".endswith("/**") else ""  # All that lies in a folder.
        self.levels: list[list[Piece]] = [[]]  # The pieces of each folder's name, and lastly of the file's.
        for piece in pieces(base.label_name(text)):
            if isinstance(piece, str):
                first, *further = piece.split("/")
                self.levels[-1] += filter(None, [first])
                self.levels += ([name] if name else [] for name in further)
            elif piece.is_deep and self.levels[-1]:
                raise ValueError("** stands for whole folders, so it must follow a slash")
            else:
                self.levels[-1].append(piece)
                self.levels += [[]] if piece.is_deep else []
        wildcards = [piece for level in self.levels for piece in level if isinstance(piece, Wildcard)]
        if sum(one.is_deep for one in wildcards) > _MOST_DEEP_WILDCARDS:
            raise ValueError(f"it has more than {_MOST_DEEP_WILDCARDS} ** wildcards")
        self.fields = list(dict.fromkeys(one.field for one in wildcards if one.field))
        # Names stay as they are spelled, since a disk may tell two spellings of an accent apart.
        start = "".join(piece if isinstance(piece, str) else "\0" for piece in pieces(text)).partition("\0")[0]
        self.literal = None if wildcards else start
        self.folder = base.folder_of(start)  # Every match lies below it.
        self._takes_any_name = self.levels[-1] == [Wildcard("")]  # The usual case, which is spared a match.
        self._in_folder = functools.lru_cache(maxsize=4096)(self._match_folder)

    def match(self, path: str) -> dict[str, str] | None:
        """Returns the fields that a path gives, or None if it does not match."""
        folder, _, name = base.label_name(path).rpartition("/")
        found = self._in_folder(folder)
        return found if found is None or self._takes_any_name else match_name(self.levels[-1], name, found)

    def _match_folder(self, folder: str) -> dict[str, str] | None:
        return _match_folders(self.levels[:-1], folder.split("/") if folder else [], {})


@functools.lru_cache(maxsize=4096)
def pattern(text: str) -> Pattern:
    """Returns a pattern, which is parsed only once. Raises ValueError."""
    return Pattern(text)


def first_match(patterns: Sequence[str], path: str) -> dict[str, str] | None:
    """Returns the fields of the first pattern that a path matches."""
    for text in patterns:
        if (found := pattern(text).match(path)) is not None:
            return found
    return None


def is_deep(level: list[Piece]) -> bool:
    """Whether one of a pattern's levels stands for any folders."""
    return bool(level) and isinstance(level[0], Wildcard) and level[0].is_deep


def _match_folders(levels: list[list[Piece]], names: list[str], known: dict[str, str]) -> dict[str, str] | None:
    for depth, level in enumerate(levels):
        if isinstance(deep := next(iter(level), ""), Wildcard) and deep.is_deep:
            for end in range(depth, depth + len(names[depth:]) + 1):
                captured = {deep.field: "/".join(names[depth:end])} if deep.field else {}
                if (found := _match_folders(levels[depth + 1 :], names[end:], known | captured)) is not None:
                    return None if ".." in names[depth:end] else found
            return None
        if depth == len(names) or (found := match_name(level, names[depth], known)) is None:
            return None
        known = found
    return known if len(names) == len(levels) else None


def match_name(level: list[Piece], name: str, known: Mapping[str, str]) -> dict[str, str] | None:
    """Matches one name, and returns the fields with those that are `known`. A field takes at least one character."""
    literals, fields = [""], []
    for piece in level:
        if isinstance(piece, str) or piece.field in known:
            literals[-1] += piece if isinstance(piece, str) else known[piece.field]
        else:
            fields.append(piece.field)
            literals.append("")
    if not fields:
        return dict(known) if name == literals[0] else None
    start, end, found = len(literals[0]), len(name) - len(literals[-1]), dict(known)
    if not (name.startswith(literals[0]) and name.endswith(literals[-1])) or name == "..":
        return None
    for field, before in zip(reversed(fields), reversed([None, *literals[1:-1]]), strict=True):
        last = end - bool(field)
        place = start if before is None else name.rfind(before, start, max(0, last))
        value = name[place + len(before or "") : end]
        if not 0 <= place <= last or (field and found.setdefault(field, value) != value):
            return None
        end = place
    return found
