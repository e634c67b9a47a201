"""Images per second over three epochs: `trainer.load` against the usual ways."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import keras
import tensorflow as tf

import trainer
from benchmarks import measuring
from shardmill.format.manifest import Dataset
from trainer.training import feeding

BATCH = 128


def _rate(make: Callable[[], tf.data.Dataset]) -> float:
    began = time.perf_counter()
    batches = make()
    return sum(len(labels) for _ in range(3) for _, labels in batches) / (time.perf_counter() - began)


def _report(dataset: Path, peer: str, make: Callable[[], tf.data.Dataset], target: float) -> None:
    ours, theirs = _rate(lambda: trainer.load(dataset, "train", batch_size=BATCH)), _rate(make)
    print(f"  trainer.load {ours:,.0f} images/s, {peer} {theirs:,.0f}")
    measuring.against(f"times as fast as {peer}", ours / theirs, at_least=target)


def against_record_by_record(folder: Path) -> None:
    dataset = Dataset.open(folder)
    files = [dataset.path(shard.path) for shard in dataset.split("train").shards]
    features = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def parse(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        found = tf.io.parse_single_example(record, features)
        pixels = tf.io.decode_raw(found["image"], tf.uint8)
        return tf.reshape(pixels, dataset.manifest.shape_range["max"]), found["label"]

    def usual() -> tf.data.Dataset:
        return tf.data.TFRecordDataset(files, "GZIP").map(parse, 4).shuffle(10_000).batch(BATCH)

    _report(folder, "map(parse, 4)", usual, 4)


def against_original_files(folder: Path, images: Path) -> None:
    def usual() -> tf.data.Dataset:
        return keras.utils.image_dataset_from_directory(images, image_size=(224, 224), batch_size=BATCH, verbose=False)

    _report(folder, "image_dataset_from_directory", usual, 2)


def against_training(folder: Path) -> None:
    """How fast the loop takes images in, with flips and shifts, when the model costs almost nothing."""
    loaded = _rate(lambda: trainer.load(folder, "train", batch_size=BATCH))
    for name, resident_bytes in (("resident", feeding.RESIDENT_BYTES), ("streamed", 0)):
        with tempfile.TemporaryDirectory() as run, mock.patch.object(feeding, "RESIDENT_BYTES", resident_bytes):
            options = {"model": f"{__name__}:trivial", "augment": "flip", "batch_size": BATCH, "epochs": 6}
            with contextlib.redirect_stderr(io.StringIO()):
                rate = trainer.train(folder, run, **options)["training"]["images_per_second"]
        print(f"  training a trivial model, {name}: {rate:,.0f} images/s, trainer.load {loaded:,.0f}")
        measuring.against("share of trainer.load", rate / loaded, at_least=0.8)


def trivial(shape: tuple[int, int, int], classes: int) -> keras.Model:
    """Looks at one pixel."""
    pixels = keras.Input(shape)
    return keras.Model(pixels, keras.layers.Dense(classes, "softmax")(pixels[:, 0, 0] / 255))
