"""Random shifts, mirror flips and cutouts of a whole batch. They depend only on the seed and the step."""

import numpy as np

from trainer.models.recipe import Images

_GREY = 120


def augmented(images: Images, how: str, shift: int, cutout: int, seed: int, step: int) -> Images:
    """`how` is none, shift or flip. `shift` and `cutout` are in pixels."""
    if how == "none":
        return images
    random = np.random.default_rng([seed, step])
    count = len(images)
    padded = np.pad(images, ((0, 0), (shift, shift), (shift, shift), (0, 0)), "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:], axis=(1, 2, 3))
    top, left = random.integers(2 * shift + 1, size=(2, count))
    images = windows[np.arange(count), top, left, 0]
    if how == "flip":
        mirrored = random.random(count) < 0.5
        images[mirrored] = images[mirrored, :, ::-1]
    if cutout:
        corners = random.integers(np.array(images.shape[1:3]) - cutout + 1, size=(count, 2))
        for image, (row, column) in zip(images, corners.tolist(), strict=True):
            image[row : row + cutout, column : column + cutout] = _GREY
    return images
