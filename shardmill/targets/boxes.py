"""Object detection: any number of boxes, each with a class."""

import array
import bisect
import collections
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from shardmill.errors import Rejected
from shardmill.images.geometry import Geometry, Size
from shardmill.targets.annotated import AnnotatedTarget, Fitted, Repair, stored_size
from shardmill.targets.base import Counts, Decoding, Features, lists
from shardmill.targets.decoding import BOX_STEPS, detections
from shardmill.targets.vocabulary import Vocabulary

SIDES = ("xmin", "ymin", "xmax", "ymax")
_ID, _NAME = "image/object/class/label", "image/object/class/text"
_CORNERS = [f"image/object/bbox/{side}" for side in SIDES]
_FLAGS = ["image/object/is_crowd", "image/object/difficult"]
_BY_SIZE, _SIZE_EDGES = "Boxes by their side, in stored pixels", (8, 16, 32, 96)
_SIZES = ("under 8", "8 to 16", "16 to 32", "32 to 96", "over 96")


class Box(NamedTuple):
    """One object."""

    name: str
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    is_crowd: bool = False
    is_difficult: bool = False


class BoxAnnotation(msgspec.Struct, array_like=True, gc=False):
    """The boxes of one image, as its input gives them."""

    boxes: list[Box] = []
    stated_size: Size = (0, 0)  # Of the image that they were drawn on, if the input says.
    is_relative: bool = False  # Whether the corners are shares of the image, rather than pixels.
    problem: str = ""  # Why it cannot be used.
    repairs: int = 0
    # If a mask is to be drawn: for each box, its polygons as lists of x and y, or COCO's run lengths, or None.
    outlines: list[Any] = []

    def check(self) -> None:
        """Raises Rejected if it cannot be used, whichever format it came from."""
        if self.problem:
            raise Rejected(self.problem)
        if not all(box.name for box in self.boxes):
            raise Rejected("one of its objects has no class")


_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_DECODER = msgspec.msgpack.Decoder(list[Box])


