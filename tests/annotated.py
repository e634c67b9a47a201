"""Makes inputs with boxes and masks. Each object is a rectangle of its class's colour, so records can be checked."""

import io
import json
from typing import NamedTuple

import msgpack
import numpy as np
import pyarrow as pa
from helpers import encoded, listed, noise, put
from PIL import Image

import shardmill
from beam_pipeline.staging.row_types import ListedRow
from shardmill.errors import Rejected
from shardmill.format.manifest import Dataset
from shardmill.images import pictures
from shardmill.targets import TARGETS
from shardmill.targets.vocabulary import Vocabulary

COLOURS = {"red": (230, 20, 20), "green": (20, 230, 20), "blue": (20, 20, 230)}
NAMES = list(COLOURS)
WIDTH, HEIGHT = 120, 80


def objects(number):
    """The boxes of a picture, as (name, left, top, right, bottom). Released samples rest on them."""
    present = [name for place, name in enumerate(NAMES) if (number % 7 + 1) >> place & 1]
    return [(name, NAMES.index(name) * 40 + 4, 5 + number % 20, NAMES.index(name) * 40 + 34, 60) for name in present]


def scene(path, number, orientation=1):
    pixels = np.array(
        Image.fromarray(noise(number, 12, 12, 1)[..., 0] // 3 + 70).resize((WIDTH, HEIGHT)).convert("RGB")
    )
    for name, left, top, right, bottom in objects(number):
        pixels[top:bottom, left:right] = COLOURS[name]
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = Image.fromarray(pixels).rotate({1: 0, 6: 90}[orientation], expand=True)
    return put(path, encoded(image, "JPEG", quality=90, exif=exif))


def voc_file(path, boxes, size=(WIDTH, HEIGHT)):
    box = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    about = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return put(path, f"<annotation>{about}{''.join(box.format(*one) for one in boxes)}</annotation>")


def voc(root, numbers=range(10)):
    for number in numbers:
        scene(f"{root}/JPEGImages/{number}.jpg", number)
        voc_file(f"{root}/Annotations/{number}.xml", objects(number))
    return root


def yolo(root, numbers=range(10), names=NAMES):
    for number in numbers:
        scene(f"{root}/images/{number}.jpg", number)
        lines = [
            f"{names.index(name)} {(a + c) / 2 / WIDTH} {(b + d) / 2 / HEIGHT} {(c - a) / WIDTH} {(d - b) / HEIGHT}"
            for name, a, b, c, d in objects(number)
        ]
        put(f"{root}/labels/{number}.txt", "\r\n".join(lines))
    put(f"{root}/data.yaml", f"names: {names}")
    return root


def coco(root, numbers=range(10)):
    images = [{"id": 90 - n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in numbers]
    found = [
        {"image_id": 90 - n, "category_id": 3 * NAMES.index(name) + 1}
        | ({"bbox": [a, b, c - a, d - b]} if n % 2 else {"segmentation": [[a, b, c, b, c, d]]})
        for n in numbers
        for name, a, b, c, d in objects(n)
    ]
    categories = [{"id": 3 * place + 1, "name": name} for place, name in enumerate(NAMES)]
    for number in numbers:
        scene(f"{root}/images/{number}.jpg", number)
    put(f"{root}/instances.json", json.dumps({"images": images, "annotations": found, "categories": categories}))
    return root


def box_table(root, numbers=range(10)):
    lines = [",".join(map(str, (f"{n}.jpg", *box))) for n in numbers for box in objects(n)]
    for number in numbers:
        scene(f"{root}/images/{number}.jpg", number)
    put(f"{root}/boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *lines[::2], *lines[1::2]]))
    return root


def masks(root, numbers=range(10), paint=lambda name: NAMES.index(name) + 1, name="masks/{}.png"):
    for number in numbers:
        scene(f"{root}/images/{number}.jpg", number)
        ids = np.zeros((HEIGHT, WIDTH, np.size(paint("red"))), np.uint8)
        for one, left, top, right, bottom in objects(number):
            ids[top:bottom, left:right] = paint(one)
        put(f"{root}/{name.format(number)}", ids)
    return root


def table(root, cell, numbers=range(10)):
    for number in numbers:
        scene(f"{root}/images/{number}.jpg", number)
    return put(f"{root}/labels.csv", "\n".join(["path,label", *(f"images/{n}.jpg,{cell(n)}" for n in numbers)]))


def tags_of(number):
    return " ".join(box[0] for box in objects(number))


def fitted(data, scratch, **options):
    """The request, and each image's split and fitted annotation, or the reason why it has none. No pipeline runs."""
    request, found = listed(data, scratch, **options)
    source, results = request.source, {row["source"]: row["problem"] for row in found if row["problem"]}
    found = [row for row in found if not row["problem"]]
    table = pa.Table.from_pylist(found, ListedRow.schema)
    vocabulary = Vocabulary(class_lists=[one.class_list for one in source.inputs.values()])
    for row, image, annotation in zip(found, source.read(table), source.annotations(table), strict=True):
        picture = pictures.prepare(image, request.options)
        try:
            if isinstance(annotation, Rejected):
                raise annotation
            value = source.target.fit(annotation, picture.geometry, vocabulary).value
            results[row["source"]] = Result(painted(picture.payload), _decoded(value, vocabulary), row["split"])
        except Rejected as reason:
            results[row["source"]] = str(reason)
    return request, results


class Result(NamedTuple):
    painted: dict
    found: dict  # For each class, its box in pixels or where its pixels are.
    split: str


def _decoded(value, vocabulary):
    if value.startswith(b"\x89PNG"):
        ids = np.asarray(Image.open(io.BytesIO(value)))
        return {vocabulary.numbered[number] if number < 255 else "": ids == number for number in np.unique(ids)}
    return {name: np.multiply(box[:4], (WIDTH, HEIGHT) * 2) for name, *box in msgpack.unpackb(value)}


def assert_all_fit(results, names=NAMES, count=10):
    """Each painted object has its box or its pixels, under the one of `names` that stands for its colour."""
    assert len(results) == count
    for source, result in results.items():
        assert not isinstance(result, str), (source, result)
        for name, where in zip(names, result.painted.values(), strict=True):
            rows, columns = np.nonzero(where)
            assert (name in result.found) == bool(len(rows)), (source, name)
            if len(rows) and result.found[name].ndim == 2:
                assert (result.found[name] == where).mean() > 0.99, (source, name)
            elif len(rows):
                seen = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                assert np.abs(result.found[name] - seen).max() <= 2, (source, name)


def painted(pixels):
    """For each name, a mask of where the picture has its colour."""
    pixels = np.asarray(Image.open(io.BytesIO(pixels)) if isinstance(pixels, bytes) else pixels).astype(int)
    return {name: 3 * pixels[..., n] - pixels.sum(axis=2) > 210 for n, name in enumerate(NAMES)}


def records(output, **options):
    """The picture and the target of each record, by source, as the Reader gives them."""
    manifest, found = Dataset.open(output).manifest, {}
    key = TARGETS[manifest.target].key
    for split in manifest.splits:
        for images, values in shardmill.Reader(output, split, batch_size=1, columns=["source", key], **options):
            found[values["source"][0].decode()] = images[0], values[key]
    return found


def assert_boxes_fit(output, renamed=None, **options):
    """Each painted object has its box, to within two pixels, and there is no other box."""
    names = shardmill.Reader(output).class_names
    for source, (pixels, found) in records(output, **options).items():
        corners = found["boxes"][0] * (pixels.shape[1::-1] * 2)
        stored = {names[number - 1]: box for number, box in zip(found["classes"][0], corners, strict=True)}
        for name, where in painted(pixels).items():
            rows, columns = np.nonzero(where)
            if len(rows) and (name := (renamed or {}).get(name, name)):
                seen = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                assert np.abs(stored.pop(name) - seen).max() <= 2, (source, name)
        assert not stored, source
