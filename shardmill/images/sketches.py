"""A sketch: what is kept of an image in order to recognise its cropped, tilted and shifted copies.

It holds the image's strongest keypoints, a binary descriptor of the patch around each, and a coarse map of its edges.
Two images that share descriptors are candidates. They are copies if one affine transform takes the keypoints of the
one to those of the other, and their edges then agree.

OpenCV's ORB takes three times as long, since it has to describe the mirror image too.
"""

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.images import pictures
from shardmill.images.pictures import Picture

cv2.setNumThreads(1)  # Each core has a process of its own.

LEAST_SIDE = 100  # A smaller image gets no sketch, which would cost several times as much as the rest of its work.
AREA = 80 * 80  # Every image is shrunk to about so many pixels, in its own proportions.
KEYPOINTS = 56
# The radii at which each keypoint is described. A copy may be enlarged by as much as the largest exceeds the smallest.
_RADII = np.float32(9.5) * np.float32(1.08) ** np.arange(5, dtype=np.float32)
_MARGIN, _NEIGHBOURS = 5, np.ones((3, 3), np.uint8)
_PATCH_SIDE = 8
_MIRRORED = np.uint32(1)  # The bit of a descriptor that says whether its patch had to be mirrored.
_EDGE_LEVELS = np.array([-36, -24, -16, -10.5, -6.5, -3.5, -1.5, 0, 0, 1.5, 3.5, 6.5, 10.5, 16, 24, 36], np.float32)

_MOST_BITS_APART = 3
_FEWEST_INLIERS = 6
_LEAST_OVERLAP = 0.35
_WINDOW, _HIGH_CORRELATION = (7, 7), 0.65
# The least inliers, correlation and share of places. Two garments of one cut agree, but in few keypoints.
_ENOUGH = ((_FEWEST_INLIERS, 0.85, 0.85), (12, 0.75, 0.75), (20, 0.7, 0.6))

