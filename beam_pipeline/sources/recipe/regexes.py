"""The regexes that capture further fields from an image's path, and the groups of copies that an export names."""

import functools

import regex

from beam_pipeline.sources import base
from shardmill.errors import UsageError

_EXTENSION = r"(?:\.[A-Za-z][A-Za-z0-9]{1,4})?$"
# Roboflow names each copy that it makes of photo.jpg as photo_jpg.rf.HASH.jpg.
_EXPORTED = r"\.rf\.[0-9A-Za-z]{16,}"
_EXPORTED_COPY = regex.compile(rf"([^/]+){_EXPORTED}{_EXTENSION}")
_NAMED = {
    "filename": rf"(?:^|/)[0-9]+-(?P<label>[^/]+?){_EXTENSION}",
    "prefix": rf"(?:^|/)(?P<label>[^\W\d_](?:[^/\d]*[^\W\d_])?)[ ._-]*\(?[0-9][0-9 ._()-]*?(?:_[a-z]+{_EXPORTED})?"
    + _EXTENSION,
}
FORMS = {"filename": "INDEX-LABEL", "prefix": "LABEL_NUMBER"}
_MOST_SECONDS = 2  # For one path.


@functools.cache
def _compiled(text: str) -> regex.Pattern[str]:
    try:
        return regex.compile(_NAMED.get(text, text))
    except regex.error as error:
        raise ValueError(str(error)) from None


def fields(text: str) -> list[str]:
    """Returns a regex's named groups. Without any, they go by number, and 0 is the whole match. Raises ValueError."""
    return list(_compiled(text).groupindex) or list(map(str, range(_compiled(text).groups + 1)))


def search(text: str, path: str) -> dict[str, str] | None:
    """Returns the fields that a regex finds in a path, or None if it finds nothing."""
    try:
        match = _compiled(text).search(base.label_name(path), timeout=_MOST_SECONDS)
    except TimeoutError:
        raise UsageError(
            f"The regex {text} takes over {_MOST_SECONDS} seconds for {path}. It probably repeats a repetition, as "
            "(a+)+ does. Simplify it."
        ) from None
    if not match:
        return None
    return match.groupdict("") or {str(number): group for number, group in enumerate([match[0], *match.groups("")])}


def exported_from(path: str, label: str = "") -> str:
    """Returns the group of a copy that an export named after its source, or nothing. Two classes may share a name."""
    match = _EXPORTED_COPY.search(path) if ".rf." in path else None
    return f"{label}/{match[1]}" if match else ""
