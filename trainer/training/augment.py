"""Random changes to the training images. A few numbers are drawn for each image, and the device applies them."""

import functools
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import NDArray

from trainer.models.recipe import Recipe
from trainer.objectives.dense import DensePrediction, Movement

_GREY, _LUMA = 120.0, np.array([0.299, 0.587, 0.114], np.float32)
# Of `strong`: the least share of the area in a crop, how far it is stretched and turned, and how far colours change.
_LEAST_AREA, _MOST_STRETCH, _MOST_DEGREES, _MOST_JITTER = 0.6, 4 / 3, 10, 0.25
_MIXUP_ALPHA = 0.2
# An image's numbers. The affine maps go from a new pixel to its source, and from an old place in shares to the new one.
_TO_SOURCE, _TO_RESULT, _CUTOUT, _JITTER, _OTHERS_SHARE = slice(0, 6), slice(6, 12), slice(12, 14), slice(14, 17), 17
NUMBERS = 18


def augmentations(recipe: Recipe, steps: range) -> NDArray[np.float32]:
    """Returns the numbers of each image of each step. They depend only on the seed and the step."""
    count, (height, width, _) = recipe.batch_size, recipe.task.shape
    drawn, in_pixels = np.zeros((len(steps), count, NUMBERS), np.float32), np.diag([width, height, 1])
    for step, numbers in zip(steps if recipe.augment != "none" else (), drawn, strict=False):
        random = np.random.default_rng([recipe.options.seed, step])
        to_source = (_crops if recipe.augment == "strong" else _shifts)(recipe, random)
        if recipe.augment != "shift":
            is_mirrored = random.random(count) < 0.5
            to_source[is_mirrored] = to_source[is_mirrored] @ np.array([[-1, 0, width], [0, 1, 0], [0, 0, 1]])
        numbers[:, _TO_SOURCE] = to_source[:, :2].reshape(count, 6)
        numbers[:, _TO_RESULT] = (np.linalg.inv(to_source @ in_pixels) @ in_pixels)[:, :2].reshape(count, 6)
        if recipe.cutout:
            numbers[:, _CUTOUT] = random.integers(np.array([height, width]) - recipe.cutout + 1, size=(count, 2))
        numbers[:, _JITTER] = 1 + random.uniform(-_MOST_JITTER, _MOST_JITTER, (count, 3))
        shares = random.beta(_MIXUP_ALPHA, _MIXUP_ALPHA, count)
        numbers[:, _OTHERS_SHARE] = np.minimum(shares, 1 - shares)
    return drawn


def _shifts(recipe: Recipe, random: np.random.Generator) -> NDArray[np.float64]:
    maps = np.tile(np.eye(3), (recipe.batch_size, 1, 1))
    maps[:, 1, 2], maps[:, 0, 2] = random.integers(2 * recipe.shift + 1, size=(2, recipe.batch_size)) - recipe.shift
    return maps


def _crops(recipe: Recipe, random: np.random.Generator) -> NDArray[np.float64]:
    """Returns random resized crops, each turned about its centre. A long strip turns less, so that its ends stay."""
    count, size = recipe.batch_size, np.array(recipe.task.shape[1::-1])
    areas, stretches = random.uniform(_LEAST_AREA, 1, (count, 1)), _MOST_STRETCH ** random.uniform(-1, 1, (count, 1))
    scales = np.sqrt(areas * stretches ** np.array([1, -1])).clip(max=1)
    centres = size * (0.5 + (1 - scales) * random.uniform(-0.5, 0.5, (count, 2)))
    angles = np.radians(random.uniform(-_MOST_DEGREES, _MOST_DEGREES, count)) * size.min() / size.max()
    turns = np.stack([np.cos(angles), -np.sin(angles), np.sin(angles), np.cos(angles)], axis=1).reshape(count, 2, 2)
    maps = np.tile(np.eye(3), (count, 1, 1))
    maps[:, :2, :2] = turns * scales[:, None]
    maps[:, :2, 2] = centres - maps[:, :2, :2] @ (size / 2)
    return maps


