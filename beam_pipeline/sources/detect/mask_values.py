"""Works out from some masks what their pixels mean."""

from collections.abc import Sequence

import numpy as np

from beam_pipeline.sources.detect.class_names import NO_CLASS
from beam_pipeline.sources.detect.proposals import Doubt, offer
from beam_pipeline.sources.read.annotations import mask_coding, mask_pixels
from beam_pipeline.sources.read.annotations.mask_coding import LEAST_STEP, MOST_LEVELS, SampledMask
from beam_pipeline.sources.read.class_files import Classes
from shardmill.targets.decoding import IGNORE
from shardmill.text import abbreviate

_MOST_IGNORED = 0.5  # A value that covers more of the pixels is more likely a class than a mark to ignore them.
_FEWEST_COUNTS = 3  # Masks with so many different numbers of values may be counting their objects.


def are_photos(masks: list[SampledMask]) -> bool:
    """Whether the files are lossy, and have more than black and white."""
    return any(mask.is_lossy for mask in masks) and not _look_black_and_white(masks)


def are_coloured(masks: Sequence[SampledMask]) -> bool:
    """Whether most are."""
    return sum(mask.pixels.ndim == 3 for mask in masks) * 2 > len(masks)


def _look_black_and_white(masks: list[SampledMask]) -> bool:
    """Soft edges and JPEG's noise have many levels and few pixels. Class ids have few levels, or low ones."""
    counts = mask_coding.histogram(masks)
    if any(mask.is_lossy for mask in masks):
        return bool(counts[64:192].sum() <= counts[192:].sum())
    grey = counts[1:255].sum()
    if np.count_nonzero(counts[128:255]) <= MOST_LEVELS:
        return not grey
    # A thin object, such as a crack, is mostly edge. The pixels of a class lie in flat areas.
    flat = (mask.pixels[1:, 1:][mask_pixels.are_flat(mask.pixels)] for mask in masks)
    return bool(grey < counts[255] or 2 * sum(np.count_nonzero(one % 255) for one in flat) < grey < counts[0])


def _count_objects(masks: list[SampledMask]) -> bool:
    """Whether the values of each mask run from 1 without a gap, and end at many different numbers."""
    values = [np.setdiff1d(mask.pixels, [0, IGNORE]) for mask in masks]
    are_unbroken = all(len(found) == found.max(initial=0) for found in values)
    return are_unbroken and len(set(map(len, values)) - {0}) >= _FEWEST_COUNTS


def find(where: str, masks: list[SampledMask], classes: Classes) -> str:
    """Returns a value of `mask_values`. Raises if it is in doubt which pixels are classes."""
    names, colours = classes
    if (is_coloured := are_coloured(masks)) and not colours:
        raise Doubt(f"The masks of {where} are in colour, and {mask_coding.NO_COLOURS}.")
    counts = mask_coding.histogram(masks)
    present = np.flatnonzero(counts).tolist()
    if not is_coloured and _look_black_and_white(masks):
        return "binary"
    # The indices of a palette need not be in the table's order.
    are_greys = max(present, default=0) >= len(names) and all(value * 0x010101 in colours for value in present)
    if colours and (is_coloured or are_greys or any(mask.has_palette for mask in masks)):
        return "colours"
    if counts[IGNORE] and IGNORE in names and not NO_CLASS.fullmatch(names[IGNORE].strip()):
        return ",".join(map(str, sorted({*names, *present})))
    values = [value for value in present if value != IGNORE]
    if not names and _count_objects(masks):
        raise Doubt(
            f"The values of each mask of {where} run from 1 to some number, and so seem to count objects.",
            [
                offer("makes all the objects one class", mask_values="nonzero"),
                offer("takes them as classes", mask_values="ids"),
            ],
        )
    are_levels = not names and min(np.diff(sorted({0, *present})), default=0) >= LEAST_STEP
    if counts[IGNORE] and (are_levels or counts[IGNORE] > _MOST_IGNORED * counts.sum() and not names):
        shares = [f"{value} ({counts[value] / counts.sum():.0%})" for value in present]
        listed = ",".join(map(str, values if are_levels else range(max(values, default=0) + 1)))
        raise Doubt(
            f"The masks of {where} have the values {abbreviate(shares, 12)}. 255 usually marks pixels that are to be "
            "ignored, but here it may be a class.",
            [offer("makes it a class", mask_values=f"{listed},255"), offer("ignores it", mask_values=listed)],
        )
    return "levels" if are_levels else "ids"
