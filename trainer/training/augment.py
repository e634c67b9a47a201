"""Random shifts, mirror flips and cutouts. A few numbers are drawn for each image, and the device applies them."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from trainer.models.recipe import Recipe
from trainer.objectives.dense import DensePrediction, Movement

_GREY = 120
_DOWN, _ACROSS, _MIRRORED, _CUT_TOP, _CUT_LEFT = range(5)


def augmentations(recipe: Recipe, steps: range) -> NDArray[np.int32]:
    """Returns the shifts, flip and cutout of each image of each step. They depend only on the seed and the step."""
    count, shift = recipe.batch_size, recipe.shift
    drawn = np.zeros((len(steps), count, 5), np.int32)
    for step, numbers in zip(steps if recipe.augment != "none" else (), drawn, strict=False):
        random = np.random.default_rng([recipe.options.seed, step])
        numbers[:, _DOWN], numbers[:, _ACROSS] = random.integers(2 * shift + 1, size=(2, count)) - shift
        if recipe.augment == "flip":
            numbers[:, _MIRRORED] = random.random(count) < 0.5
        if recipe.cutout:
            room = np.array(recipe.task.shape[:2]) - recipe.cutout + 1
            numbers[:, _CUT_TOP:] = random.integers(room, size=(count, 2))
    return drawn


def augmented(images: Any, targets: Any, augmentations: Any, recipe: Recipe) -> tuple[Any, Any]:
    """Returns a float batch and its targets with the augmentations applied, in Keras's own operations."""
    if recipe.augment == "none":
        return images, targets
    (count, height, width, _), whole = images.shape, keras.backend.standardize_dtype(augmentations.dtype)
    rows, columns = ops.arange(height, dtype=whole), ops.arange(width, dtype=whole)
    is_mirrored = augmentations[:, _MIRRORED] > 0
    from_rows = rows + augmentations[:, _DOWN, None]
    from_columns = ops.where(is_mirrored[:, None], width - 1 - columns, columns) + augmentations[:, _ACROSS, None]
    row_starts = (ops.arange(count, dtype=whole)[:, None] * height + _reflected(from_rows, height)) * width
    places = row_starts[:, :, None] + _reflected(from_columns, width)[:, None, :]

    def moved(batch: Any, fill: float | None = None) -> Any:
        batch = ops.take(ops.reshape(batch, (-1, batch.shape[3])), places, axis=0)
        if fill is None:
            return batch
        down, across = (
            ops.equal(one, _reflected(one, size)) for one, size in ((from_rows, height), (from_columns, width))
        )
        return ops.where(down[:, :, None, None] & across[:, None, :, None], batch, fill)

    if isinstance(
        objective := recipe.task.objective, DensePrediction
    ):  # A reflection would show objects that have no box.
        shifts = ops.stack([augmentations[:, _ACROSS], augmentations[:, _DOWN]], axis=1)
        shares = ops.cast(shifts, "float32") / np.array([-width, -height], np.float32)
        return moved(images, 0.0), objective.moved(targets, Movement(moved, shares, is_mirrored))
    images = moved(images)
    if recipe.cutout:
        down, across = rows - augmentations[:, _CUT_TOP, None], columns - augmentations[:, _CUT_LEFT, None]
        inside = [(offsets >= 0) & (offsets < recipe.cutout) for offsets in (down, across)]
        images = ops.where(inside[0][:, :, None, None] & inside[1][:, None, :, None], float(_GREY), images)
    return images, targets


def _reflected(places: Any, size: int) -> Any:
    """Reflects the positions that lie beyond an edge back inside it."""
    return size - 1 - ops.abs(size - 1 - ops.abs(places))
