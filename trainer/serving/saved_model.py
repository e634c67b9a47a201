"""A SavedModel for TF Serving that takes image files and gives label names."""

import json
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images import pictures
from trainer.input import tf_images
from trainer.progress import say
from trainer.serving import description, graphs, preparation
from trainer.serving.checking import Runtime
from trainer.serving.served import Served

_FILES_PER_BATCH, _MOST_DIFFERENCE = 2, 0.05


def write(served: Served, folder: str) -> None:
    """Writes the SavedModel, with one signature for image files and one for pixels."""
    record, objective = served.run.record, served.objective
    options, shape = description.image_options(record), record.shape

    def from_pixels(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = served.outputs(tf.cast(pixels, tf.float32))
        if objective.has_softmax:
            outputs["label"] = tf.gather(record.labels, tf.argmax(outputs[objective.output_name], axis=1))
        return outputs

    def from_files(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        signature = tf.TensorSpec(shape, tf.uint8)
        pixels = tf.map_fn(
            lambda file: preparation.prepared(file, options, shape), image_bytes, fn_output_signature=signature
        )
        return {name: output for name, output in from_pixels(pixels).items() if name != "features"}

    module = graphs.holding_weights(served.model)
    module.pixels = tf.function(from_pixels, [tf.TensorSpec([None, *shape], tf.uint8, "pixels")])
    of_files = tf.function(from_files, [tf.TensorSpec([None], tf.string, "image_bytes")])
    module.serving_default = module.pixels if options.transform else of_files
    if options.transform:
        say(f"A server cannot run the transform {options.transform}, so this export takes only prepared pixels.")
    tf.saved_model.save(module, folder, {"serving_default": module.serving_default, "pixels": module.pixels})
    storage.write(f"{folder}/assets.extra/labels.json", json.dumps(record.labels).encode())
    storage.write(f"{folder}/assets.extra/model.json", json.dumps(served.description, indent=1).encode())


def runtime(folder: str, served: Served) -> Runtime:
    """Returns a function that runs the model through TensorFlow's loader, which TF Serving also uses.

    It also sends the first images to `serving_default` as files, and raises if that answers otherwise.
    """
    loaded, objective = tf.saved_model.load(folder), served.objective
    options, shape = description.image_options(served.run.record), served.run.record.shape

    def predict(images: Any, signature: str = "pixels") -> Any:
        (name,) = loaded.signatures[signature].structured_input_signature[1]
        return tf.nest.map_structure(np.asarray, loaded.signatures[signature](**{name: tf.constant(images)}))

    def checked(images: Any) -> Any:
        outputs = predict(images)
        # Stored images need no resizing, which TensorFlow would round differently.
        stored = [pictures.prepare(image, options) for image in images[:_FILES_PER_BATCH]]
        files, main = [pictures.encode(one.pixels(), "png") for one in stored], objective.output_name
        expected = predict(np.stack([tf_images.conformed(one.pixels(), shape, options.fit) for one in stored]))
        difference = np.abs(predict(files, "serving_default")[main] - expected[main]).max()
        if not difference <= _MOST_DIFFERENCE * objective.scale(outputs[main]):
            raise ShardmillError(
                "The export answers differently for image files than for their pixels, so nothing was written. Try "
                "another --format."
            )
        return outputs

    return predict if options.transform else checked
