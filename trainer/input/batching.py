"""A dataset's split as batches, with tf.data."""

import os
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from shardmill.format.manifest import Dataset, Manifest
from shardmill.options import width_and_height
from trainer.input import tf_images
from trainer.input.shards import Records
from trainer.models.recipe import Recipe, Shape
from trainer.options import TrainOptions

LARGEST_DEFAULT_SIDE = 224
_SIDES = ("height", "width", "channels")
_TYPES = {"int64": tf.int64, "float": tf.float32, "bytes": tf.string}
_MISSING = {"int64": 0, "float": float("nan"), "bytes": b""}
_EPOCHS_PER_SEED = 1 << 24


def load(
    data: str | os.PathLike[str],
    split: str = "train",
    *,
    batch_size: int = 128,
    image_size: int | str | None = None,
    seed: int | None = None,
) -> tf.data.Dataset:
    """One pass over a split, in batches of (uint8 NHWC images, int64 labels), or of dicts for a plain table.

    `data` is a dataset's folder, or one version such as `DIR/v3`. Only `train` is shuffled, anew on each pass.
    Images without labels come alone. In a plain table a list is a ragged tensor, and a missing value is 0, NaN or
    empty bytes.
    """
    options = TrainOptions.from_keywords({"batch_size": batch_size, "image_size": image_size})
    records = Records(Dataset.open(data), split)
    manifest = records.dataset.manifest
    batches = (records.shuffled(seed, True) if split == "train" else records.in_order()).batch(batch_size)
    if not manifest.has_images:
        return _mapped(batches, lambda batch: tf.io.parse_example(batch, _table_features(manifest)))
    shape = input_shape(manifest, options.image_size)
    return _mapped(batches, lambda batch: _parse(batch, manifest, shape, manifest.options["fit"]))


def input_shape(manifest: Manifest, image_size: str | None) -> Shape:
    """The stored size if it is uniform and at most 224; else a square of 224, or of the longest side if less."""
    least, (height, width, channels) = manifest.shape_range["min"], manifest.shape_range["max"]
    if image_size:
        width, height = width_and_height(image_size)
    elif least[:2] != [height, width] or max(height, width) > LARGEST_DEFAULT_SIDE:
        height = width = min(LARGEST_DEFAULT_SIDE, max(height, width))
    return Shape(height, width, channels)


def for_training(records: Records, recipe: Recipe, step: int) -> Iterator[Any]:
    """Full batches without end, from `step` on. Each epoch's order follows from the seed and its number."""
    manifest = records.dataset.manifest
    first_epoch, steps_into_it = divmod(step, recipe.steps_per_epoch)
    seeds = tf.data.Dataset.counter(recipe.options.seed * _EPOCHS_PER_SEED + first_epoch + 1)
    batches = seeds.flat_map(lambda seed: records.shuffled(seed, False).batch(recipe.batch_size, drop_remainder=True))
    parsed = _mapped(
        batches.skip(steps_into_it), lambda batch: _parse(batch, manifest, recipe.task.shape, manifest.options["fit"])
    )
    return parsed.as_numpy_iterator()


def first_images(records: Records, shape: Shape, count: int) -> Any:
    """The first images of a split, as one array."""
    manifest = records.dataset.manifest
    batch = _untuned(records.first(count).batch(count)).get_single_element()
    return tf.function(lambda: _parse(batch, manifest, shape, manifest.options["fit"]))()[0].numpy()


def with_sources(records: Records, shape: Shape, fit: str, batch_size: int) -> Iterator[Any]:
    """Every record once, in batches of images, labels and sources."""

    def parse(batch: tf.Tensor) -> tuple[tf.Tensor, ...]:
        sources = tf.io.parse_example(batch, {"source": tf.io.FixedLenFeature([], tf.string)})["source"]
        return *_parse(batch, records.dataset.manifest, shape, fit), sources

    return _mapped(records.in_order().batch(batch_size), parse).as_numpy_iterator()


def _mapped(batches: tf.data.Dataset, parse: Any) -> tf.data.Dataset:
    return _untuned(batches.map(parse, num_parallel_calls=os.cpu_count(), deterministic=True).prefetch(2))


def as_keras_input(batches: Iterator[Any], shape: Shape) -> tf.data.Dataset:
    """NumPy batches as a dataset, so that the next one is prepared while Keras trains on this one."""
    signature = tf.TensorSpec([None, *shape], tf.uint8), tf.TensorSpec([None], tf.int64)
    return _untuned(tf.data.Dataset.from_generator(lambda: batches, output_signature=signature).prefetch(2))


def _untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Closing an autotuned iterator often waits out the tuner's sleep, which grows to a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def _parse(batch: tf.Tensor, manifest: Manifest, shape: Shape, fit: str) -> Any:
    """Images and labels, or images alone if there are no labels."""
    ready = list(manifest.encodings) == ["raw"] and all(list(shape) == sides for sides in manifest.shape_range.values())
    names = ["image", *(["label"] if manifest.has_labels else []), *([] if ready else ["encoding", *_SIDES])]
    found = tf.io.parse_example(
        batch, {name: tf.io.FixedLenFeature([], _TYPES[manifest.schema[name]]) for name in names}
    )
    if ready:
        images = tf.reshape(tf.io.decode_raw(found["image"], tf.uint8), [-1, *shape])
    else:
        images = tf.map_fn(
            lambda record: tf_images.from_record(record[0], record[1], record[2], shape, fit),
            (found["image"], found["encoding"], tf.stack([found[side] for side in _SIDES], axis=1)),
            fn_output_signature=tf.TensorSpec(shape, tf.uint8),
            parallel_iterations=1,  # Batches run in parallel already, and one photo can be hundreds of megabytes.
        )
    return (images, found["label"]) if manifest.has_labels else images


def _table_features(manifest: Manifest) -> dict[str, Any]:
    lists = {column.feature for column in manifest.columns if column.is_list}
    return {
        name: tf.io.RaggedFeature(_TYPES[kind])
        if name in lists
        else tf.io.FixedLenFeature([], _TYPES[kind], _MISSING[kind])
        for name, kind in manifest.schema.items()
    }
