"""The keys that bring an image, and all that is about it, into one partition."""

from collections.abc import Callable, Collection

from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.patterns import Piece, Wildcard
from beam_pipeline.sources.recipe import templates


def stem(path: str) -> str:
    """Returns a file's name less its extensions. A number after a dot, as in `cat.12.jpg`, is no extension."""
    name = path[max(path.rfind("/"), path.rfind("\\")) + 1 :]
    while (place := name.rfind(".")) > 0 and not name[place + 1 :].isdigit():
        name = name[:place]
    return name


def example(pattern: str) -> str:
    """Returns a path that a pattern matches."""
    return "".join(one if isinstance(one, str) else "" if one.is_deep else "*" for one in patterns.pieces(pattern))


def of_template(template: str, known: Collection[str]) -> Callable[[str], str]:
    """Takes a template with wildcards. Returns what gives one key to all the paths that may fit one item.

    The key is the last name of the path that holds a field, up to the text that parts the field from a wildcard. So
    `{id}_*.png` gives `10_a.png` the key `10`. Items that compete for a file then share a key too.
    """

    def is_field(piece: Piece) -> bool:
        return (
            isinstance(piece, Wildcard)
            and bool(piece.field)
            and (piece.field != templates.CLASS or piece.field in known)
        )

    for back, level in enumerate(reversed(patterns.pattern(template).levels), 1):
        if patterns.is_deep(level):
            break
        if any(map(is_field, level)):
            wild = [place for place, piece in enumerate(level) if isinstance(piece, Wildcard) and not is_field(piece)]
            before, after = (level[: wild[0]], level[wild[-1] + 1 :]) if wild else ([], [])
            if not wild:
                return lambda path: _name(path, back)
            if any(map(is_field, before)) and isinstance(end := before[-1], str):
                return lambda path: _name(path, back).partition(end)[0]
            if any(map(is_field, after)) and isinstance(start := after[0], str):
                return lambda path: _name(path, back).rpartition(start)[2]
            break
    return lambda path: ""


def _name(path: str, back: int) -> str:
    return path.split("/")[-back:][0]
