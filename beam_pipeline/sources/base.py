"""Small things that detecting and reading an input share."""

import collections
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from shardmill.errors import Rejected
from shardmill.images.decoding import Pixels
from shardmill.targets import Target

SAMPLED_IMAGES = 16
CHUNK_ROWS = 16_384
ROWS_PER_FILE = 1 << 40  # Spaces out the positions of the rows of several files.

T = TypeVar("T")
Image = bytes | Pixels | Rejected


class NotAnImage(Rejected):
    """Neither its name nor its first bytes are an image's, so it is skipped rather than rejected."""


def label_name(text: str) -> str:
    """Returns one spelling for a name, since macOS and Linux store accents differently."""
    return unicodedata.normalize("NFC", text)


def text_of(data: bytes, errors: str = "strict") -> str:
    """Returns UTF-8 bytes as text. Raises UnicodeError."""
    return data.decode("utf-8-sig", errors)


def folder_of(path: str) -> str:
    """Returns the start of a path, up to and including its last slash."""
    return path[: path.rfind("/") + 1]


def count_values(target: Target, labels: Iterable[str]) -> collections.Counter[str]:
    """Returns how often each class occurs among some labels, or each number if they are numbers."""
    values = (target.classes(label) or [target.describe(label)] for label in labels if label)
    return collections.Counter(filter(None, itertools.chain.from_iterable(values)))


def distinct_names(names: Mapping[T, str]) -> dict[T, str]:
    """Takes class names by id, and adds the id to each name that several share."""
    names = {number: label_name(name.strip()) for number, name in names.items() if name.strip()}
    counts = collections.Counter(names.values())
    return {number: f"{name} ({number})" if counts[name] > 1 else name for number, name in names.items()}


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields the items in lists of `size`."""
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


def sample_evenly(items: Sequence[T], most: int) -> list[T]:
    """Returns at most so many items, taken evenly from first to last."""
    count = min(most, len(items))
    return [items[number * (len(items) - 1) // max(1, count - 1)] for number in range(count)]
