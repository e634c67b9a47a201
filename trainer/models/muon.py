"""Muon for convolution kernels and Adam for the rest. Keras's own Muon passes over convolutions."""

import math
from typing import Any

import keras
from keras import ops

MOMENTUM = 0.8
ADAM_SHARE = 0.1  # Of the learning rate.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 3


class ConvMuon(keras.optimizers.Adam):
    """Keeps Muon's velocity in Adam's own first moment, so that checkpoints hold one set of variables."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if len(variable.shape) != 4:
            super().update_step(gradient, variable, learning_rate * ADAM_SHARE)
            return
        velocity = self._momentums[self._get_variable_index(variable)]
        gradient = ops.cast(gradient, variable.dtype)
        updated = MOMENTUM * velocity + gradient
        self.assign(velocity, updated)
        filters = variable.shape[-1]
        direction = _orthogonalised(ops.reshape(gradient + MOMENTUM * updated, (-1, filters)))
        # Batch norm hides a kernel's length, so fixing it keeps the step's size meaningful without weight decay.
        kernel = variable * (math.sqrt(filters) / _length(variable))
        self.assign(variable, kernel - learning_rate * ops.reshape(direction, variable.shape))


def _length(values: Any) -> Any:
    return ops.sqrt(ops.sum(ops.square(values))) + 1e-12


def _orthogonalised(matrix: Any) -> Any:
    """Moves every singular value close to 1."""
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / _length(matrix)
    for _ in range(_ITERATIONS):
        gram = ops.matmul(ops.transpose(matrix), matrix)
        matrix = a * matrix + ops.matmul(matrix, b * gram + c * ops.matmul(gram, gram))
    return matrix
