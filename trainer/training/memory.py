"""Refuses a run that cannot fit in this machine's memory, before the system would kill it."""

import contextlib
import math
from pathlib import Path

import keras
import psutil
import tensorflow as tf

from shardmill.errors import ShardmillError
from shardmill.text import size_text
from trainer.models.recipe import Recipe

_HARMLESS_VALUES = 500_000  # In a batch. For so few, working out the need would take longer than it is worth.
_COPIES_OF_WEIGHTS = 3  # Their gradients, and the optimizer's two moments.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available() -> int:
    """Bytes that this process may still take."""
    limits = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # There is no container, or it has no limit.
            limits.append(int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    return min(limits)


def needed_per_input(model: keras.Model) -> int:
    """Bytes that the forward pass of one input must keep for the backward pass."""

    def gradients(inputs: tf.Tensor) -> object:
        with tf.GradientTape() as tape:
            outputs = model(inputs, training=True)
        return tape.gradient(outputs, model.trainable_weights)

    def kept(batch_size: int) -> int:
        spec = tf.TensorSpec([batch_size, *model.inputs[0].shape[1:]])
        operations = tf.function(gradients, autograph=False).get_concrete_function(spec).graph.get_operations()
        backward = {operation for operation in operations if "gradient_tape" in operation.name}
        tensors = {one.name: one for operation in backward for one in operation.inputs if one.op not in backward}
        of_inputs = (one for one in tensors.values() if one.op.type != "ReadVariableOp" and one.dtype.is_floating)
        return sum((one.shape.num_elements() or 0) * one.dtype.size for one in of_inputs)

    each = kept(2) // 2
    model(tf.zeros([1, *model.inputs[0].shape[1:]]), training=False)  # Tracing has left its tensors in `model.losses`.
    return each


def check(model: keras.Model, recipe: Recipe) -> None:
    """Raises if training this model on the CPU would not fit in memory."""
    if recipe.batch_size * math.prod(model.inputs[0].shape[1:]) <= _HARMLESS_VALUES:
        return
    fixed = 4 * _COPIES_OF_WEIGHTS * sum(math.prod(weight.shape) for weight in model.trainable_weights)
    each, room = needed_per_input(model), available()
    if (needed := fixed + each * recipe.batch_size) > room:
        fits = (room - fixed) // max(1, each) // 2
        raise ShardmillError(
            f"Training would need at least {size_text(needed)} of memory, and {size_text(room)} is free. Give "
            f"{f'--batch_size={fits} or ' if fits > 0 else ''}a smaller --image_size. A pretrained model needs far "
            "less with --freeze."
        )
