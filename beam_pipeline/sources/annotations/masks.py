"""Masks: an image for each image, whose pixels are class ids, black and white, or the colours of a table."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from beam_pipeline.sources import base, words
from beam_pipeline.sources.annotations import colour_tables, settings, sidecars
from beam_pipeline.sources.annotations.reader import AnnotationSet, Pair
from beam_pipeline.sources.annotations.scope import Scope
from shardmill.errors import Rejected, ShardmillError
from shardmill.images import decoding, image_names
from shardmill.targets import TARGETS
from shardmill.targets.annotated import Repair
from shardmill.targets.mask import IGNORE, Ids, Mask, MaskAnnotation

_OF_MASKS = words.MASKS | frozenset(
    "seg segs ann anno groundtruth target targets manual trimap labelids labeled".split()
)
_OF_OTHER_TASKS = frozenset("object objects instance instances panoptic depth".split())
_BACKGROUND = re.compile(r"_*(background|bg|unlabell?ed|void|none)_*", re.IGNORECASE)
_MASKS_SAMPLED, _MOST_SAMPLED = 12, 200
_MOST_UNKNOWN = 0.1  # Of the pixels. More colours that are not in the table mean that it is another's.


@dataclasses.dataclass
class Masks(sidecars.SidecarReader):
    """Whether 255 means "white" or "ignore" is decided once for all the masks, since one mask may not show it."""

    is_black_and_white: bool = False
    colours: dict[int, int] = dataclasses.field(default_factory=dict)  # The id of each 0xRRGGBB.

    target, title, extensions = TARGETS["mask"], "masks", image_names.IMAGE_EXTENSIONS

    def choices(self) -> dict[str, Any]:
        return super().choices() | {"is_black_and_white": self.is_black_and_white}

    def settings(self) -> object:
        names = {number: name for number, name in enumerate(self.class_list) if name != str(number)}
        return self.title, names, self.is_black_and_white, self.colours

    def parse(self, data: bytes) -> MaskAnnotation:
        pixels, is_lossy = _pixels(data, in_colour=bool(self.colours))
        if self.is_black_and_white and pixels.ndim == 2:
            if not is_lossy and 1 < pixels.max() < 128:
                raise Rejected("its mask has class ids, and the others are black and white (see --target=auto)")
            return MaskAnnotation(
                (pixels > (127 if is_lossy or pixels.max() > 1 else 0)).astype(np.uint8), self.class_list
            )
        if is_lossy:
            raise Rejected("its mask is a JPEG, which blurs class ids; save it as PNG from its original")
        if self.colours:
            return self._by_colour(pixels)
        if pixels.ndim == 3:
            raise Rejected(f"its mask is in colour, and {colour_tables.MISSING}")
        return MaskAnnotation(pixels, self.class_list)

    def _by_colour(self, pixels: Ids) -> MaskAnnotation:
        packed = pixels.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
        known = np.array(sorted(self.colours), np.int32)
        places = np.searchsorted(known, packed).clip(max=len(known) - 1)
        is_known = known[places] == packed
        if is_known.mean() < 1 - _MOST_UNKNOWN:
            raise Rejected(f"its mask has colours that are not in the table, such as #{packed[~is_known][0]:06x}")
        ids = np.where(
            is_known, np.array([self.colours[colour] for colour in known.tolist()], np.uint8)[places], IGNORE
        )
        return MaskAnnotation(ids.astype(np.uint8), self.class_list, 0 if is_known.all() else Repair.unknown_colours)


def _pixels(data: bytes, in_colour: bool = False) -> tuple[Ids, bool]:
    """Returns a mask's grey levels or palette indices, or else its RGB colours, and whether its file is lossy."""
    try:
        with decoding.opened(data) as file:
            decoding.check_size(*file.size)
            image = ImageOps.exif_transpose(file)
            if image.mode in ("I", "F") or image.mode.startswith("I;16"):
                return _from_deep(np.asarray(image)), False
            is_indexed = image.mode == "P" and not in_colour and not _is_black_and_white(image)
            pixels = np.asarray(image if is_indexed or image.mode == "L" and not in_colour else _opaque(image))
    except Rejected as reason:
        raise Rejected(f"its mask cannot be read: {reason}") from None
    is_lossy = data.startswith(decoding.JPEG_START)
    is_grey = pixels.ndim == 3 and not in_colour and np.ptp(pixels, axis=2).max() <= (32 if is_lossy else 0)
    return np.ascontiguousarray(pixels[..., 0]) if is_grey else pixels, is_lossy


def _from_deep(values: Any) -> Ids:
    ids = np.where(values == 65535, IGNORE, values)
    if not np.array_equal(ids, ids.astype(np.uint8)):
        raise Rejected(f"its values reach {values.max():g}, and class ids are whole numbers up to 254")
    return ids.astype(np.uint8)


