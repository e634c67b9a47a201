"""`predict`: image files to labels, prepared by the same code and options as the dataset was."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill import storage
from shardmill.errors import Rejected, ShardmillError, UsageError
from shardmill.images import image_files, image_names, pictures
from shardmill.images.options import ImageOptions
from shardmill.images.shapes import Shape
from shardmill.targets import TARGETS
from shardmill.text import natural_key
from trainer.input import tf_images
from trainer.run import runs, saving

BATCH_SIZE = 64
NOT_SURE = "not sure"


def files_in(places: list[str]) -> list[str]:
    """Returns the files that were named, and the images in the folders that were named."""
    files = []
    for place in places:
        path = storage.normalise(place)
        store = storage.at(path)
        if store.stat(path):
            files.append(place)
            continue
        names = sorted(
            (entry.name for entry in store.walk(path) if not image_names.is_hidden(entry.name)), key=natural_key
        )
        images = [storage.join(place, name) for name in names if image_files.looks_like_image(f"{path}/{name}")]
        if not images:
            raise ShardmillError(f"{place} is neither a file nor a folder that holds images. Check the path.")
        files += images
    return files


def predict(run: runs.Run, files: list[str], top: int, min_confidence: float | None) -> Iterator[dict[str, Any]]:
    """Yields, for each file its most likely labels, or the `error` that made it unreadable."""
    record, model = run.record, saving.read_model(run)
    target, thresholds = TARGETS[record.target], run.objective().calibration.thresholds
    if min_confidence is not None and not record.labels:
        raise UsageError(f"{run.folder} predicts a number, which has no confidence. Leave out --min_confidence.")
    options, shape = ImageOptions(**record.image_options), Shape(*record.input_shape)

    @tf.function(
        input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.string), tf.TensorSpec([3], tf.int64)]
    )
    def as_in_training(payload: tf.Tensor, encoding: tf.Tensor, stored_shape: tf.Tensor) -> tf.Tensor:
        return tf_images.from_record(payload, encoding, stored_shape, shape, options.fit)

    for start in range(0, len(files), BATCH_SIZE):
        results: list[dict[str, Any]] = [{"path": file} for file in files[start : start + BATCH_SIZE]]
        images = []
        for result in results:
            try:
                path = storage.normalise(result["path"])
                found = storage.at(path).stat(path)
                picture = pictures.prepare(image_files.read(path, found.size if found else 0), options)
                images.append(as_in_training(picture.payload, picture.encoding, picture[1:4]))
            except Rejected as reason:
                result["error"] = str(reason)
        rows = iter(model.predict_on_batch(np.stack(images)) if images else [])
        for result in results:
            if "error" not in result:
                result |= target.prediction(next(rows), record.labels, thresholds, top)
                if min_confidence is not None:
                    result["is_sure"] = result["probability"] >= min_confidence
                    result["label"] = result["label"] if result["is_sure"] else NOT_SURE
            yield result
