"""A finished run's model with all the outputs that `predict` and the exports give."""

import functools
from typing import Any

import tensorflow as tf

from trainer.models import inference
from trainer.run import runs, saving
from trainer.serving import description


class Served:
    """`model` is the one that the run saved, and `description` is what goes into the JSON file of an export."""

    def __init__(self, run: runs.Run) -> None:
        record = run.record
        self.run, self.model, self.objective = run, saving.read_model(run), run.objective()
        self._with_features = inference.with_features(self.model, record.is_frozen, record.averages_mirrors)
        self._familiarity = saving.read_familiarity(run)
        self.description = description.describe(run, self._with_features is not None, self._familiarity)

    def outputs(self, pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        """Takes a batch of float32 pixels from 0 to 255, and returns the outputs by name."""
        name = self.objective.output_name
        if self._with_features is None:
            return {name: self.model(pixels, training=False)}
        main, features = self._with_features(pixels, training=False)
        if self._familiarity is None:
            return {name: main, "features": features}
        similarity = tf.reduce_max(tf.math.l2_normalize(features, 1) @ self._familiarity.means.T, 1)
        unfamiliar = similarity < self._familiarity.threshold
        return {name: main, "features": features, "similarity": similarity, "unfamiliar": unfamiliar}

    @functools.cached_property
    def function(self) -> Any:
        """`outputs` as a TensorFlow function, for a batch of any size."""
        signature = [tf.TensorSpec([None, *self.model.input_shape[1:]], tf.float32, "pixels")]
        return tf.function(lambda pixels: self.outputs(pixels), signature, autograph=False)
