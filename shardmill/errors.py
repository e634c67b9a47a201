"""Failures that users are meant to read. Each gives the value, the likely cause and the fix."""

import difflib
from collections.abc import Iterable


class ShardmillError(Exception):
    """The data or the run failed."""

    exit_status = 1


class UsageError(ShardmillError):
    """An option is wrong."""

    exit_status = 2


class Rejected(Exception):
    """One input cannot be used. The message is the reason; the rest of the job goes on."""


class Unavailable(Rejected):
    """The file's content is not at fault, so it may be readable next time without having changed."""


class Skip(Exception):
    """A transform raises this to leave an image out. The message is the reason."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a sentence to append to a message about a mistyped word, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""
