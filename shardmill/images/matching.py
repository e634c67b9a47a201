"""Finds the pictures whose likenesses are close, without comparing each with all the others.

A band is a few of the 256 bits. Pictures that agree in all the bits of a band share a bucket, and only these are
compared. A copy differs from its original in few bits, so the two almost surely share a bucket in one of the bands.
"""

import functools
import math
import random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.images import likeness
from shardmill.images.likeness import Words

MATCH_BITS = 32  # Two pictures are near-duplicates if their likenesses differ in no more bits than this.
BANDS = 32
_NEIGHBOURS = 16  # In a crowded bucket a picture meets only so many others, which keeps the search linear.
_ODD_NUMBERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93], np.uint64)


class Band(NamedTuple):
    """Band `number` of BANDS, in a search among so many `pictures`."""

    number: int
    pictures: int


class Matches(NamedTuple):
    """Pairs of near-duplicates, each by the places of its two pictures."""

    first: NDArray[np.int64]
    second: NDArray[np.int64]
    distance: NDArray[np.int64]


def buckets(band: Band, straight: Words, turned: Words) -> tuple[NDArray[np.uint64], Words]:
    """Each picture's bucket, and its likeness in the pose that gave it. `turned` is `straight`, transposed.

    Of its 8 poses a picture takes the one whose bucket is lowest, so a mirrored or turned copy lands beside it.
    """
    mask = _mask(band)
    masked = straight & mask, turned & mask
    keys = np.array([_mixed(side ^ (mirror & mask)) for side in masked for mirror in likeness.MIRRORS])
    lowest = keys.min(axis=0)
    pose = np.zeros(len(lowest), np.uint8)
    for number, key in enumerate(keys):
        np.maximum(pose, (key == lowest) * np.uint8(number), out=pose)
    return lowest, np.where(pose < 4, straight, turned) ^ likeness.MIRRORS[..., 0].T.take(pose % 4, axis=1)


def _mixed(words: Words) -> NDArray[np.uint64]:
    mixed = np.zeros(words.shape[1], np.uint64)
    for word, odd in zip(words, _ODD_NUMBERS, strict=True):
        mixed ^= word
        mixed *= odd
        mixed ^= mixed >> 32
    return mixed


@functools.lru_cache(maxsize=BANDS)
def _mask(band: Band) -> Words:
    """Enough bits for about one picture in a bucket. They are symmetric, so that every pose has the same ones."""
    above_diagonal = [(row, column) for column in range(16) for row in range(column)]
    draw = random.Random(band.number).random  # Of Python's draws, only this one never changes.
    grid = np.zeros((16, 16), bool)
    for row, column in sorted(above_diagonal, key=lambda _: draw())[: math.ceil(math.log2(band.pictures + 1) / 2) + 1]:
        grid[row, column] = grid[column, row] = True
    return likeness.words_of_grid(grid)


def in_band(band: Band, straight: Words, turned: Words) -> Matches:
    """For each picture, the closest of the near-duplicates that follow it in its bucket."""
    bucket, posed = buckets(band, straight, turned)
    # Within a bucket, alike pictures are sorted next to each other.
    order = np.argsort((bucket << 32) | (posed[band.number % 4] >> band.number) & 0xFFFFFFFF, kind="stable")
    bucket, posed = np.left_shift(bucket[order], np.uint64(32)), posed.take(order, axis=1)
    nearest = np.full(len(order), MATCH_BITS + 1)
    partner = np.zeros(len(order), np.int64)
    first = np.arange(len(order))
    for step in range(1, _NEIGHBOURS + 1):
        first = first[first + step < len(order)]
        first = first[bucket[first] == bucket[first + step]]
        distance = np.bitwise_count(posed.take(first, axis=1) ^ posed.take(first + step, axis=1)).sum(0, np.uint16)
        closer = distance < nearest[first]
        nearest[first[closer]], partner[first[closer]] = distance[closer], first[closer] + step
    found = nearest <= MATCH_BITS
    return Matches(order[found], order[partner[found]], nearest[found])
