"""A SavedModel for TF Serving that takes image files and gives label names."""

import json

import keras
import tensorflow as tf

from shardmill import storage
from shardmill.images.options import ImageOptions
from shardmill.images.shapes import Shape
from trainer.run.runs import Record
from trainer.serving import graphs, preparation
from trainer.serving.checking import Runtime


def write(model: keras.Model, record: Record, folder: str) -> None:
    """Writes the SavedModel, with one signature for image files and one for pixels."""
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

    module = graphs.holding_weights(model)
    module.serving_default = tf.function(from_files, [tf.TensorSpec([None], tf.string, "image_bytes")])
    module.pixels = tf.function(from_pixels, [tf.TensorSpec([None, *shape], tf.uint8, "pixels")])
    tf.saved_model.save(module, folder, {"serving_default": module.serving_default, "pixels": module.pixels})
    storage.write(f"{folder}/assets.extra/labels.json", json.dumps(record.labels).encode())


def runtime(folder: str) -> Runtime:
    """Returns a function that runs the model through TensorFlow's loader, which TF Serving also uses."""
    loaded = tf.saved_model.load(folder)
    return lambda images: loaded.signatures["pixels"](pixels=images)["probabilities"].numpy()
