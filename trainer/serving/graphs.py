"""What the export formats share: the model as a TensorFlow function, and a converter's failure as a message."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from shardmill.errors import ShardmillError
from trainer import startup
from trainer.run.runs import Run


def from_pixels(model: keras.Model, run: Run) -> Any:
    """Takes a batch of float32 pixels from 0 to 255, and gives the outputs by name."""
    signature = [tf.TensorSpec([None, *model.input_shape[1:]], tf.float32, "pixels")]
    name = run.objective().output_name
    return tf.function(lambda pixels: {name: model(pixels, training=False)}, signature, autograph=False)


def holding_weights(model: keras.Model) -> Any:
    """Keras's own archive would store each weight twice: as its own variable, and as TensorFlow's."""
    module = tf.train.Checkpoint()
    for name in ("variables", "trainable_variables", "non_trainable_variables"):
        setattr(module, name, [variable.value for variable in getattr(model, name)])
    return module


@contextlib.contextmanager
def converting(name: str) -> Iterator[None]:
    """Converters talk a lot, and raise errors of many kinds."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), startup.native_log_hidden():
            yield
    except Exception as error:
        cause = " ".join(str(error).split())[:500]
        raise ShardmillError(f"{name} cannot convert this model: {cause} Try --format=saved_model.") from None
