"""What the loop is fed with. It needs only Keras and NumPy."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from trainer.models.recipe import Recipe

RESIDENT_BYTES = 600_000_000  # Inputs of up to this size go to the device once, and stay there.
_CHUNK_BYTES, _MOST_STEPS = 8_000_000, 32


class Chunk(NamedTuple):
    """Inputs and labels on the device. Each line of `rows` says which of them make up the batch of one step."""

    inputs: Any
    labels: Any
    rows: NDArray[np.int32]


class LabelledArrays(NamedTuple):
    """Images or features with their targets. Either may be any object that an array of row numbers can index."""

    inputs: Any
    labels: Any


def steps_per_chunk(recipe: Recipe, input_bytes: int) -> int:
    """Returns how many steps' inputs go to the device at once, when they are streamed."""
    return max(1, min(_MOST_STEPS, _CHUNK_BYTES // (input_bytes * recipe.batch_size)))


def in_order(inputs: Any, labels: Any, recipe: Recipe) -> Chunk:
    """Returns a chunk whose batches lie one after the other."""
    return Chunk(inputs, labels, np.arange(len(labels), dtype=np.int32).reshape(-1, recipe.batch_size))


def shuffled(recipe: Recipe, step: int) -> Iterator[NDArray[np.int64]]:
    """Yields an order of the records for each epoch, from that of `step` on."""
    for epoch in itertools.count(step // recipe.steps_per_epoch):
        yield np.random.default_rng([recipe.options.seed, epoch, 0]).permutation(recipe.task.records)


def from_arrays(
    data: LabelledArrays, recipe: Recipe, step: int, orders: Iterator[NDArray[np.int64]]
) -> Iterator[Chunk]:
    """Yields chunks without end, from `step` on. The arrays may be files that are larger than memory."""
    fits = all(isinstance(array, np.ndarray) for array in data) and data.inputs.nbytes <= RESIDENT_BYTES
    resident = [keras.ops.convert_to_tensor(array) for array in data] if fits else None
    done = step % recipe.steps_per_epoch
    for order in orders:
        rows = order[: recipe.steps_per_epoch * recipe.batch_size].reshape(-1, recipe.batch_size)[done:]
        done = 0
        if resident:
            yield Chunk(resident[0], resident[1], rows.astype(np.int32))
            continue
        at_once = steps_per_chunk(recipe, data.inputs[0].nbytes)
        for start in range(0, len(rows), at_once):
            # A short last chunk is filled up, as another shape would be compiled anew.
            chosen = rows[start : start + at_once]
            filled = np.resize(chosen, at_once * recipe.batch_size)
            inputs, labels = (keras.ops.convert_to_tensor(array[filled]) for array in data)
            chunk = in_order(inputs, labels, recipe)
            yield chunk._replace(rows=chunk.rows[: len(chosen)])
