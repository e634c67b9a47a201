"""Semantic segmentation: a class id for each pixel."""

import functools
import io
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from shardmill.images import pictures
from shardmill.images.decoding import Pixels
from shardmill.images.geometry import Geometry, Size, turn_upright
from shardmill.targets.annotated import AnnotatedTarget, Fitted, Repair, colour, stored_size
from shardmill.targets.base import Counts, Features

IGNORE = 255
_FEATURE = "image/segmentation/class/encoded"

Ids = NDArray[np.uint8]  # height x width


class MaskAnnotation(NamedTuple):
    """The mask of one image, as its input gives it."""

    ids: Ids
    repairs: int = 0


class Mask(AnnotatedTarget):
    """A value is a PNG file of ids. `declared` has the name of each id, and a gap is named by its number."""

    name = key = "mask"
    unit = "pixels"
    features = {_FEATURE: "bytes"}

    @functools.cached_property
    def _input_names(self) -> list[str]:
        return [name or str(number) for number, name in enumerate([*self.declared, *[""] * IGNORE][:IGNORE])]

    @functools.cached_property
    def _corrected(self) -> tuple[Ids, list[str]]:
        """The id that each id becomes, and the name of each. A class that takes another's name takes its id too."""
        before = self._input_names
        after = [self.renamed.get(name, name) for name in before]
        owners = {name: number for number, name in reversed(list(enumerate(after)))}
        owners |= {name: number for number, name in enumerate(after) if name == before[number]} | {"": IGNORE}
        names = [name if owners[name] == number else before[number] for number, name in enumerate(after)]
        return np.array([*map(owners.__getitem__, after), IGNORE], np.uint8), names

    def class_names(self, found: Iterable[str], previous: list[str]) -> list[str]:
        names, found = self._corrected[1], set(found)
        used = (number + 1 for number, name in enumerate(names) if name in found)
        return names[: max(len(previous), len(self.declared), *used)]

    def joined(self, other: Self) -> Self | None:
        shorter, longer = sorted((self, other), key=lambda target: len(target.declared))
        return longer if longer.declared[: len(shorter.declared)] == shorter.declared else None

    def fit(self, annotation: MaskAnnotation, geometry: Geometry) -> Fitted:
        ids, repairs = annotation
        if geometry.needs_turning((ids.shape[1], ids.shape[0])):
            ids, repairs = turn_upright(ids, geometry.orientation), repairs | Repair.turned_annotation
        ids, (new_ids, names) = _placed(ids, geometry), self._corrected
        pixels = {number: count for number, count in enumerate(Image.fromarray(ids).histogram()[:IGNORE]) if count}
        counts = Counts()
        for number in (number for number in pixels if new_ids[number] != IGNORE):
            counts[self.unit, names[new_ids[number]]] += pixels[number]
        value = pictures.encode((new_ids[ids] if self.renamed else ids)[..., None], "png")
        return Fitted(value, self.label([self._input_names[number] for number in pixels]), counts, int(repairs))

    def encode(self, records: pa.Table, annotations: list[bytes], class_names: list[str]) -> dict[str, pa.Array]:
        return {_FEATURE: pa.array(annotations, pa.large_binary())}

    def stored_value(self, features: Features) -> bytes:
        return features[_FEATURE][0]

    def decode(self, features: Features, class_names: list[str]) -> str:
        found = np.unique(_ids(self.stored_value(features)))
        return self.label([class_names[number] for number in found if number != IGNORE])

    def batch(self, records: list[Features], class_names: list[str], size: Size, fit: str) -> Any:
        masks = [_placed(_ids(self.stored_value(one)), Geometry(1, stored_size(one), size, fit)) for one in records]
        return np.array(masks, np.uint8).reshape(-1, size[1], size[0])

    def draw(self, pixels: Pixels, value: bytes) -> Pixels:
        """Tints each class but the first, which is usually the background."""
        ids = _ids(value)
        ids = _placed(ids, Geometry(1, (ids.shape[1], ids.shape[0]), (pixels.shape[1], pixels.shape[0]), "stretch"))
        tints = np.array([*map(colour, self._corrected[1]), (0, 0, 0)], np.uint8)[ids]
        return np.where(np.isin(ids, (0, IGNORE))[..., None], pixels, pixels // 2 + tints // 2).astype(np.uint8)

    def sidecar(self, features: Features) -> tuple[str, bytes]:
        return "_mask.png", self.stored_value(features)


def _ids(png: bytes) -> Ids:
    return np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]))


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
