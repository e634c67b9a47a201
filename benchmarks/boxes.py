"""What boxes cost: time beside classes and the usual script, and memory for a COCO file of the real size.

The usual script alone: python -m benchmarks.boxes FOLDER OUT
"""

import json
import os
import shutil
import statistics
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from benchmarks import inputs, measuring, peers

SIDE, SIDES = 320, ("xmin", "ymin", "xmax", "ymax")
COCO_IMAGES, COCO_OBJECTS, COCO_CLASSES = 118_000, 860_000, 80
_MOST_BOXES = 13  # Of one photo, which makes 7 on average.
_POLYGON_POINTS = 22  # Makes the file about 450 MB.
_TINY = 32


def with_voc_boxes(photos: Path, folder: Path) -> int:
    """Lays the photos out in `folder` as Pascal VOC does, with made-up boxes. Returns the number of boxes."""
    random, total = np.random.default_rng(0), 0
    linked = inputs.linked(photos, folder.with_name("linked"))
    for name in ("JPEGImages", "Annotations"):
        (folder / name).mkdir(parents=True)
    for path in inputs.jpegs_in(linked):
        with Image.open(path) as picture:
            width, height = picture.size
        lines = [f"<filename>{path.name}</filename><size><width>{width}</width><height>{height}</height></size>"]
        for _ in range(random.integers(_MOST_BOXES) + 1):
            shares = np.concatenate([random.uniform(0, 0.45, 2), random.uniform(0.55, 1, 2)])
            pixels = shares * (width, height, width, height)
            corners = "".join(f"<{side}>{place:.0f}</{side}>" for side, place in zip(SIDES, pixels, strict=True))
            name = f"<name>class{random.integers(inputs.CLASSES)}</name>"
            lines.append(f"<object>{name}<difficult>0</difficult><bndbox>{corners}</bndbox></object>")
            total += 1
        (folder / "Annotations" / f"{path.stem}.xml").write_text("\n".join(["<annotation>", *lines, "</annotation>"]))
        path.rename(folder / "JPEGImages" / path.name)
    return total


def _example(annotation: Path) -> bytes:
    """Returns the serialised record of one VOC file and its photo."""
    from tensorflow import train

    root = ElementTree.parse(annotation).getroot()
    name, objects = root.findtext("filename"), root.findall("object")
    own_size = int(root.findtext("size/width")), int(root.findtext("size/height"))
    payload, height, width = peers.stored(str(annotation.parents[1] / "JPEGImages" / name), SIDE)
    classes = [one.findtext("name") for one in objects]
    texts = {"encoded": [payload], "format": [b"jpeg"], "filename": [name.encode()], "source_id": [name.encode()]}
    texts["object/class/text"] = [one.encode() for one in classes]
    numbers = {"height": [height], "width": [width]}
    numbers["object/class/label"] = [int(one.removeprefix("class")) + 1 for one in classes]
    features = {key: train.Feature(bytes_list=train.BytesList(value=value)) for key, value in texts.items()}
    features |= {key: train.Feature(int64_list=train.Int64List(value=value)) for key, value in numbers.items()}
    for side, length in zip(SIDES, own_size * 2, strict=True):
        shares = [float(one.findtext(f"bndbox/{side}")) / length for one in objects]
        features[f"object/bbox/{side}"] = train.Feature(float_list=train.FloatList(value=shares))
    prefixed = {f"image/{key}": feature for key, feature in features.items()}
    return train.Example(features=train.Features(feature=prefixed)).SerializeToString()


def loop(folder: Path, out: Path) -> None:
    """Writes a VOC folder to `out` as the tutorials' generate_tfrecord.py does: one process, and no compression."""
    import tensorflow as tf

    out.mkdir()
    train, held_out = (tf.io.TFRecordWriter(f"{out}/{name}.tfrecord") for name in peers.SPLITS)
    with train, held_out:
        for path in sorted(folder.glob("Annotations/*.xml")):
            (train, held_out)[peers.split_of(path.name)].write(_example(path))


def _check_counts(output: Path, images: int, boxes: int) -> None:
    """Exits unless the shards under `output` hold this many records and boxes."""
    from shardmill.format import examples, tfrecord  # Here, so that the loop does not pay for loading them.

    records = (record for path in output.rglob("*.tfrecord*") for record in tfrecord.read(str(path)))
    counts = [len(examples.decode(record).get("image/object/class/label", [])) for record in records]
    if (len(counts), sum(counts)) != (images, boxes):
        sys.exit(f"{output.name} has {len(counts)} records and {sum(counts)} boxes, not {images} and {boxes}.")


