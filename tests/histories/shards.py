"""Reads a version's shards into the model's terms."""

import hashlib
from typing import NamedTuple

import numpy as np

from histories.model import BOXES, SIDE, STRIPES, Annotation, pixels_in
from shardmill.format import examples, tfrecord


class Record(NamedTuple):
    pixels: str
    annotation: Annotation


def short_hash(pixels):
    return hashlib.sha256(pixels).hexdigest()[:12]


def read(output, manifest):
    """Returns the record and the split of each source."""
    records, splits = {}, {}
    for name, split in manifest.splits.items():
        for shard in split.shards:
            for features in map(examples.decode, tfrecord.read(str(output / shard.path), shard.records)):
                source = features["source"][0].decode()
                assert source not in records
                is_raw = "image" in features and features["encoding"][0] == b"raw"
                (image,) = features["image" if "image" in features else "image/encoded"]
                pixels = image if is_raw else pixels_in(image).tobytes()
                records[source] = Record(short_hash(pixels), _ANNOTATIONS[manifest.target](features, manifest.labels))
                splits[source] = name
    assert len(records) == manifest.records
    return records, splits


def _boxes(features, labels):
    ids, texts = (features.get(f"image/object/class/{name}", []) for name in ("label", "text"))
    assert [labels[number - 1] for number in ids] == [text.decode() for text in texts] and 0 not in ids
    sides = [features.get(f"image/object/bbox/{side}", []) for side in ("xmin", "ymin", "xmax", "ymax")]
    corners = [tuple(round(float(side) * SIDE, 2) for side in box) for box in zip(*sides, strict=True)]
    assert len(set(corners)) == len(corners) and set(corners) <= set(BOXES)
    return tuple(texts[corners.index(box)].decode() if box in corners else "" for box in BOXES)


def _mask(features, labels):
    stripes = np.split(pixels_in(features["image/segmentation/class/encoded"][0]), STRIPES, axis=1)
    ids = [np.unique(stripe).item() for stripe in stripes]
    return tuple("" if number == 255 else labels[number] for number in ids)


_ANNOTATIONS = {
    "class": lambda features, labels: tuple(labels[number] for number in features["label"]),
    "tags": lambda features, labels: tuple(sorted(labels[number] for number in features.get("tags", []))),
    "number": lambda features, labels: tuple(str(float(number)) for number in features["number"]),
    "boxes": _boxes,
    "mask": _mask,
}
