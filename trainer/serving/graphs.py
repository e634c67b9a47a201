"""What the export formats share: holding the weights, and a converter's failure as a message."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from shardmill.errors import ShardmillError
from trainer import startup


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