def compare(photos: Path, scratch: Path, repeats: int) -> None:
    """Prints the cost of building these label folders with classes, with boxes and by the loop, at the same size."""
    voc, flags = scratch / "voc", (f"--size={SIDE}", "--fit=stretch")
    images, boxes = len(inputs.jpegs_in(photos)), with_voc_boxes(photos, voc)
    inputs.settled(voc)
    commands = {
        "classes": measuring.build_words(photos, scratch / "classes", *flags),
        "boxes": measuring.build_words(voc, scratch / "boxes", *flags),
        "loop": ["-m", "benchmarks.boxes", voc, scratch / "loop"],
    }
    costs: dict[str, list[measuring.Cost]] = {name: [] for name in commands}
    for _ in range(repeats):  # In turn, so that a slow minute of the machine hits all alike.
        for name, words in commands.items():
            shutil.rmtree(scratch / name, ignore_errors=True)
            costs[name].append(measuring.measure(*words))

    medians = {name: measuring.Cost(*map(statistics.median, zip(*runs, strict=True))) for name, runs in costs.items()}
    print(f"  {images:,} photos with {boxes:,} boxes, stored at {SIDE}x{SIDE}")
    print(f"  {'':12}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}  each run")
    for name, cost in medians.items():
        _check_counts(scratch / name, images, 0 if name == "classes" else boxes)
        each = " ".join(f"{run.wall:.1f}" for run in costs[name])
        print(f"  {name:12}{cost.wall:8.1f}{cost.cpu:8.1f}{cost.peak_mb:9.0f}  {each}")
    print(f"  times as long as with classes: {medians['boxes'].wall / medians['classes'].wall:.2f}")
    print(f"  times as fast as the loop: {medians['loop'].wall / medians['boxes'].wall:.2f}", flush=True)


def _coco_images(folder: Path, count: int) -> Iterator[dict[str, object]]:
    """Writes tiny pictures, all distinct, and yields COCO's entry for each."""
    random = np.random.default_rng(0)
    for number in range(count):
        name = f"{number:012}.jpg"
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).resize((_TINY, _TINY)).save(folder / name)
        yield {"id": number, "file_name": name, "width": _TINY, "height": _TINY, "date_captured": "2013-11-14 17:02:52"}


def _coco_objects(count: int, images: int) -> Iterator[dict[str, object]]:
    """Yields COCO's entries for objects with polygons. As in the real file, those of one image lie far apart."""
    random = np.random.default_rng(1)
    for number in range(count):
        left, top, width, height = box = random.uniform(2, _TINY / 2, 4).round(2).tolist()
        points = random.uniform((left, top), (left + width, top + height), (_POLYGON_POINTS, 2))
        yield {
            "segmentation": [points.round(4).ravel().tolist()],
            "area": width * height,
            "iscrowd": 0,
            "image_id": int(random.integers(images)),
            "bbox": box,
            "category_id": number % COCO_CLASSES + 1,
            "id": number,
        }


def _write_list(file: TextIO, entries: Iterable[object]) -> None:
    """Writes a JSON array without holding it in memory."""
    file.write("[")
    file.writelines(("," if place else "") + json.dumps(entry) for place, entry in enumerate(entries))
    file.write("]")


def coco_memory(scratch: Path, images: int = COCO_IMAGES, objects: int = COCO_OBJECTS) -> None:
    """Prints the cost of building from a made-up COCO file. Its pictures are tiny, so that the file is what counts."""
    pictures, document = scratch / "coco/train2017", scratch / "coco/annotations/instances_train2017.json"
    pictures.mkdir(parents=True)
    document.parent.mkdir()
    categories = [{"id": number, "name": f"class{number}"} for number in range(1, COCO_CLASSES + 1)]
    with document.open("w") as file:
        file.write('{"images": ')
        _write_list(file, _coco_images(pictures, images))
        file.write(', "annotations": ')
        _write_list(file, _coco_objects(objects, images))
        file.write(f', "categories": {json.dumps(categories)}}}')
    os.sync()
    cost = measuring.build(scratch / "coco", scratch / "from_coco")
    _check_counts(scratch / "from_coco", images, objects)
    print(f"  a COCO file of {document.stat().st_size / 1e6:.1f} MB, with {images:,} images and {objects:,} objects")
    print(f"  {cost.wall:.1f} s, {cost.cpu:.1f} CPU s, peak {cost.peak_mb:.0f} MB", flush=True)


if __name__ == "__main__":
    loop(*map(Path, sys.argv[1:]))
