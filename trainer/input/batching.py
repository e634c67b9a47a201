"""A dataset's split as batches, with tf.data."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf

from shardmill.format import columns as column_choice
from shardmill.format import examples, record_lookup
from shardmill.format.manifest import Dataset, Manifest
from shardmill.images.shapes import Shape
from shardmill.targets import TARGETS, Target
from trainer.input import tf_images
from trainer.input.shards import SplitReader
from trainer.models.recipe import Recipe
from trainer.objectives.dense import DensePrediction
from trainer.options import TrainOptions

_TYPES = {"int64": tf.int64, "float": tf.float32, "bytes": tf.string}
_EPOCHS_PER_SEED = 1 << 24


def load(
    data: str | os.PathLike[str],
    split: str = "train",
    *,
    batch_size: int = 128,
    image_size: int | str | None = None,
    seed: int | None = None,
    shuffle: bool | None = None,
    columns: str | Sequence[str] | None = None,
) -> tf.data.Dataset:
    """Returns one pass over a split, in batches of (uint8 NHWC images, targets), or of dicts for a plain table.

    `data` is a dataset's folder, or one version such as `DIR/v3`. By default only `train` is shuffled, anew on each
    pass. Images without labels come alone. With one name as `columns`, that column takes the place of the labels, and
    with a list of names a dict does. A list in a cell is a ragged tensor, and a missing value is 0, NaN or empty bytes.
    The result's `class_names` has the name of each label id.
    """
    options = TrainOptions.from_keywords({"batch_size": batch_size, "image_size": image_size})
    records = SplitReader(Dataset.open(data), split)
    manifest = records.dataset.manifest
    features = column_choice.chosen(manifest, columns)
    shape = column_choice.batch_shape(manifest, options.image_size)

    def parse(batch: tf.Tensor) -> Any:
        images, found = _parse(batch, manifest, shape, manifest.options["fit"], *features.values())
        return column_choice.arranged(manifest, columns, images, dict(zip(features, found, strict=True)))

    is_shuffled = split == "train" if shuffle is None else shuffle
    loaded = _mapped((records.shuffled(seed, True) if is_shuffled else records.in_order()).batch(batch_size), parse)
    loaded.class_names = list(manifest.labels)
    return loaded


def for_training(records: SplitReader, recipe: Recipe, step: int, steps_at_once: int) -> Iterator[Any]:
    """Yields images and labels without end, from `step` on. Each element holds the full batches of so many steps."""
    epochs = _epochs(recipe, step, lambda seed: records.shuffled(seed, False).batch(recipe.batch_size, True))
    batches = epochs.skip(step % recipe.steps_per_epoch).rebatch(steps_at_once * recipe.batch_size)
    return iter(_mapped(batches, _training_parser(records, recipe)))


def orders(recipe: Recipe, step: int) -> Iterator[Any]:
    """Yields, for each epoch from that of `step` on, the order in which `for_training` gives a split that fits in
    memory.
    """
    count = recipe.task.records
    epochs = _epochs(recipe, step, lambda seed: tf.data.Dataset.range(count).shuffle(count, seed, False).batch(count))
    return _untuned(epochs.prefetch(1)).as_numpy_iterator()


def _epochs(recipe: Recipe, step: int, epoch: Callable[[tf.Tensor], tf.data.Dataset]) -> tf.data.Dataset:
    """Chains the epochs from that of `step` on. Each one's order follows from the seed and its number."""
    first = recipe.options.seed * _EPOCHS_PER_SEED + step // recipe.steps_per_epoch + 1
    return tf.data.Dataset.counter(first).flat_map(epoch)


def in_order(records: SplitReader, recipe: Recipe, batch_size: int, count: int = -1) -> Iterator[Any]:
    """Yields the first records, or all of them, in batches of images and what the loss takes."""
    return _mapped(records.first(count).batch(batch_size), _training_parser(records, recipe)).as_numpy_iterator()


def _training_parser(records: SplitReader, recipe: Recipe) -> Callable[[tf.Tensor], tuple[Any, ...]]:
    objective, shape, manifest = recipe.task.objective, recipe.task.shape, records.dataset.manifest
    fit = manifest.options["fit"]
    if not isinstance(objective, DensePrediction):
        return _parser(manifest, shape, fit, TARGETS[manifest.target].key)

    def targets(batch: Any) -> Any:
        return objective.training_targets(list(map(examples.decode, batch)), shape[1::-1], fit)

    def parse(batch: tf.Tensor) -> tuple[Any, ...]:
        found = tf.ensure_shape(tf.numpy_function(targets, [batch], empty.dtype), [None, *empty.shape[1:]])
        return *_parser(manifest, shape, fit)(batch), found

    empty = targets([])
    return parse