SKETCH = np.dtype(
    [
        ("shape", np.uint16, 2),
        ("keypoints", np.float16, (KEYPOINTS, 2)),
        ("descriptors", np.uint32, (KEYPOINTS, len(_RADII))),  # 0 where the image has too few keypoints.
        ("edges", np.uint8, AREA // 2),  # Four bits for each pixel.
    ]
)
Values = NDArray[np.float32]


class Alignment(NamedTuple):
    """An affine transform between two sketches, as a 2x3 matrix, and how many matches of keypoints follow it."""

    transform: Values
    inliers: int


_STEPS = np.linspace(-1, 1, 2 * _PATCH_SIDE + 1)[1::2]
_PATCH = (_STEPS + 1j * _STEPS[:, None]).ravel().astype(np.complex64)
_PLACES = np.array([_PATCH * 0 + 1, _PATCH * 0 + 1j, _PATCH, _PATCH * 1j], np.complex64).view(np.float32)
_TOWARD_BRIGHT = (_PATCH * np.exp(-2.5 * np.abs(_PATCH) ** 2)).astype(np.complex64)[:, None].view(np.float32)
# The lowest frequencies but those of brightness and slope, which every patch shares once it is turned.
_FREQUENCIES = sorted(np.ndindex(_PATCH_SIDE, _PATCH_SIDE), key=lambda pair: np.hypot(*pair))[3:35]
_FREQUENCIES.sort(key=lambda pair: pair[0] % 2 == 0)
_COSINES = np.cos(np.outer(np.arange(_PATCH_SIDE), np.arange(_PATCH_SIDE) + 0.5) * np.pi / _PATCH_SIDE)
_BASIS = np.array([np.outer(_COSINES[row], _COSINES[column]).ravel() for row, column in _FREQUENCIES], np.float32).T
_CHANGED_BY_MIRRORING = np.uint32(sum(row % 2 << bit for bit, (row, _) in enumerate(_FREQUENCIES))) & ~_MIRRORED


def sketch(shrunk: NDArray[np.uint8]) -> np.void:
    """Returns the SKETCH of what `shrunk_grey` gave."""
    grey = shrunk.astype(np.float32)
    smooth: Values = _blurred(grey, 1.2)
    points, found = _keypoints(smooth), np.zeros(1, SKETCH)[0]
    found["shape"] = grey.shape
    if len(points):
        found["keypoints"][: len(points)] = points
        found["descriptors"][: len(points)] = _descriptors(smooth, points)
        found["edges"] = _packed_edges(grey)
    return found


def shrunk_grey(picture: Picture, area: int = AREA) -> NDArray[np.uint8]:
    """Returns the whole original in grey, in its own proportions and with at most so many pixels."""
    width, height = picture.geometry.original_size
    new_width = min(area, max(1, int(math.sqrt(area * width / height))))
    new_height, whole = max(1, min(area // new_width, round(new_width * height / width))), picture.whole
    grey = np.asarray(cv2.cvtColor(whole, cv2.COLOR_RGB2GRAY), np.uint8)[..., None] if whole.shape[2] == 3 else whole
    return pictures.shrunk(picture._replace(whole=grey), new_width, new_height)[..., 0]


def keys(sketches: NDArray[np.void] | np.void) -> NDArray[np.uint32]:
    """Returns the descriptors in the form that an image and its mirror image share."""
    return sketches["descriptors"] & ~_MIRRORED


def _blurred(values: Values, sigma: float) -> Values:
    return np.asarray(cv2.GaussianBlur(values, (2 * int(2.5 * sigma) + 1,) * 2, sigma))


def _keypoints(smooth: Values) -> Values:
    """Returns x and y of the strongest peaks in the Hessian's determinant, to a fraction of a pixel."""
    xx, yy, xy = (cv2.Sobel(smooth, -1, *orders) for orders in ((2, 0), (0, 2), (1, 1)))
    strength = np.asarray(cv2.absdiff(xx * yy, xy * xy))
    is_peak = strength == cv2.dilate(strength, _NEIGHBOURS)
    is_peak[:_MARGIN] = is_peak[-_MARGIN:] = is_peak[:, :_MARGIN] = is_peak[:, -_MARGIN:] = False
    width, values = strength.shape[1], strength.ravel()
    peaks = np.flatnonzero(is_peak & (strength > 0.01))
    peaks = peaks[np.argsort(-values[peaks], kind="stable")[:KEYPOINTS], None]
    before, after = values[peaks - (1, width)], values[peaks + (1, width)]
    offsets = (before - after) / (2 * (before + after - 2 * values[peaks]) - 1e-6)
    return np.asarray(np.hstack([peaks % width, peaks // width]) + offsets, np.float32)


def _descriptors(smooth: Values, points: Values) -> NDArray[np.uint32]:
    """Turns each patch toward its bright side, and returns the signs of its cosine transform."""
    by_point = np.zeros((len(points), len(_RADII), 4), np.float32)
    by_point[..., :2], by_point[..., 2] = points[:, None], _RADII
    frames = by_point.reshape(-1, 4)
    direction = _patches(smooth, frames) @ _TOWARD_BRIGHT
    frames[:, 2:] = direction * (frames[:, 2] / (np.hypot(*direction.T) + 1e-6))[:, None]
    signs = _patches(smooth, frames) @ _BASIS > 0
    bits = np.packbits(signs, bitorder="little").view("<u4").reshape(len(points), -1)
    return bits ^ (bits & _MIRRORED) * _CHANGED_BY_MIRRORING


def _patches(smooth: Values, frames: Values) -> Values:
    """Takes x and y of each patch's centre and of its axis, whose length is the radius. Returns their pixels."""
    places = (frames @ _PLACES).reshape(len(frames), -1, 2)
    return np.asarray(cv2.remap(smooth, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))


def edges(grey: Values) -> Values:
    """Returns the image without its noise and without its shading."""
    return _blurred(grey, 0.8) - _blurred(grey, 2.3)


def _packed_edges(grey: Values) -> NDArray[np.uint8]:
    halves = cv2.convertScaleAbs(np.maximum(edges(grey), -64), alpha=2, beta=128)
    levels = np.zeros(AREA, np.uint8)
    levels[: grey.size] = cv2.LUT(halves, _nearest_levels()).ravel()
    return np.asarray(levels[::2] << 4 | levels[1::2], np.uint8)


@functools.cache
def _nearest_levels() -> NDArray[np.uint8]:
    return np.abs(np.arange(-128, 128)[:, None] / 2 - _EDGE_LEVELS).argmin(axis=1).astype(np.uint8)


def _unpacked_edges(one: np.void) -> Values:
    height, width = one["shape"].tolist()
    levels = np.stack([one["edges"] >> 4, one["edges"] & 15], axis=1).ravel()
    return _EDGE_LEVELS[levels[: height * width]].reshape(height, width)


def are_copies(one: np.void, other: np.void) -> bool:
    """Whether two sketches show one image, which may be cropped, tilted, shifted, mirrored or brightened."""
    if not (found := alignment(one, other)):
        return False
    correlation, share = agreement(_unpacked_edges(one), _unpacked_edges(other), found.transform)
    return any(found.inliers >= least[0] and correlation > least[1] and share > least[2] for least in _ENOUGH)


def alignment(one: np.void, other: np.void) -> Alignment | None:
    """Returns the transform from one image to the other that most of their matching keypoints follow, if any."""
    ours, theirs = one["descriptors"].ravel(), other["descriptors"].ravel()
    are_close = np.bitwise_count((ours >> 1)[:, None] ^ theirs >> 1) <= _MOST_BITS_APART
    first, second = np.divmod(np.flatnonzero(are_close), len(theirs))
    is_mirrored = (ours[first] ^ theirs[second]) & _MIRRORED
    matches = first // len(_RADII) * KEYPOINTS + second // len(_RADII)
    found = []
    for mirrored in (0, 1):
        points, targets = np.divmod(np.unique(matches[(is_mirrored == mirrored) & (ours[first] > 0)]), KEYPOINTS)
        if len(points) >= _FEWEST_INLIERS and (fit := _fitted(one["keypoints"][points], other["keypoints"][targets])):
            found.append(fit)
    return max(found, key=lambda fit: fit.inliers, default=None)


def _fitted(points: NDArray[np.float16], targets: NDArray[np.float16]) -> Alignment | None:
    """Fits an affine transform by RANSAC. It must keep the image's size and shape roughly."""
    transform, inliers = cv2.estimateAffine2D(
        points.astype(np.float32), targets.astype(np.float32), ransacReprojThreshold=1.5, maxIters=40, refineIters=3
    )
    if transform is None or inliers.sum() < _FEWEST_INLIERS:
        return None
    most, least = cv2.SVDecomp(transform[:, :2])[0].ravel()
    is_plausible = 0.6 < least <= most < min(1.7, 1.5 * least)
    return Alignment(np.asarray(transform), int(inliers.sum())) if is_plausible else None


def agreement(first: Values, second: Values, transform: Values, faintest: float = 1) -> tuple[float, float]:
    """Takes two maps of edges. Returns their correlation where they overlap, and the share of places where it is high.

    Places where both vary by less than `faintest` grey levels do not count. A logo or a backdrop that different photos
    have in common fails in the other places.
    """
    moved, covered = (cv2.warpAffine(one, transform, second.shape[::-1]) for one in (first, np.ones_like(first)))
    inside = cv2.erode(covered, np.ones((5, 5), np.uint8), borderValue=0) > 0.99
    moved, second = moved * inside, second * inside
    both, ours, theirs = (cv2.blur(one, _WINDOW)[inside] for one in (moved * second, moved * moved, second * second))
    has_edges = np.maximum(ours, theirs) > faintest**2
    if inside.mean() < _LEAST_OVERLAP or not (has_edges.any() and ours.any() and theirs.any()):
        return 0, 0
    is_high = both > _HIGH_CORRELATION * np.sqrt(np.abs(ours * theirs))
    return float(both.sum() / np.sqrt(ours.sum() * theirs.sum())), float(is_high[has_edges].mean())
