"""`predict`: images to labels, prepared by the same code and options as the dataset was."""

import functools
import os
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.images import image_files, image_names, transforms
from shardmill.images.options import ImageOptions
from shardmill.images.pictures import Picture
from shardmill.prediction import core, inputs
from shardmill.prediction.description import Description, Outputs
from shardmill.text import natural_key
from trainer.input import tf_images
from trainer.models import inference
from trainer.run import runs
from trainer.serving.served import Served

_LARGEST_BATCH = 64
NOT_SURE = "not sure"
_RECORD = [tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.string), tf.TensorSpec([3], tf.int64)]


def listed(images: Any) -> list[Any]:
    """Returns one image or several as a list, with the images of each folder in that folder's place."""
    given = [images] if inputs.is_one_image(images) else images
    return [one for image in given for one in (_files_at(image) if isinstance(image, str | os.PathLike) else [image])]


def _files_at(place: str | os.PathLike[str]) -> list[str]:
    place, path = os.fspath(place), storage.normalise(place)
    store = storage.at(path)
    if store.stat(path):
        return [place]
    names = sorted((entry.name for entry in store.walk(path) if not image_names.is_hidden(entry.name)), key=natural_key)
    if files := [storage.join(place, name) for name in names if image_files.looks_like_image(f"{path}/{name}")]:
        return files
    raise ShardmillError(f"{place} is neither a file nor a folder that holds images. Check the path.")


@functools.lru_cache(maxsize=1)
def _loaded(folder: str, model_file: storage.Entry | None, device: str) -> tuple[Description, Any, Any]:
    """Returns a run's description, its model, and its way from a stored image to the model's input.

    The other arguments only tell the cache when to load it again.
    """
    served = Served(runs.Run(folder))
    description = msgspec.convert(served.description, Description)
    description.preparation["build_options"] = served.run.record.image_options  # So it answers as `evaluate` does.
    shaped = functools.partial(tf_images.from_record, shape=description.shape, fit=description.image_options.fit)
    return description, served.function, tf.function(shaped, _RECORD)


def predict(
    run: runs.Run, images: list[Any], top: int, min_confidence: float | None, device: str, transform: Any, fields: Any
) -> Iterator[dict[str, Any]]:
    """Yields, for each image, its most likely labels or the `error` that made it unreadable."""
    if min_confidence is not None and not run.record.labels:
        raise UsageError(f"{run.folder} predicts a number, which has no confidence. Leave out --min_confidence.")
    checked = transforms.for_model(ImageOptions(**run.record.image_options), transform, run.folder)
    asked = core.questions(images, fields)
    description, model, as_in_training = _loaded(run.folder, storage.at(run.folder).stat(run.path(runs.MODEL)), device)

    def outputs(stored: list[Picture]) -> list[Outputs]:
        pixels = np.stack([as_in_training(picture.payload, picture.encoding, picture[1:4]) for picture in stored])
        batch = tf.nest.map_structure(np.asarray, model(pixels.astype(np.float32)))
        return [{name: values[row] for name, values in batch.items()} for row in range(len(stored))]

    size = inference.batch_size(description.shape, _LARGEST_BATCH)
    for start in range(0, len(images), size):
        for result in core.answers(description, outputs, checked, asked[start : start + size], top):
            if min_confidence is not None and "error" not in result:
                result["is_sure"] = result["probability"] >= min_confidence
                result["label"] = result["label"] if result["is_sure"] else NOT_SURE
            yield result
