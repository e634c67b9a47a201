"""Compares stored boxes with those that pycocotools reads: python coco_boxes.py COCO DATASET...

The datasets were built from the folder COCO, at their own size or padded to another.
"""

import json
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from tfrecord.reader import tfrecord_loader

TOLERANCE = 0.01  # In stored pixels.
SIDES = ("xmin", "ymin", "xmax", "ymax")
Json = dict[str, Any]


def annotated(folder: Path) -> dict[str, tuple[Json, list[Json]]]:
    """Returns each image's entry and objects, by its file's name. An object has its category's `name` added."""
    found = {}
    for coco in map(COCO, sorted(folder.rglob("instances_*.json"))):
        for number, image in coco.imgs.items():
            objects = coco.loadAnns(coco.getAnnIds(imgIds=[number]))
            named = [one | {"name": coco.cats[one["category_id"]]["name"]} for one in objects]
            found[Path(image["file_name"]).name] = image, named
    return found


def records(dataset: Path, manifest: Json) -> Iterator[Json]:
    """Yields the features of every record of a dataset."""
    for split in manifest["splits"].values():
        for shard in split["shards"]:
            yield from tfrecord_loader(str(dataset / shard["path"]), None, compression_type="gzip")


def expected(image: Json, objects: list[Json], size: np.ndarray) -> np.ndarray:
    """Returns the objects' corners in pixels, once the image is scaled to whole pixels and centred within `size`."""
    own = np.array([image["width"], image["height"]])
    inner = np.round(own * (size / own).min())
    corners = np.array([one["bbox"] for one in objects], float).reshape(-1, 2, 2).cumsum(axis=1)
    return (corners.clip(0, own) * inner / own + (size - inner) // 2).reshape(-1, 4)


def check(dataset: Path, originals: dict[str, tuple[Json, list[Json]]]) -> None:
    """Prints the largest difference of any corner. Raises AssertionError if a box, class or crowd flag differs."""
    manifest = json.loads((dataset / "manifest.json").read_text())
    seen, boxes, worst = [], 0, 0.0
    for record in records(dataset, manifest):
        seen.append(name := Path(bytes(record["source"]).decode()).name)
        image, objects = originals[name]
        names = [manifest["labels"][number - 1] for number in record.get("image/object/class/label", [])]
        assert names == [one["name"] for one in objects], name
        assert list(record.get("image/object/is_crowd", [])) == [one["iscrowd"] for one in objects], name
        size = np.concatenate([record["image/width"], record["image/height"]])
        stored = np.array([record.get(f"image/object/bbox/{side}", []) for side in SIDES], float).T * np.tile(size, 2)
        worst = max(worst, np.abs(stored - expected(image, objects, size)).max(initial=0))
        boxes += len(objects)
    assert sorted(seen) == sorted(originals), "The dataset holds other images."
    print(f"{dataset.name}: {len(seen)} images and {boxes} boxes, which differ by at most {worst:.6f} pixels.")
    assert worst <= TOLERANCE


if __name__ == "__main__":
    print("pycocotools", version("pycocotools"))
    source, *datasets = map(Path, sys.argv[1:])
    given = annotated(source)
    for path in datasets:
        check(path, given)
