"""A perceptual hash: 256 bits that stay nearly the same when an image is resized, saved again or brightened.

Each bit is the sign of one low-frequency DCT coefficient. Indexes store these in the column `likeness`, so a change to
how they are made would stop new copies from finding their old originals.
"""

import collections
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.images.decoding import Pixels

THUMBNAIL_SIDE = 32  # A thumbnail is the image shrunk to at most this many pixels each way.
BYTES = 32
BLANK_CONTRAST = 6  # Grey levels between the darkest and the brightest pixel of a thumbnail.
_FREQUENCIES = 16
_MIN_COEFFICIENT = 0.05  # Below this a coefficient's sign is a rounding error.
_AT_ONCE = 64  # thumbnails, so that they stay in the processor's cache.
GREY = np.array([0.299, 0.587, 0.114], np.float32)

# Perceptual hashes as 4 rows of 64-bit words, with a column for each image.
Words = NDArray[np.uint64]


class Appearance(NamedTuple):
    """Columns of the index, with a value for each image."""

    likeness: NDArray[np.object_]  # Empty bytes for an image that is too small or too plain to be recognised.
    darkest: NDArray[np.int64]
    brightest: NDArray[np.int64]


def appearance(thumbnails: Sequence[Pixels | None]) -> Appearance:
    """Describes many images at once, which is far faster than one at a time."""
    found = Appearance(np.full(len(thumbnails), b"", object), *np.zeros((2, len(thumbnails)), np.int64))
    by_shape = collections.defaultdict(list)
    for place, thumbnail in enumerate(thumbnails):
        if thumbnail is not None:
            by_shape[thumbnail.shape].append(place)
    for places in by_shape.values():
        for start in range(0, len(places), _AT_ONCE):
            batch = places[start : start + _AT_ONCE]
            for column, values in zip(found, _hash_batch(np.array([thumbnails[one] for one in batch])), strict=True):
                column[batch] = values
    return found


def _hash_batch(thumbnails: Pixels) -> Appearance:
    count, height, width, channels = thumbnails.shape
    values = thumbnails.astype(np.float32)
    grey = (values.reshape(-1, 3) @ GREY if channels == 3 else values).reshape(count, height, width)
    darkest, brightest = (np.rint(extreme(grey, axis=(1, 2))).astype(np.int64) for extreme in (np.min, np.max))
    coefficients = (_cosines(height) @ grey @ _cosines(width).T).reshape(count, -1)
    has_detail = (np.abs(coefficients) > _MIN_COEFFICIENT).sum(axis=1) > coefficients.shape[1] / 2
    usable = has_detail & (brightest - darkest > BLANK_CONTRAST) & (min(height, width) >= _FREQUENCIES)
    likeness = np.array(np.packbits(coefficients > 0, axis=1).view(f"V{BYTES}")[:, 0].tolist(), object)
    likeness[~usable] = b""
    return Appearance(likeness, darkest, brightest)


@functools.cache
def _cosines(side: int) -> NDArray[np.float32]:
    """Returns rows 1 to 16 of the discrete cosine transform. Row 0 would hold only the brightness."""
    angles = np.outer(np.arange(1, _FREQUENCIES + 1), np.arange(side) + 0.5) * np.pi / side
    return (np.cos(angles) * np.sqrt(2 / side)).astype(np.float32)


def words(hashes: bytes | memoryview, count: int | None = None) -> Words:
    """Turns hashes that lie end to end into the array of 64-bit words that is compared."""
    return np.ascontiguousarray(np.frombuffer(hashes, np.uint64, -1 if count is None else 4 * count).reshape(-1, 4).T)


def words_of_grid(bits: NDArray[np.bool_]) -> Words:
    """Returns one column of words, from a 16x16 grid of bits."""
    return words(np.packbits(bits).tobytes())


def transposed(hashes: Words) -> Words:
    """Returns the perceptual hashes of the same images with their rows and columns swapped."""
    rows = np.ascontiguousarray(np.ascontiguousarray(hashes.T).view(">u2").T).astype(np.uint16)
    for side, mask in ((8, 0x00FF), (4, 0x0F0F), (2, 0x3333), (1, 0x5555)):  # Swaps ever smaller blocks of bits.
        upper, lower = rows.reshape(_FREQUENCIES // 2 // side, 2, side, rows.shape[1]).swapaxes(0, 1)
        differences = (upper ^ (lower >> side)) & mask
        upper ^= differences
        lower ^= differences << side
    return words(rows.T.astype(">u2").tobytes())


# Mirroring an image changes the sign of its odd frequencies. With `transposed`, these give all 8 poses.
_ODD = np.arange(1, _FREQUENCIES + 1) % 2 == 1
MIRRORS = np.array(
    [words_of_grid((_ODD & down)[:, None] ^ (_ODD & across)) for down in (False, True) for across in (False, True)]
)


def distances(one: Words, others: Words) -> NDArray[np.int64]:
    """Returns the Hamming distance from one hash to each of the others, under the best turn or mirror."""
    poses = np.concatenate([one ^ MIRRORS, transposed(one) ^ MIRRORS])
    return np.bitwise_count(poses ^ others).sum(axis=1, dtype=np.int64).min(axis=0)
