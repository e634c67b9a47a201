"""The stamp that an index or a prediction stores for a file, and that changes when the file does.

A local file's is negative. Its upper bits are the date, to about a second, and its lower bits are the entry's identity.
Up to cdaedfd it was the date alone, so the upper bits are what can be compared with the stamps of those releases.
"""

from typing import Any

from shardmill.storage.base import Entry

_IDENTITY_BITS = 30


def of(entry: Entry) -> int:
    """Returns the stamp of a file, or 0 if it is unknown."""
    if not entry.identity:
        return entry.stamp
    return ~(abs(entry.stamp) >> _IDENTITY_BITS << _IDENTITY_BITS | (entry.identity >> 1) % (1 << _IDENTITY_BITS))


def are_dates_of(stored: Any, today: Any) -> Any:
    """Takes two arrays of stamps, and returns a mask of the stored ones that are only the date of today's file."""
    return (stored > 0) & (today < 0) & (stored >> _IDENTITY_BITS == ~today >> _IDENTITY_BITS)
