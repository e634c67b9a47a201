"""Label ids, which never change once a version has published them."""

import re
from collections.abc import Iterable

from shardmill.text import natural_key

_SMALL_NUMBER = re.compile(r"0|[1-9][0-9]{0,2}")


def numbered(found: Iterable[str], earlier: list[str]) -> list[str]:
    """All labels, each at the position that is its id."""
    new = set(found) - set(earlier) - {""}
    if new and not earlier and all(map(_SMALL_NUMBER.fullmatch, new)):
        return [str(number) for number in range(max(map(int, new)) + 1)]
    return earlier + sorted(new, key=natural_key)
