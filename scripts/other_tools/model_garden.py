"""Reads datasets with Model Garden's decoders, and compares with the manifests: python model_garden.py BOXES MASKS"""

import collections
import json
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from official.common import dataset_fn
from official.vision.dataloaders import segmentation_input, tf_example_decoder

IGNORE = 255
Json = dict[str, Any]


def decoded(dataset: Path, split: Json, decoder: Any) -> Iterator[Json]:
    """Yields a split's records as the decoder gives them, and checks their number."""
    files, count = [str(dataset / shard["path"]) for shard in split["shards"]], 0
    for record in dataset_fn.pick_dataset_fn("tfrecord_compressed")(files).map(decoder.decode).as_numpy_iterator():
        count += 1
        yield record
    assert count == split["records"], f"{count} records, where the manifest has {split['records']}"


def box_counts(record: Json, labels: list[str]) -> collections.Counter[str]:
    """Checks one decoded detection record, and returns its number of objects by class."""
    boxes, classes = record["groundtruth_boxes"], record["groundtruth_classes"]
    assert record["image"].shape == (record["height"], record["width"], 3)
    assert record["source_id"].isdigit()
    assert len(boxes) == len(classes) == len(record["groundtruth_is_crowd"])
    assert ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= 1)).all()
    assert (classes >= 1).all()
    return collections.Counter(labels[number - 1] for number in classes)


def pixel_counts(record: Json, labels: list[str]) -> collections.Counter[str]:
    """Checks one decoded segmentation record, and returns its number of pixels by class."""
    image = tf.io.decode_image(record["image/encoded"], channels=3)
    mask = tf.io.decode_image(record["image/segmentation/class/encoded"], channels=1).numpy()
    assert tuple(image.shape[:2]) == mask.shape[:2] == (record["image/height"], record["image/width"])
    numbers, counts = np.unique(mask[mask != IGNORE], return_counts=True)
    return collections.Counter({labels[number]: int(count) for number, count in zip(numbers, counts, strict=True)})


def check(dataset: Path) -> None:
    """Raises AssertionError unless the records, and the images and objects or pixels of each class, are as listed."""
    manifest = json.loads((dataset / "manifest.json").read_text())
    decoder, counted, unit = {
        "boxes": (tf_example_decoder.TfExampleDecoder(), box_counts, "objects"),
        "mask": (segmentation_input.Decoder(), pixel_counts, "pixels"),
    }[manifest["target"]]
    total: collections.Counter[str] = collections.Counter()
    for name, split in manifest["splits"].items():
        images: collections.Counter[str] = collections.Counter()
        for record in decoded(dataset, split, decoder):
            counts = counted(record, manifest["labels"])
            total.update(counts)
            images.update(counts.keys())
        assert images == collections.Counter(split["classes"]), f"The images of each class differ in {name}."
    assert total == collections.Counter(manifest["histograms"][unit]), f"The {unit} of each class differ."
    records = sum(split["records"] for split in manifest["splits"].values())
    print(f"{dataset.name}: {records} records and {total.total():,} {unit} of {len(total)} classes, as listed.")


if __name__ == "__main__":
    print("tf-models-official", version("tf-models-official"), "with TensorFlow", tf.__version__)
    for path in sys.argv[1:]:
        check(Path(path))
