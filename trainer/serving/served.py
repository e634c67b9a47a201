"""A finished run's model with all the outputs that `predict` and the exports give."""

import functools
from typing import Any

import tensorflow as tf

from trainer.run import runs, saving
from trainer.serving import description, final_boxes


class Served:
    """`model` is the one that the run saved, and `description` is what goes into the JSON file of an export."""

    def __init__(self, run: runs.Run) -> None:
        saved = saving.read_model(run)
        self.run, self.model, self.objective = run, saved.model, run.objective()
        self._with_features = saved.with_features()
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

    def checked(self, outputs: dict[str, Any]) -> Any:
        """Takes what an export gave for a batch, and returns the main output. Raises if the others contradict it."""
        return outputs[self.objective.output_name]


class ServedDetector(Served):
    """Its final boxes follow its other outputs."""

    def __init__(self, run: runs.Run) -> None:
        super().__init__(run)
        self.description["outputs"] |= final_boxes.OUTPUTS
        (self._threshold,) = self.objective.calibration.thresholds

    def outputs(self, pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        found = super().outputs(pixels)
        return found | final_boxes.of(found[self.objective.output_name], self._threshold)

    def checked(self, outputs: dict[str, Any]) -> Any:
        final_boxes.check(grids := super().checked(outputs), outputs, self._threshold)
        return grids


def for_export(run: runs.Run) -> Served:
    """Returns a finished run with the outputs that its exports have."""
    return ServedDetector(run) if run.record.target == "boxes" else Served(run)
