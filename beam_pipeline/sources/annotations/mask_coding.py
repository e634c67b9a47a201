"""Which pixels of a mask are which class. It is decided once for all the masks, since one mask may not show it."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from beam_pipeline.sources.advice import AmbiguousInput, Choice
from beam_pipeline.sources.annotations import colour_tables, mask_pixels, settings
from beam_pipeline.sources.input_sample import InputSample
from shardmill.errors import Rejected, ShardmillError, UsageError
from shardmill.targets.annotated import Repair
from shardmill.targets.decoding import IGNORE
from shardmill.targets.mask import Ids, MaskAnnotation
from shardmill.text import abbreviate

MASKS_SAMPLED = 12
NO_CLASS = re.compile(r"_*(background|bg|unlabell?ed|void|none|ignored?)_*", re.IGNORECASE)
_MOST_UNKNOWN = 0.1  # Of the pixels. More colours that are not in the table mean that it is another's.
_MOST_IGNORED = 0.5  # A value that covers more of the pixels is more likely a class than a mark to ignore them.
_LEAST_STEP = 16  # Values that are all this far apart are grey levels for display, and not class ids.
_MOST_LEVELS = 8  # More grey levels than this come from soft edges, and not from classes.


class SampledMask(NamedTuple):
    """What `mask_pixels.read` gives, and whether the file has a palette."""

    pixels: Ids
    is_lossy: bool
    has_palette: bool


@dataclasses.dataclass(frozen=True)
class MaskCoding:
    """The pixels are black and white, or colours of a table, or the `values` that a flag lists, or else ids."""

    names: Sequence[str] = ()  # By id.
    is_black_and_white: bool = False
    colours: dict[int, int] = dataclasses.field(default_factory=dict)  # The id of each 0xRRGGBB.
    values: Sequence[int] = ()  # The pixel value of each id.
    class_list: Sequence[str] = ()  # The order in which a first build numbers the classes.
    assumption: str = ""

    def settings(self) -> object:
        """Returns all that `parse` rests on."""
        names = {number: name for number, name in enumerate(self.names) if name != str(number)}
        return names, self.is_black_and_white, self.colours, self.values

    def parse(self, data: bytes) -> MaskAnnotation:
        """Returns the mask in a file. Raises Rejected."""
        pixels, is_lossy = mask_pixels.read(data, self.colours)
        if self.is_black_and_white and pixels.ndim == 2:
            if not is_lossy and (1 < pixels.max() < 128 or _has_a_third_class(pixels)):
                raise Rejected("its mask has class ids, and the others are black and white (see --target=auto)")
            return MaskAnnotation((pixels > (127 if is_lossy or pixels.max() > 1 else 0)).astype(np.uint8), self.names)
        if is_lossy:
            raise Rejected("its mask is a JPEG, which blurs class ids; save it as PNG from its original")
        if self.colours:
            return self._by_colour(pixels)
        if pixels.ndim == 3:
            raise Rejected(f"its mask is in colour, and {colour_tables.MISSING}")
        if not self.values:
            return MaskAnnotation(pixels, self.names)
        ids = np.full(256, IGNORE, np.uint8)
        ids[list(self.values)] = range(len(self.values))
        return MaskAnnotation(ids[pixels], self.names)

    def _by_colour(self, pixels: Ids) -> MaskAnnotation:
        colours = {mask_pixels.VOID: IGNORE} | self.colours
        packed, known = pixels.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32), np.array(sorted(colours))
        places = np.searchsorted(known, packed).clip(max=len(known) - 1)
        is_known = known[places] == packed
        if is_known.mean() < 1 - _MOST_UNKNOWN:
            raise Rejected(f"its mask has colours that are not in the table, such as #{packed[~is_known][0]:06x}")
        ids = np.where(is_known, np.array([colours[colour] for colour in known.tolist()], np.uint8)[places], IGNORE)
        return MaskAnnotation(ids.astype(np.uint8), self.names, 0 if is_known.all() else Repair.unknown_colours)


def _has_a_third_class(pixels: Ids) -> bool:
    """Whether a mask with white has an area of grey. A soft edge is only one pixel wide, or has many levels."""
    is_grey = (pixels > 0) & (pixels < pixels.max().astype(int) - _LEAST_STEP)
    if not is_grey.any() or len(np.unique(pixels[is_grey])) > _MOST_LEVELS:
        return False
    return bool((mask_pixels.are_flat(pixels) & is_grey[1:, 1:]).any())


def sampled(files: Iterable[bytes]) -> list[SampledMask]:
    """Returns the first few masks that are not all black. Most of a medical set's may be."""
    found = []
    for data in files:
        with contextlib.suppress(Rejected):
            mask = SampledMask(*mask_pixels.read(data), has_palette=data[25:26] == b"\3")  # A PNG's colour type.
            found += [mask] if mask.pixels.any() else []
        if len(found) == MASKS_SAMPLED:
            break
    return found


def are_photos(masks: list[SampledMask]) -> bool:
    """Whether the files are lossy, and have more than black and white."""
    return any(mask.is_lossy for mask in masks) and not _look_black_and_white(masks)


def _histogram(masks: list[SampledMask]) -> np.ndarray:
    return sum((np.bincount(mask.pixels.ravel(), minlength=256) for mask in masks), np.zeros(256, np.int64))


