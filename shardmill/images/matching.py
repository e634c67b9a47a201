"""Finds the images whose perceptual hashes are close, by locality-sensitive hashing.

A band is a few of the 256 bits. Images that agree in all the bits of a band share a bucket, and only these are
compared. A copy differs from its original in few bits, so the two almost surely share a bucket in one of the bands.
"""

import functools
import math
import random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.images import perceptual_hash
from shardmill.images.perceptual_hash import Words

MATCH_BITS = 32  # Two images are near-duplicates if their perceptual hashes differ in no more bits than this.
BANDS = 32
_NEIGHBOURS = 16  # In a crowded bucket an image meets only so many others, which keeps the search linear.
_FEW_PICTURES = 8000  # Up to here fuller buckets cost little, and find more of the weakest matches.
_FEWEST_BITS = 10  # With fewer, several poses tie, and a turned copy may take another one than its original.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it spreads all of a number's bits into the upper ones.
_BUCKET_BITS, _HINT_BITS = 26, 12


class Band(NamedTuple):
    """Band `number` of BANDS, in a search among so many `pictures`."""

    number: int
    pictures: int


class Matches(NamedTuple):
    """Pairs of near-duplicates, each by the places of its two images."""

    first: NDArray[np.int64]
    second: NDArray[np.int64]
    distance: NDArray[np.int64]


def buckets(band: Band, straight: Words, turned: Words) -> tuple[NDArray[np.uint64], NDArray[np.uint8]]:
    """Returns each image's bucket, and the pose that gave it. `turned` is `straight`, transposed.

    Of its 8 poses an image takes the one whose band is lowest, so a mirrored or turned copy lands beside it.
    """
    mask = _mask(band)
    sides = [np.bitwise_or.reduce(side & mask) for side in (straight, turned)]
    values = [side ^ np.bitwise_or.reduce(mirror & mask) for side in sides for mirror in perceptual_hash.MIRRORS]
    lowest = functools.reduce(np.minimum, values)
    pose = functools.reduce(np.maximum, ((value == lowest) * np.uint8(number) for number, value in enumerate(values)))
    return (lowest ^ (lowest >> 32)) * _SCRAMBLE >> 64 - _BUCKET_BITS, pose


@functools.lru_cache(maxsize=BANDS)
def _mask(band: Band) -> Words:
    """Returns enough bits for about one image in a bucket, or for a dozen where there are few.

    They are symmetric, so that every pose has the same ones. No two have the same place in their words, so that the
    four words can be laid over each other.
    """
    wanted = max(_FEWEST_BITS, math.log2(band.pictures + 1) + (2 if band.pictures > _FEW_PICTURES else -2))
    above_diagonal = [(row, column) for column in range(16) for row in range(column)]
    draw = random.Random(band.number).random  # Of Python's draws, only this one never changes.
    grid = np.zeros((16, 16), bool)
    for row, column in sorted(above_diagonal, key=lambda _: draw()):
        if not (grid[row % 4 :: 4, column].any() or grid[column % 4 :: 4, row].any()):
            grid[row, column] = grid[column, row] = True
            if grid.sum() >= wanted:
                break
    return perceptual_hash.words_of_grid(grid)


def in_band(band: Band, straight: Words, turned: Words) -> Matches:
    """Returns, for each image, the closest of the near-duplicates that follow it in its bucket."""
    bucket, posed = _posed(band, straight, turned)
    # A few more bits put alike images next to each other in a crowded bucket. The place rides in the lowest bits.
    hint = posed[band.number % 4] >> band.number & (1 << _HINT_BITS) - 1
    place_bits = 64 - _BUCKET_BITS - _HINT_BITS
    keys = (bucket << _HINT_BITS | hint) << place_bits
    keys = np.sort(keys | np.arange(len(keys), dtype=np.uint64))
    bucket, order = keys >> 64 - _BUCKET_BITS, (keys & (1 << place_bits) - 1).astype(np.int64)
    posed = posed.take(order, axis=1)

    nearest, partner = np.full(len(order), MATCH_BITS + 1, np.uint16), np.zeros(len(order), np.int64)
    for step in range(1, _NEIGHBOURS + 1):
        first = np.flatnonzero(bucket[:-step] == bucket[step:])
        distance = _distances(posed.take(first, axis=1), posed.take(first + step, axis=1))
        closer = distance < nearest[first]
        nearest[first[closer]], partner[first[closer]] = distance[closer], first[closer] + step
    found = nearest <= MATCH_BITS
    return Matches(order[found], order[partner[found]], nearest[found].astype(np.int64))


def has_match(pictures: Words, others: Words) -> NDArray[np.bool_]:
    """Returns a mask of the images that have a near-duplicate among the others."""
    poses = [(words, perceptual_hash.transposed(words)) for words in (pictures, others)]
    found = np.zeros(pictures.shape[1], bool)
    for number in range(BANDS):
        band = Band(number, others.shape[1])
        (bucket, posed), (their_bucket, their_posed) = (_posed(band, *pose) for pose in poses)
        order = np.argsort(their_bucket)
        start, stop = (np.searchsorted(their_bucket[order], bucket, side) for side in ("left", "right"))
        for step in range(_NEIGHBOURS):
            ours = np.flatnonzero((start + step < stop) & ~found)
            found[ours] = _distances(posed[:, ours], their_posed[:, order[start[ours] + step]]) <= MATCH_BITS
    return found


def _posed(band: Band, straight: Words, turned: Words) -> tuple[NDArray[np.uint64], Words]:
    """Returns each image's bucket, and its hash in the pose that gave it."""
    bucket, pose = buckets(band, straight, turned)
    return bucket, np.where(pose < 4, straight, turned) ^ perceptual_hash.MIRRORS[..., 0].T.take(pose & 3, axis=1)


def _distances(first: Words, second: Words) -> NDArray[np.uint16]:
    return np.bitwise_count(first ^ second).sum(0, np.uint16)
