"""Semantic segmentation: a class id for each pixel."""

import collections
import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from shardmill.errors import Rejected
from shardmill.images import pictures
from shardmill.images.geometry import Geometry, Size, turn_upright
from shardmill.targets.annotated import AnnotatedTarget, Fitted, Repair, stored_size
from shardmill.targets.base import Counts, Decoding, Features
from shardmill.targets.decoding import IGNORE, MASK_STEPS, cells_on_picture, mask
from shardmill.targets.vocabulary import Vocabulary

_MOST_ROUNDED = 0.02  # The share of its pixels that resizing a mask twice may change.
FEATURE = "image/segmentation/class/encoded"

Ids = NDArray[np.uint8]  # height x width


class Drawing(NamedTuple):
    """A mask that is yet to be drawn, since its size may be known only from its image."""

    draw: Callable[[Size], Ids]  # Raises Rejected.
    stated_size: Size = (0, 0)


class MaskAnnotation(NamedTuple):
    """The mask of one image, as its input gives it."""

    ids: Ids | Drawing
    class_list: Sequence[str] = ()  # The name of each of its ids. One beyond the list is named by its number.
    repairs: int = 0


class Mask(AnnotatedTarget):
    """A value is a PNG file of the dataset's ids, which need not be the input's."""

    name = key = "mask"
    unit = "pixels"
    predicted_columns = {"mask": pa.binary()}
    decoding_steps = MASK_STEPS
    features = {FEATURE: "bytes"}

    def class_names(self, vocabulary: Vocabulary, found: Iterable[str]) -> list[str]:
        named = (name for name in map(vocabulary.corrected, vocabulary.listed) if not name.isdigit())
        needed, names = {*found, *named}, vocabulary.numbered[:IGNORE]
        used = (number + 1 for number, name in enumerate(names) if name in needed)
        return names[: max(len(vocabulary.published), *used, 0)]

    def fit(self, annotation: MaskAnnotation, geometry: Geometry, vocabulary: Vocabulary) -> Fitted:
        ids, class_list, repairs = annotation
        if isinstance(ids, Drawing):
            is_turned = all(ids.stated_size) and geometry.needs_turning(ids.stated_size)
            ids = ids.draw(ids.stated_size if is_turned else geometry.original_size)
        ids = _at_full_scale(ids, geometry)
        if geometry.needs_turning((ids.shape[1], ids.shape[0])):
            ids, repairs = turn_upright(ids, geometry.orientation), repairs | Repair.turned_annotation
        ids = _placed(ids, geometry)
        pixels = {number: count for number, count in enumerate(Image.fromarray(ids).histogram()[:IGNORE]) if count}
        names = {number: class_list[number] if number < len(class_list) else str(number) for number in pixels}
        counts, stored_ids = Counts(), np.full(IGNORE + 1, IGNORE, np.uint8)
        for number, input_name in names.items():
            if name := vocabulary.corrected(input_name):
                if name not in vocabulary.numbered[:IGNORE]:
                    raise Rejected(f"its class {name} would get an id over {IGNORE - 1}, which no mask can hold")
                stored_ids[number] = vocabulary.numbered.index(name)
                counts[self.unit, name] += pixels[number]
        is_renumbered = any(stored_ids[number] != number for number in names)
        value = pictures.encode((stored_ids[ids] if is_renumbered else ids)[..., None], "png")
        return Fitted(value, self.label(list(names.values())), counts, int(repairs))

    def agree(self, first: bytes, second: bytes, size: Size, is_resized: bool) -> bool:
        one, other = _ids(first), _ids(second)
        has_same_classes = np.array_equal(np.unique(one), np.unique(other))
        return has_same_classes and bool(np.mean(one != other) <= (_MOST_ROUNDED if is_resized else 0))

    def encode(self, records: pa.Table, annotations: list[bytes], class_names: list[str]) -> dict[str, pa.Array]:
        return {FEATURE: pa.array(annotations, pa.large_binary())}

    def stored_annotation(self, features: Features) -> bytes:
        return features[FEATURE][0]

    def decode(self, features: Features, class_names: list[str]) -> str:
        found = np.unique(_ids(self.stored_annotation(features)))
        return self.label([class_names[number] for number in found if number != IGNORE])

    def batch(self, records: list[Features], class_names: list[str], size: Size, fit: str) -> Any:
        masks = [
            _placed(_ids(self.stored_annotation(one)), Geometry(1, stored_size(one), size, fit)) for one in records
        ]
        return np.array(masks, np.uint8).reshape(-1, size[1], size[0])

    def unpacked(self, value: bytes) -> Ids:
        return _ids(value)

    def prediction(self, outputs: Any, decoding: Decoding) -> dict[str, Any]:
        """Its `probability` is the mean over the image of that of the likeliest class."""
        ids, names = mask(outputs, decoding.region), decoding.class_names
        pixels = collections.Counter(dict(zip(names, Image.fromarray(ids).histogram(), strict=False)))
        label = ", ".join(f"{name} {count / ids.size:.0%}" for name, count in (+pixels).most_common())
        probability = float(outputs[cells_on_picture(outputs, decoding.region)].max(2).mean())
        return {"label": label, "mask": ids, "classes": sorted(+pixels), "probability": probability}

    def predicted_cells(self, prediction: dict[str, Any]) -> dict[str, Any]:
        return {"mask": pictures.encode(prediction["mask"][..., None], "png")}

    def from_cells(self, cells: dict[str, Any], geometry: Geometry) -> Ids:
        return _placed(_ids(cells["mask"]), geometry)

    def sidecars(self, features: Features) -> dict[str, bytes]:
        return {"_mask.png": self.stored_annotation(features)}


def _ids(png: bytes) -> Ids:
    return np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]))


def _at_full_scale(ids: Ids, geometry: Geometry) -> Ids:
    """Gives a mask the size of its image, if it is that shape at another scale, to within a pixel of the smaller."""
    own, (width, height) = ids.shape[::-1], geometry.original_size
    sizes = [(width, height), *([(height, width)] if geometry.orientation > 4 else [])]
    fitting = (size for size in sizes if abs(own[0] * size[1] - own[1] * size[0]) < max(*own, *size))
    if own in sizes or not (size := next(fitting, None)) or min(abs(own[0] - size[0]), abs(own[1] - size[1])) <= 1:
        return ids
    return np.asarray(Image.fromarray(ids).resize(size, Image.Resampling.NEAREST))


def _placed(ids: Ids, geometry: Geometry) -> Ids:
    """Gives each stored pixel the id under its centre. Padding is IGNORE."""
    if geometry.size == geometry.original_size:
        return ids
    left, top, width, height = geometry.placement
    rows, columns = (
        np.floor((np.arange(stored) + 0.5 - start) * own / length).astype(np.int64).clip(-1, own)
        for stored, start, length, own in zip(geometry.size[::-1], (top, left), (height, width), ids.shape, strict=True)
    )
    return np.pad(ids, (0, 1), constant_values=IGNORE)[rows][:, columns]  # Both -1 and `own` are the added edge.