def _look_black_and_white(masks: list[SampledMask]) -> bool:
    """Soft edges and JPEG's noise have many levels and few pixels. Class ids have few levels, or low ones."""
    counts = _histogram(masks)
    if any(mask.is_lossy for mask in masks):
        return bool(counts[64:192].sum() <= counts[192:].sum())
    grey = counts[1:255].sum()
    if np.count_nonzero(counts[128:255]) <= _MOST_LEVELS:
        return not grey
    # A thin object, such as a crack, is mostly edge. The pixels of a class lie in flat areas.
    flat = (mask.pixels[1:, 1:][mask_pixels.are_flat(mask.pixels)] for mask in masks)
    return bool(grey < counts[255] or 2 * sum(np.count_nonzero(one % 255) for one in flat) < grey < counts[0])


def infer_coding(
    sample: InputSample, masks: list[SampledMask], names: dict[int, str], colours: dict[int, int]
) -> tuple[MaskCoding, list[str]]:
    """Returns the coding of some masks, and warnings. A table may give the `names` of ids and the ids of `colours`.

    Raises if it is in doubt which pixels are classes.
    """
    check_count(sample, sum(number != IGNORE for number in names), max(names, default=0))
    is_coloured = sum(mask.pixels.ndim == 3 for mask in masks) * 2 > len(masks)
    if is_coloured and not colours:
        raise ShardmillError(f"The masks of {sample.path} are in colour, and {colour_tables.MISSING}.")
    declared, warnings = settings.by_position(names)
    by_id = [name or str(number) for number, name in itertools.zip_longest(range(256), declared)]
    counts, kept = _histogram(masks), sample.spec.is_black_and_white
    present = np.flatnonzero(counts).tolist()

    if sample.options.mask_values:
        if is_coloured:
            raise UsageError(f"--mask_values is for grey masks, and those of {sample.path} are in colour.")
        return _of_values(list(map(int, sample.options.mask_values.split(","))), by_id, counts), warnings
    if not is_coloured and _look_black_and_white(masks) if kept is None else kept:
        listed = by_id[: max(2, len(declared))][:IGNORE]
        return MaskCoding(
            listed, True, class_list=listed, assumption="Black is class 0 and white is class 1."
        ), warnings
    # The indices of a palette need not be in the table's order.
    are_greys = max(present, default=0) >= len(names) and all(value * 0x010101 in colours for value in present)
    if colours and (is_coloured or are_greys or any(mask.has_palette for mask in masks)):
        listed = by_id[: len(declared)][:IGNORE]
        said = "Each colour of the colour table is a class, and any other is ignored."
        return MaskCoding(listed, colours=colours, class_list=listed, assumption=said), warnings
    if counts[IGNORE] and IGNORE in names and not NO_CLASS.fullmatch(names[IGNORE].strip()):
        return _of_values(sorted({*names, *present}), by_id, counts), warnings

    values = [value for value in present if value != IGNORE]
    are_levels = not names and min(np.diff(sorted({0, *present})), default=0) >= _LEAST_STEP
    is_wide = counts[IGNORE] > _MOST_IGNORED * counts.sum() and not names
    if counts[IGNORE] and (are_levels or is_wide) and kept is None:
        _ask_about_255(sample, values if are_levels else list(range(max(values, default=0) + 1)), counts)
    listed = by_id[: max(max(values, default=0) + 1, len(declared))][:IGNORE]
    class_list = list(map(str, values)) if are_levels else listed
    return MaskCoding(listed, class_list=class_list, assumption=_said(values, counts)), warnings


def check_count(sample: InputSample, classes: int, highest_id: int = 0) -> None:
    """Raises if a mask cannot hold so many classes."""
    if classes > IGNORE or highest_id > IGNORE:
        raise ShardmillError(
            f"{sample.path} has {classes:,} classes of masks, with ids up to {max(highest_id, classes - 1):,}. A mask "
            "has one byte for each pixel, and so holds at most 255 classes, from 0 to 254. Merge or renumber them."
        )


def _of_values(values: list[int], by_value: list[str], counts: np.ndarray) -> MaskCoding:
    names = [by_value[value] for value in values]
    return MaskCoding(names, values=values, class_list=names, assumption=_said(values, counts))


def _said(classes: list[int], counts: np.ndarray) -> str:
    ignored = [value for value in np.flatnonzero(counts).tolist() if value not in classes]
    share = counts[ignored].sum() / max(1, counts.sum())
    found = f"{abbreviate(list(map(str, ignored)))} ({share:.1%} of the pixels)" if ignored else "none"
    return (
        f"In a sample of the masks, the values {abbreviate(list(map(str, classes)), 20)} are classes. Ignored: {found}."
    )


def _ask_about_255(sample: InputSample, values: list[int], counts: np.ndarray) -> None:
    shares = [f"{value} ({counts[value] / counts.sum():.0%})" for value in np.flatnonzero(counts).tolist()]
    listed = ",".join(map(str, values))
    raise AmbiguousInput(
        f"The masks of {sample.path} have the values {abbreviate(shares, 12)}. 255 usually marks pixels that are to be "
        "ignored, but here it may be a class.",
        [Choice(f"--mask_values={listed},255", "makes it a class"), Choice(f"--mask_values={listed}", "ignores it")],
    )
