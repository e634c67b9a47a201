"""Runs an exported model in its own runtime, beside the model that it was made from."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from shardmill.errors import ShardmillError
from shardmill.format.manifest import Dataset
from shardmill.images.shapes import Shape
from trainer.input import batching
from trainer.input.shards import Records
from trainer.progress import say
from trainer.run import runs

Runtime = Callable[[Any], Any]  # From a batch of uint8 images to probabilities.

_IMAGES = {True: 200, False: 1000}  # By whether the export should be exact. A loss of accuracy needs more to show.
_BATCH_SIZE = 20
_MOST_DIFFERENCE = 0.02  # Rounding stays far below this, also on a GPU.


def compared(run: runs.Run, model: keras.Model, runtime: Runtime, data: str | None, is_exact: bool) -> dict[str, Any]:
    """Returns how well the two agree. An export that should be exact and is not, is an error."""
    ours, theirs, true = [], [], list[str]()
    for images, labels in _batches(run, data, _IMAGES[is_exact]):
        ours.append(model.predict_on_batch(images))
        theirs.append(runtime(images))
        true += labels
    expected, found = np.concatenate(ours), np.concatenate(theirs)
    difference = float(np.abs(expected - found).max())
    if not difference <= (_MOST_DIFFERENCE if is_exact else 1):
        raise ShardmillError(
            f"The converted model's probabilities differ from the run's by up to {difference:.3f}, so nothing was "
            "written. The converter probably mistranslates one of its layers. Try another --format."
        )
    names = np.array(run.record.labels)
    original, exported = (
        float(np.mean(names[one.argmax(axis=1)] == true)) if true else None for one in (expected, found)
    )
    return {
        "examples": len(found),
        "checked_on": "dataset" if true else "noise",
        "agreement": float(np.mean(expected.argmax(axis=1) == found.argmax(axis=1))),
        "largest_difference": difference,
        "accuracy": exported,
        "original_accuracy": original,
    }


def _batches(run: runs.Run, data: str | None, count: int) -> Iterator[tuple[Any, list[str]]]:
    """Yields eval images with their labels' names. A run whose dataset is gone is checked on noise."""
    record, shape = run.record, Shape(*run.record.input_shape)
    dataset = Dataset.open(data) if data else record.version_in(record.data)
    if dataset is None:
        say(
            f"Warning: {record.data}/v{record.version} is gone, so the export is checked on noise. --data names images."
        )
        yield np.random.default_rng(0).integers(0, 256, (_BATCH_SIZE, *shape), np.uint8), []
        return
    manifest = dataset.manifest
    if not (manifest.has_images and manifest.has_labels):
        raise ShardmillError(f"{dataset.folder} has no labelled images to check the export on. Give another --data.")
    split = next(
        name for name in ("eval", *manifest.splits) if name in manifest.splits and manifest.splits[name].records
    )
    records = Records(dataset, split)
    with records.naming_damage():
        for images, numbers, _ in batching.in_order(records, shape, record.image_options["fit"], _BATCH_SIZE, count):
            yield images, [manifest.labels[number] for number in numbers]