def augmented(images: Any, targets: Any, numbers: Any, recipe: Recipe) -> tuple[Any, Any]:
    """Returns a float batch and its targets with the augmentations applied, in Keras's own operations."""
    if recipe.augment == "none":
        return images, targets
    objective, sources = recipe.task.objective, _sources(numbers[:, _TO_SOURCE], *images.shape[1:3])
    if recipe.augment == "strong":
        images = _jittered(_bilinear(images, *sources), numbers[:, _JITTER])
    else:
        images = _nearest(images, *sources)
    if isinstance(objective, DensePrediction):  # A reflection would show objects that have no box.
        filled = functools.partial(_filled, *sources)
        matrices = ops.reshape(numbers[:, _TO_RESULT], (-1, 2, 3))
        movement = Movement(lambda batch, fill: filled(_nearest(batch, *sources), fill), matrices)
        return filled(images, 0.0), objective.moved(targets, movement)
    if recipe.cutout:
        images = _cut_out(images, numbers[:, _CUTOUT], recipe.cutout)
    if recipe.mixes:
        shares, targets = numbers[:, _OTHERS_SHARE], objective.as_outputs(targets, recipe.task.classes)
        images, targets = _mixed(images, shares[:, None, None, None]), _mixed(targets, shares[:, None])
    return images, targets


def _sources(maps: Any, height: int, width: int) -> tuple[Any, Any]:
    """Returns the row and the column that each new pixel comes from. They need not be whole, nor inside the image."""
    x, y = np.arange(width, dtype=np.float32) + 0.5, np.arange(height, dtype=np.float32)[:, None] + 0.5
    xx, xy, across, yx, yy, down = (column[:, None, None] for column in ops.unstack(maps, axis=1))
    return yx * x + yy * y + down - 0.5, xx * x + xy * y + across - 0.5


def _nearest(batch: Any, rows: Any, columns: Any) -> Any:
    """Returns the pixels at these places. Beyond an edge the image is reflected."""
    count, height, width, channels = batch.shape
    rows, columns = (
        ops.cast(ops.maximum(size - 1 - ops.abs(size - 1 - ops.abs(ops.round(places))), 0.0), "int32")
        for places, size in ((rows, height), (columns, width))
    )
    places = (np.arange(count, dtype=np.int32)[:, None, None] * height + rows) * width + columns
    return ops.take(ops.reshape(batch, (-1, channels)), places, axis=0)


def _bilinear(images: Any, rows: Any, columns: Any) -> Any:
    top, left = ops.floor(rows), ops.floor(columns)
    down, across = (rows - top)[..., None], (columns - left)[..., None]
    upper, lower = (
        _nearest(images, row, left) * (1 - across) + _nearest(images, row, left + 1) * across for row in (top, top + 1)
    )
    return upper * (1 - down) + lower * down


def _filled(rows: Any, columns: Any, batch: Any, fill: float) -> Any:
    """Fills the pixels whose source lies outside the image."""
    height, width = batch.shape[1:3]
    is_inside = (ops.abs(rows + (1 - height) / 2) < height / 2) & (ops.abs(columns + (1 - width) / 2) < width / 2)
    return ops.where(is_inside[..., None], batch, fill)


def _jittered(images: Any, factors: Any) -> Any:
    brightness, contrast, saturation = (column[:, None, None, None] for column in ops.unstack(factors, axis=1))
    grey = ops.sum(images * _LUMA, axis=-1, keepdims=True) if images.shape[3] == 3 else images
    mean = ops.mean(grey, axis=(1, 2), keepdims=True)
    return ops.clip(brightness * (mean + contrast * (grey + saturation * (images - grey) - mean)), 0.0, 255.0)


def _cut_out(images: Any, corners: Any, side: int) -> Any:
    down, across = (np.arange(images.shape[1 + axis], dtype=np.float32) - corners[:, axis, None] for axis in (0, 1))
    rows, columns = ((offsets >= 0) & (offsets < side) for offsets in (down, across))
    return ops.where(rows[:, :, None, None] & columns[:, None, :, None], _GREY, images)


def _mixed(batch: Any, shares: Any) -> Any:
    """Blends each with the one before it, as mixup does."""
    return batch * (1 - shares) + ops.concatenate([batch[-1:], batch[:-1]]) * shares