def _is_black_and_white(image: Image.Image) -> bool:
    """Whether a palette holds nothing else. An optimiser may have put white first."""
    return set(map(tuple, np.reshape(image.getpalette() or [], (-1, 3)).tolist())) <= {(0, 0, 0), (255, 255, 255)}


def _opaque(image: Image.Image) -> Image.Image:
    """Returns RGB. What is transparent is black, and a shape that is drawn in the opacity alone is white."""
    if image.mode not in ("RGBA", "LA"):
        return image.convert("RGB")
    opacity, colour = image.getchannel("A"), image.convert("RGB")
    if opacity.getextrema()[0] != 255 and colour.getcolors(1):
        return opacity.convert("RGB")
    return Image.composite(colour, Image.new("RGB", image.size), opacity)


def _fits(match: sidecars.Match) -> bool:
    pattern = match.pattern
    own, others = (
        words.tokens(f"{pattern.annotations} {pattern.annotation_ending}"),
        words.tokens(f"{pattern.images} {pattern.image_ending}"),
    )
    is_whole_input = not pattern.annotations and pattern.images.startswith("../")
    is_named = own & _OF_MASKS - others or is_whole_input and not others & _OF_MASKS
    return (
        bool(is_named)
        and not own & _OF_OTHER_TASKS
        and not _OF_MASKS & words.tokens(match.pairs[0].image.rpartition("/")[2]) - own
    )


def _sampled(scope: Scope, sample: list[Pair]) -> Iterator[tuple[Ids, bool]]:
    """Yields masks that are not all black. Most of a medical set's may be."""
    for pair in [*base.sample_evenly(sample, _MASKS_SAMPLED), *sample[:_MOST_SAMPLED]]:
        try:
            with scope.sample.tree.open(pair.file) as file:
                pixels, is_lossy = _pixels(file.read())
        except (Rejected, ShardmillError):
            continue
        if pixels.any():
            yield pixels, is_lossy


def _look_black_and_white(masks: list[tuple[Ids, bool]]) -> bool:
    """Soft edges and JPEG's noise have many levels and few pixels. Class ids have few levels, or low ones."""
    counts = sum((np.bincount(pixels.ravel(), minlength=256) for pixels, _ in masks), np.zeros(256, np.int64))
    if any(is_lossy for _, is_lossy in masks):
        return bool(counts[64:192].sum() <= counts[192:].sum())
    is_soft = np.count_nonzero(counts[128:255]) > 8 and counts[1:255].sum() < counts[255]
    return bool(is_soft or not counts[1:255].any())


def _classes(scope: Scope, folder: str) -> tuple[dict[int, str], dict[int, int]]:
    """Returns the name of each id and the id of each colour, for a folder of masks. Either may be empty."""
    names, colours = colour_tables.find(scope, folder)
    listed = settings.listed_names(scope, folder)
    begins_at_zero = _BACKGROUND.fullmatch(listed.get(0, ""))  # Otherwise its first line may be id 1.
    configured = settings.configured_names(settings.configuration(scope, folder))
    return names or configured or (listed if begins_at_zero else {}), colours


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the images that are named as others are, in a folder of masks or with an ending such as `_mask`."""
    if not (pairing := sidecars.pair_folders(scope, Masks.extensions, _fits)):
        return None
    first, kept = pairing.sample[0].file, scope.sample.spec.is_black_and_white
    masks = list(itertools.islice(_sampled(scope, pairing.sample), _MASKS_SAMPLED))
    are_photos = any(is_lossy for _, is_lossy in masks) and not _look_black_and_white(masks)
    if (are_photos or not masks) and scope.sample.options.target != Mask.name:
        return None
    names, colours = settings.shared_classes(scope, pairing.sample, functools.partial(_classes, scope))
    is_coloured = sum(pixels.ndim == 3 for pixels, _ in masks) * 2 > len(masks)
    if is_coloured and not colours:
        raise ShardmillError(
            f"The masks of {scope.sample.path}, such as {first}, are in colour, and {colour_tables.MISSING}."
        )
    declared, warnings = settings.by_position({number: name for number, name in names.items() if number < IGNORE})
    is_two_tone = not is_coloured and _look_black_and_white(masks) if kept is None else kept
    # A PNG's colour type. The indices of its palette need not be in the table's order.
    has_palette = scope.read(first)[25:26] == b"\3"
    uses_colours = is_coloured or (has_palette and not is_two_tone)
    seen = (int(pixels[pixels != IGNORE].max(initial=0)) for pixels, _ in masks if not uses_colours)
    highest = 1 if is_two_tone else max(seen, default=0)
    class_list = [name or str(n) for n, name in itertools.zip_longest(range(max(highest + 1, len(declared))), declared)]
    reader = Masks(pairing.patterns, is_two_tone, colours if uses_colours else {}, class_list=class_list)
    return AnnotationSet(reader, *pairing[1:], warnings)
