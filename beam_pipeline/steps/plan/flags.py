"""Flags the images that a person should look at. A new check is a function here, and a bit in `index.Flag`."""

import collections
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Ints, Mask, Rows
from shardmill.format.index import Flag
from shardmill.images.perceptual_hash import BLANK_CONTRAST


class MedianSize(NamedTuple):
    """The median longer and shorter side of the originals. What is tiny among photos is usual among digits."""

    longer: int = 0
    shorter: int = 0


SideCounts = tuple[dict[int, int], dict[int, int]]  # How often each longer side and each shorter side occurs.


def _blank(table: Rows, usual: MedianSize) -> Mask:
    return table["brightest"].to_numpy() - table["darkest"].to_numpy() <= BLANK_CONTRAST


def _very_dark(table: Rows, usual: MedianSize) -> Mask:
    return (table["brightest"].to_numpy() < 48) & ~_blank(table, usual)


def _tiny(table: Rows, usual: MedianSize) -> Mask:
    longer, _ = _sides(table)
    return longer <= min(usual.longer / 3, 100)


def _oddly_shaped(table: Rows, usual: MedianSize) -> Mask:
    longer, shorter = _sides(table)
    return longer > shorter * max(3, 2 * usual.longer / max(1, usual.shorter))


_CHECKS: dict[Flag, Callable[[Rows, MedianSize], Mask]] = {
    Flag.blank: _blank,
    Flag.very_dark: _very_dark,
    Flag.tiny: _tiny,
    Flag.oddly_shaped: _oddly_shaped,
}


def mark(table: Rows, usual: MedianSize) -> Rows:
    """Returns the rows with their `flags`."""
    flags = sum(check(table, usual) * int(flag) for flag, check in _CHECKS.items())
    return rows.put(table, flags=flags * _is_measured(table))


def count_sides(table: Rows) -> SideCounts:
    """Returns one partition's part in `median_size`."""
    longer, shorter = (collections.Counter(sides[_is_measured(table)].tolist()) for sides in _sides(table))
    return longer, shorter


def median_size(counted: Iterable[SideCounts]) -> MedianSize:
    """Returns the median sides of the whole dataset, from the counts of its partitions."""
    totals: list[collections.Counter[int]] = [collections.Counter(), collections.Counter()]
    for counts in counted:
        for total, more in zip(totals, counts, strict=True):
            total.update(more)
    return MedianSize(*(int(median(total)) for total in totals if total))


def median(counts: Mapping[Any, int]) -> float:
    """Returns the median of values that are given with their counts."""
    values = sorted(counts)
    return values[np.searchsorted(np.cumsum([counts[value] for value in values]), (sum(counts.values()) + 1) / 2)]


def _is_measured(table: Rows) -> Mask:
    return rows.isin(table, "status", Status.PRESENT) & ~rows.isin(table, "original_width", 0)


def _sides(table: Rows) -> tuple[Ints, Ints]:
    width, height = table["original_width"].to_numpy(), table["original_height"].to_numpy()
    return np.maximum(width, height), np.minimum(width, height)