def images_at(dataset: Dataset, rows: pa.Table, shape: Shape, fit: str, batch_size: int) -> Iterator[Any]:
    """Yields the images of these rows of the index, in batches."""

    def batches() -> Iterator[list[bytes]]:
        records = record_lookup.read(dataset, rows)
        return iter(lambda: list(itertools.islice(records, batch_size)), [])

    found = tf.data.Dataset.from_generator(batches, output_signature=tf.TensorSpec([None], tf.string))
    return (images for (images,) in _mapped(found, _parser(dataset.manifest, shape, fit)).as_numpy_iterator())


def _mapped(batches: tf.data.Dataset, parse: Any) -> tf.data.Dataset:
    return _untuned(batches.map(parse, num_parallel_calls=os.cpu_count(), deterministic=True).prefetch(2))


def _untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Turns autotuning off.

    Closing an autotuned iterator often waits out the tuner's sleep, which grows to a minute.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def _parser(manifest: Manifest, shape: Shape, fit: str, *features: str) -> Callable[[tf.Tensor], tuple[Any, ...]]:
    def parse(batch: tf.Tensor) -> tuple[Any, ...]:
        images, found = _parse(batch, manifest, shape, fit, *features)
        return images, *found

    return parse


@tf.autograph.experimental.do_not_convert
def _parse(
    batch: tf.Tensor, manifest: Manifest, shape: Shape | None, fit: str, *features: str
) -> tuple[Any, list[Any]]:
    """Returns the images, if there is a shape for them, and the features that are named."""
    ready = list(manifest.encodings) == ["raw"] and all(
        shape == tuple(sides) for sides in manifest.shape_range.values()
    )
    target = TARGETS[manifest.target]
    stored = {column: name for name, (_, column) in target.image_features.items()}
    of_images = [] if shape is None else [stored["payload"]] if ready else list(stored.values())
    made = [name for name in features if column_choice.is_target(manifest, name) and not _is_one_value(target, name)]
    names = [name for name in (*of_images, *features) if name not in made]
    found = tf.io.parse_example(batch, {name: _feature(manifest, name) for name in names})
    found |= {name: _target_batch(batch, manifest, shape, fit) for name in made}
    if shape is None:
        images = None
    elif ready:
        images = tf.reshape(tf.io.decode_raw(found["image"], tf.uint8), [-1, *shape])
    else:
        sides = [found[stored.get(side, stored["height"])] for side in Shape._fields]  # Only raw pixels need these.
        images = tf.map_fn(
            lambda record: tf_images.from_record(record[0], record[1], record[2], shape, fit),
            (found[stored["payload"]], found[stored["encoding"]], tf.stack(sides, axis=1)),
            fn_output_signature=tf.TensorSpec(shape, tf.uint8),
            parallel_iterations=1,  # Batches run in parallel already, and one photo can be hundreds of megabytes.
        )
    return images, [found[name] for name in features]


def _feature(manifest: Manifest, name: str) -> Any:
    kind, column = manifest.schema[name], next((one for one in manifest.columns if one.feature == name), None)
    if column and column.is_list:
        return tf.io.RaggedFeature(_TYPES[kind])
    return tf.io.FixedLenFeature([], _TYPES[kind], column_choice.MISSING[kind] if column else None)


def _is_one_value(target: Target, name: str) -> bool:
    return name in target.features and name not in target.list_features


def _target_batch(batch: tf.Tensor, manifest: Manifest, shape: Shape | None, fit: str) -> Any:
    """Returns the targets of serialised records by the code that `Reader` uses, so that both give the same."""

    def arrays(records: Any) -> Any:
        return column_choice.target_batch(manifest, list(map(examples.decode, records)), shape, fit)

    empty = tf.nest.flatten(structure := arrays([]))
    made = tf.numpy_function(lambda records: tf.nest.flatten(arrays(records)), [batch], [one.dtype for one in empty])
    shaped = (
        tf.ensure_shape(tensor, [side or None for side in one.shape])
        for tensor, one in zip(tf.nest.flatten(made), empty, strict=True)
    )
    return tf.nest.pack_sequence_as(structure, list(shaped))