class Boxes(AnnotatedTarget):
    """A value is a list of Box, whose corners are shares of the stored image."""

    name = key = "boxes"
    unit = "objects"
    predicted_columns = {
        "boxes": pa.list_(pa.struct({"label": pa.string(), "score": pa.float32(), "box": pa.list_(pa.float32())}))
    }
    decoding_steps = BOX_STEPS
    list_features = frozenset([*_CORNERS, _ID, _NAME, *_FLAGS])
    features = {
        "image/filename": "bytes",
        "image/source_id": "bytes",
        **dict.fromkeys(_CORNERS, "float"),
        _ID: "int64",
        _NAME: "bytes",
        **dict.fromkeys(_FLAGS, "int64"),
    }

    def fit(self, annotation: BoxAnnotation, geometry: Geometry, vocabulary: Vocabulary) -> Fitted:
        annotation.check()
        if not all(math.isfinite(sum(box[1:5])) for box in annotation.boxes):
            raise Rejected("one of its boxes has a corner that is not a number")
        is_turned = all(annotation.stated_size) and geometry.needs_turning(annotation.stated_size)
        repairs = annotation.repairs | (Repair.turned_annotation if is_turned else 0)
        repairs |= Repair.doubled_boxes if len(set(annotation.boxes)) < len(annotation.boxes) else 0
        placed = []
        for upright, repair in _within_original(annotation, geometry, is_turned):
            box = upright and _placed(upright, geometry)
            placed += [box] if box else []
            repairs |= repair | (Repair.cropped_boxes if upright and not box else 0)
        if vocabulary.renamed:
            kept = [box._replace(name=name) for box in placed if (name := vocabulary.corrected(box.name))]
        else:
            kept = placed
        counts, area = collections.Counter((self.unit, box.name) for box in kept), math.prod(geometry.size)
        for box in kept:
            side = math.sqrt((box.xmax - box.xmin) * (box.ymax - box.ymin) * area)
            counts[_BY_SIZE, _SIZES[bisect.bisect(_SIZE_EDGES, side)]] += 1
        return Fitted(msgspec.msgpack.encode(kept), self.label([box.name for box in placed]), counts, int(repairs))

    def agree(self, first: bytes, second: bytes, size: Size, is_resized: bool) -> bool:
        unmatched, most_pixels = _DECODER.decode(second), 1.5 if is_resized else 0.01
        for box in _DECODER.decode(first):
            alike = (other for other in unmatched if (other.name, other.is_crowd) == (box.name, box.is_crowd))
            gaps = {other: np.abs(np.subtract(other[1:5], box[1:5]) * (size * 2)).max() for other in alike}
            if min(gaps.values(), default=math.inf) > most_pixels:
                return False
            unmatched.remove(min(gaps, key=gaps.__getitem__))
        return not unmatched

    def warnings(self, counts: Counts) -> list[str]:
        problem = (
            "No image has a box. Points, lines and labels of a whole image, such as LabelMe's flags, are not read."
        )
        return [] if any(counts.values()) else [problem]

    def histograms(self, counts: Counts) -> dict[str, dict[str, int]]:
        return super().histograms(counts) | {_BY_SIZE: {name: counts[_BY_SIZE, name] for name in _SIZES}}

    def files(self, class_names: list[str]) -> dict[str, str]:
        from google.protobuf import text_encoding

        names = (text_encoding.CEscape(name, as_utf8=True) for name in class_names)
        items = (f'item {{\n  id: {number}\n  name: "{name}"\n}}\n' for number, name in enumerate(names, 1))
        return {"label_map.pbtxt": "".join(items)}

    def encode(self, records: pa.Table, annotations: list[bytes], class_names: list[str]) -> dict[str, pa.Array]:
        ids, sources = {name: number for number, name in enumerate(class_names, 1)}, records["source"].combine_chunks()
        found = list(map(_DECODER.decode, annotations))

        def field(place: int, kind: pa.DataType, convert: Any) -> pa.Array:
            return lists(([convert(box[place]) for box in boxes] for boxes in found), kind)

        return {
            "image/filename": sources,
            # Model Garden parses it as a number.
            "image/source_id": pa.array(
                [str(xxhash.xxh3_64_intdigest(one.encode()) >> 11) for one in sources.to_pylist()]
            ),
            _ID: field(0, pa.int64(), ids.__getitem__),
            _NAME: field(0, pa.large_binary(), str.encode),
            **{name: field(place, pa.float32(), float) for place, name in enumerate(_CORNERS, 1)},
            **{name: field(place, pa.int64(), int) for place, name in enumerate(_FLAGS, 5)},
        }

    def stored_annotation(self, features: Features) -> bytes:
        return msgspec.msgpack.encode(stored_boxes(features))

    def decode(self, features: Features, class_names: list[str]) -> str:
        return self.label([box.name for box in stored_boxes(features)])

    def batch(self, records: list[Features], class_names: list[str], size: Size, fit: str) -> Any:
        """Returns `boxes` as xmin, ymin, xmax and ymax from 0 to 1, and their `classes`, which are 0 for padding."""
        found = []
        for record in records:
            geometry = Geometry(1, stored_size(record), size, fit)
            placed = (_placed(box, geometry) for box in stored_boxes(record))
            found.append([(box, number) for box, number in zip(placed, record.get(_ID, []), strict=True) if box])
        shape = len(records), max(map(len, found), default=0)
        boxes, classes, crowds = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int64), np.zeros(shape, bool)
        for row, objects in enumerate(found):
            for place, (box, number) in enumerate(objects):
                boxes[row, place], classes[row, place], crowds[row, place] = box[1:5], number, box.is_crowd
        return {"boxes": boxes, "classes": classes, "is_crowd": crowds}

    def unpacked(self, value: bytes) -> list[Box]:
        return _DECODER.decode(value)

    def output_width(self, classes: int) -> int:
        return len(SIDES) + classes

    def prediction(self, outputs: Any, decoding: Decoding) -> dict[str, Any]:
        """`probability` is the confidence of the least certain decision to keep or discard a box."""
        (threshold,), names = decoding.thresholds, decoding.class_names
        found = detections(outputs, decoding.region)
        boxes = [
            {"label": names[number], "score": score, "box": corners}
            for corners, number, score in zip(*(array.tolist() for array in found), strict=True)
            if score >= threshold
        ]
        counts = collections.Counter(box["label"] for box in boxes)
        label = ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"
        least = float(np.where(found.scores >= threshold, found.scores, 1 - found.scores).min(initial=1))
        return {"label": label, "boxes": boxes, "classes": sorted(counts), "probability": least}

    def predicted_cells(self, prediction: dict[str, Any]) -> dict[str, Any]:
        return {"boxes": prediction["boxes"]}

    def from_cells(self, cells: dict[str, Any], geometry: Geometry) -> list[Box]:
        shares = (
            Box(one["label"], *np.divide(one["box"], geometry.original_size * 2).tolist()) for one in cells["boxes"]
        )
        return [placed for box in shares if (placed := _placed(box, geometry))]

    def sidecars(self, features: Features) -> dict[str, bytes]:
        """Returns a Pascal VOC file."""
        width, height = size = stored_size(features)
        lines = [f"<annotation><size><width>{width}</width><height>{height}</height></size>"]
        for box in stored_boxes(features):
            corners = "".join(f"<{side}>{box[n + 1] * size[n % 2]:.2f}</{side}>" for n, side in enumerate(SIDES))
            name = escape(_NOT_IN_XML.sub(lambda found: repr(found[0])[1:-1], box.name))
            about = f"<name>{name}</name><difficult>{box.is_difficult:d}</difficult>"
            lines.append(f"<object>{about}<bndbox>{corners}</bndbox></object>")
        return {".xml": "\n".join([*lines, "</annotation>\n"]).encode()}


