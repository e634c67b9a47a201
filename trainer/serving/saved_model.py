"""A SavedModel for TF Serving that takes image files and gives label names."""

import json
import tempfile

import keras
import tensorflow as tf

from shardmill import storage
from shardmill.images.options import ImageOptions
from trainer.models.recipe import Shape
from trainer.run import runs, saving
from trainer.serving import preparation


def write(run: runs.Run, folder: str) -> None:
    """Writes the SavedModel, with one signature for image files and one for pixels."""
    record, model = run.record, saving.read_model(run)
    options, shape = ImageOptions(**record.image_options), Shape(*record.input_shape)

    def from_pixels(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = model(tf.cast(pixels, tf.float32), training=False)
        return {"label": tf.gather(record.labels, tf.argmax(probabilities, axis=1)), "probabilities": probabilities}

    def from_files(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        signature = tf.TensorSpec(shape, tf.uint8)
        return from_pixels(
            tf.map_fn(
                lambda file: preparation.prepared(file, options, shape), image_bytes, fn_output_signature=signature
            )
        )

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", from_files, [tf.TensorSpec([None], tf.string, "image_bytes")])
    archive.add_endpoint("pixels", from_pixels, [tf.TensorSpec([None, *shape], tf.uint8, "pixels")])
    with tempfile.TemporaryDirectory() as local:
        archive.write_out(local, verbose=False)
        storage.write(f"{local}/assets.extra/labels.json", json.dumps(record.labels).encode())
        runs.copy_files(local, folder)
