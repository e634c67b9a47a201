"""What an expert would write for speed alone: python benchmarks/tuned_script.py IMAGES OUT [SIDE]

It has a pool of processes, native codecs and a shard for each task. It checks nothing, splits only roughly, finds no
duplicates and keeps no index, so it is close to the floor for this work.
"""

import io
import multiprocessing
import os
import random
import struct
import sys
import zlib

import google_crc32c
import numpy as np
import pyarrow as pa
import simplejpeg
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from isal import igzip
from PIL import Image
from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

BILINEAR = ResizeOptions(ResizeAlg.convolution(FilterType.bilinear))


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def load(path, side, resizer):
    with open(path, "rb") as file:
        return prepare(file.read(), side, resizer)


def prepare(data, side, resizer):
    try:
        pixels = simplejpeg.decode_jpeg(data, min_height=side, min_width=side)
    except ValueError:
        pixels = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    height, width, _ = pixels.shape
    if not side:
        return pixels.tobytes(), height, width
    small = ImageData(side, side, PixelType.U8x3)
    resizer.resize(ImageData(width, height, PixelType.U8x3, pixels.tobytes()), small, BILINEAR)
    pixels = np.frombuffer(small.get_buffer(), np.uint8).reshape(side, side, 3)
    return simplejpeg.encode_jpeg(pixels, 90, colorsubsampling="420"), side, side


def write_shard(name, items, side):
    resizer = Resizer()
    with open(name, "wb") as file:
        file.write(as_shard((*load(path, side, resizer), label) for path, label in items))


def as_shard(rows):
    columns = zip(*rows, strict=True)
    arrays = [pa.array([[value] for value in column]) for column in columns]
    batch = pa.record_batch(arrays, names=["image", "height", "width", "label"])
    framed = []
    for record in RecordBatchToExamplesEncoder().encode(batch):
        length = struct.pack("<Q", len(record))
        framed += length, masked_crc(length), record, masked_crc(record)
    return igzip.compress(b"".join(framed), 1)


def main(root, out, side):
    paths = [
        f"{folder}/{name}"
        for folder, _, names in os.walk(root)
        for name in names
        if name.lower().endswith((".jpg", ".jpeg"))
    ]
    ids = {name: i for i, name in enumerate(sorted({path.split("/")[-2] for path in paths}))}
    random.Random(0).shuffle(paths)
    splits = {"train": [], "eval": []}
    for path in paths:
        splits["eval" if zlib.crc32(path.encode()) % 10 >= 7 else "train"].append((path, ids[path.split("/")[-2]]))
    size = 250 if side else 2000
    tasks = [
        (f"{out}/{split}-{i}.tfrecord.gz", items[i : i + size], side)
        for split, items in splits.items()
        for i in range(0, len(items), size)
    ]
    os.makedirs(out, exist_ok=True)
    with multiprocessing.Pool() as pool:
        pool.starmap(write_shard, tasks, chunksize=1)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 0)