def _within_original(
    annotation: BoxAnnotation, geometry: Geometry, is_turned: bool
) -> Iterator[tuple[Box | None, int]]:
    """Yields each box in shares of the upright original, or None if it has no area there, with its Repair bits."""
    width, height = geometry.original_size[::-1] if is_turned else geometry.original_size
    across, down = (1, 1) if annotation.is_relative else (width, height)
    outside = 0
    for box in annotation.boxes:
        repairs = Repair.swapped_corners if box.xmin > box.xmax or box.ymin > box.ymax else 0
        left, right = sorted((box.xmin / across, box.xmax / across))
        top, bottom = sorted((box.ymin / down, box.ymax / down))
        if max(-left * width, -top * height, (right - 1) * width, (bottom - 1) * height) > 1:  # Less is rounding.
            repairs |= Repair.clipped_boxes
            outside += max(left, top) >= 1 or min(right, bottom) <= 0
        corners = max(left, 0.0), max(top, 0.0), min(right, 1.0), min(bottom, 1.0)
        if min(corners[2] - corners[0], corners[3] - corners[1]) < 1e-6:
            yield None, Repair.empty_boxes
        else:
            yield Box(box.name, *(geometry.turned_box(*corners) if is_turned else corners), *box[5:]), repairs
    if outside == len(annotation.boxes) > 0:
        raise Rejected(f"all its boxes lie outside its {width}x{height} pixels, so they may be in other units")


def _placed(box: Box, geometry: Geometry) -> Box | None:
    """Takes a box in shares of the original to shares of the stored image. None if a crop leaves under a pixel."""
    (left, top, across, down), (width, height) = geometry.placement, geometry.size
    whole = left + box.xmin * across, top + box.ymin * down, left + box.xmax * across, top + box.ymax * down
    xmin, ymin, xmax, ymax = max(whole[0], 0), max(whole[1], 0), min(whole[2], width), min(whole[3], height)
    if xmax - xmin < min(1, (whole[2] - whole[0]) / 2) or ymax - ymin < min(1, (whole[3] - whole[1]) / 2):
        return None
    xmin, ymin, xmax, ymax = array.array("f", (xmin / width, ymin / height, xmax / width, ymax / height))  # As stored.
    return (
        Box(box.name, xmin, ymin, xmax, ymax, box.is_crowd, box.is_difficult) if xmin < xmax and ymin < ymax else None
    )


def stored_boxes(features: Features) -> list[Box]:
    columns = (features.get(name, []) for name in (_NAME, *_CORNERS, *_FLAGS))
    return [
        Box(name.decode(), float(xmin), float(ymin), float(xmax), float(ymax), bool(is_crowd), bool(is_difficult))
        for name, xmin, ymin, xmax, ymax, is_crowd, is_difficult in zip(*columns, strict=True)
    ]
