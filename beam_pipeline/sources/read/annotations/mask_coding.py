"""Which pixels of a mask are which class. The recipe says that for all the masks, since one mask may not show it."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from beam_pipeline.sources import base
from beam_pipeline.sources.read.annotations import mask_pixels
from beam_pipeline.sources.read.class_files import Classes
from beam_pipeline.sources.recipe.parts import Part
from shardmill.errors import Rejected, ShardmillError, UsageError
from shardmill.targets.annotated import Repair
from shardmill.targets.decoding import IGNORE
from shardmill.targets.mask import Ids, MaskAnnotation
from shardmill.text import abbreviate

_MASKS_SAMPLED, _MASKS_OPENED = 12, 200
NO_COLOURS = (
    "no colour table says which class each colour is. Put a class_dict.csv beside their folder, with the columns "
    "name, r, g and b, or give the recipe the key colours"
)
LEAST_STEP = 16  # Values that are all this far apart are grey levels for display, and not class ids.
MOST_LEVELS = 8  # More grey levels than this come from soft edges, and not from classes.
_MOST_UNKNOWN = 0.1  # Of the pixels. More colours that are not in the table mean that it is another's.


class SampledMask(NamedTuple):
    """What `mask_pixels.read` gives, and whether the file has a palette."""

    pixels: Ids
    is_lossy: bool
    has_palette: bool


@dataclasses.dataclass(frozen=True)
class MaskCoding:
    """`kind` is a value of `mask_values`, or `values` for a list of them."""

    kind: str = "ids"
    names: Sequence[str] = ()  # By id.
    colours: dict[int, int] = dataclasses.field(default_factory=dict)  # The id of each 0xRRGGBB.
    values: Sequence[int] = ()  # The pixel value of each id.
    class_list: Sequence[str] = ()  # The order in which a first build numbers the classes.
    assumption: str = dataclasses.field(default="", repr=False)

    def parse(self, files: Sequence[tuple[str, bytes]]) -> MaskAnnotation:
        """Takes the files of one image, each with any class that its path gives. Returns its mask. Raises Rejected."""
        if self.kind == "nonzero" or files[1:]:
            return self._of_objects(files)
        pixels, is_lossy = mask_pixels.read(files[0][1], self.colours)
        if self.kind == "binary" and pixels.ndim == 2:
            if not is_lossy and (1 < pixels.max() < 128 or _has_a_third_class(pixels)):
                raise Rejected("its mask has class ids, and the recipe's mask_values are binary")
            return MaskAnnotation((pixels > (127 if is_lossy or pixels.max() > 1 else 0)).astype(np.uint8), self.names)
        if is_lossy:
            raise Rejected("its mask is a JPEG, which blurs class ids; save it as PNG from its original")
        if self.colours:
            return self._by_colour(pixels)
        if pixels.ndim == 3:
            raise Rejected(f"its mask is in colour, and {NO_COLOURS}")
        if not self.values:
            return MaskAnnotation(pixels, self.names)
        ids = np.full(256, IGNORE, np.uint8)
        ids[list(self.values)] = range(len(self.values))
        return MaskAnnotation(ids[pixels], self.names)

    def _of_objects(self, files: Sequence[tuple[str, bytes]]) -> MaskAnnotation:
        """Where two files overlap, the smaller area covers the larger one."""
        if self.kind not in ("nonzero", "binary"):
            raise Rejected(f"it has {len(files)} masks, which can be joined only under mask_values: nonzero")
        areas = sorted(((mask_pixels.nonzero(data), name) for name, data in files), key=lambda one: -one[0].sum())
        ids = np.zeros(areas[0][0].shape, np.uint8)
        for area, name in areas:
            if area.shape != ids.shape:
                raise Rejected("its masks have different sizes")
            if name and name not in self.names:
                raise Rejected(f"its mask has the class {name}, which is not among the recipe's classes")
            ids[area] = self.names.index(name) if name else 1
        return MaskAnnotation(ids, self.names)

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
    is_grey = (pixels > 0) & (pixels < pixels.max().astype(int) - LEAST_STEP)
    if not is_grey.any() or len(np.unique(pixels[is_grey])) > MOST_LEVELS:
        return False
    return bool((mask_pixels.are_flat(pixels) & is_grey[1:, 1:]).any())


def sampled(items: Sequence[base.T], read: Callable[[base.T], bytes]) -> list[SampledMask]:
    """Returns a few masks that are not all black, from an even sample of some items and then from the first of them.

    Most of a medical set's masks may be black.
    """
    found = []
    for data in map(read, [*base.sample_evenly(items, _MASKS_SAMPLED), *items[:_MASKS_OPENED]]):
        with contextlib.suppress(Rejected):
            mask = SampledMask(*mask_pixels.read(data), has_palette=data[25:26] == b"\3")  # A PNG's colour type.
            found += [mask] if mask.pixels.any() else []
        if len(found) == _MASKS_SAMPLED:
            break
    return found


def histogram(masks: list[SampledMask]) -> np.ndarray:
    return sum((np.bincount(mask.pixels.ravel(), minlength=256) for mask in masks), np.zeros(256, np.int64))


def of_part(part: Part, classes: Classes, masks: list[SampledMask], path_classes: list[str]) -> MaskCoding:
    """Returns the coding that a part states. The sampled `masks` show how many classes have no name."""
    kind, declared, counts = part.mask_values or "ids", classes.by_position, histogram(masks)
    has_one_name = kind in ("binary", "nonzero") and isinstance(part.classes, list) and len(declared) == 1
    if has_one_name or (declared and declared[0] in path_classes):  # Black is class 0, and has not been named.
        declared = ("background", *declared)
    check_count(sum(number != IGNORE for number in classes.names), max(classes.names, default=0))
    by_id = [name or str(number) for number, name in itertools.zip_longest(range(256), declared)]
    if path_classes:
        listed = list(dict.fromkeys([*(declared or ["background"]), *path_classes]))
        return MaskCoding("nonzero", listed, class_list=listed, assumption="Each file of masks shows one class.")
    if kind in ("binary", "nonzero"):
        listed, other = by_id[: max(2, len(declared))][:IGNORE], "white" if kind == "binary" else "all else"
        return MaskCoding(kind, listed, class_list=listed, assumption=f"Black is class 0 and {other} is class 1.")
    if kind == "colours":
        if not classes.colours:
            raise UsageError(f"The recipe's mask_values are colours, and {NO_COLOURS}.")
        listed, said = (
            by_id[: len(declared)][:IGNORE],
            "Each colour of the colour table is a class, and any other is ignored.",
        )
        return MaskCoding(kind, listed, classes.colours, class_list=listed, assumption=said)
    if kind not in ("ids", "levels"):
        values = list(map(int, kind.split(",")))
        # Names go by the pixel values, unless there is simply one for each listed value.
        is_by_place = len(declared) == len(values) and isinstance(part.classes, list)
        listed = list(declared) if is_by_place else [by_id[value] for value in values]
        return MaskCoding("values", listed, values=values, class_list=listed, assumption=_said(values, counts))
    values = [value for value in np.flatnonzero(counts).tolist() if value != IGNORE]
    listed = by_id[: max(max(values, default=0) + 1, len(declared))][:IGNORE]
    class_list = [by_id[value] for value in values] if kind == "levels" else listed
    return MaskCoding(kind, declared and listed, class_list=class_list, assumption=_said(values, counts))


def check_count(classes: int, highest_id: int = 0) -> None:
    """Raises if a mask cannot hold so many classes."""
    if classes > IGNORE or highest_id > IGNORE:
        raise ShardmillError(
            f"The input has {classes:,} classes of masks, with ids up to {max(highest_id, classes - 1):,}. A mask "
            "has one byte for each pixel, and so holds at most 255 classes, from 0 to 254. Merge or renumber them."
        )


def _said(classes: list[int], counts: np.ndarray) -> str:
    ignored = [value for value in np.flatnonzero(counts).tolist() if value not in classes]
    share = counts[ignored].sum() / max(1, counts.sum())
    found = f"{abbreviate(list(map(str, ignored)))} ({share:.1%} of the pixels)" if ignored else "none"
    return (
        f"In a sample of the masks, the values {abbreviate(list(map(str, classes)), 20)} are classes. Ignored: {found}."
    )
