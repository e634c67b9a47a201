"""Random shifts and mirror flips of a whole batch. They depend only on the seed and the step."""

import numpy as np
from numpy.typing import NDArray

Images = NDArray[np.uint8]
_SHIFT_SHARE = 14  # Two pixels at the size of MNIST or CIFAR.


def augmented(images: Images, how: str, seed: int, step: int) -> Images:
    if how == "none":
        return images
    random = np.random.default_rng([seed, step])
    count, height, width, _ = images.shape
    up, across = height // _SHIFT_SHARE, width // _SHIFT_SHARE
    padded = np.pad(images, ((0, 0), (up, up), (across, across), (0, 0)), "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:], axis=(1, 2, 3))
    images = windows[
        np.arange(count), random.integers(2 * up + 1, size=count), random.integers(2 * across + 1, size=count), 0
    ]
    if how == "flip":
        mirrored = random.random(count) < 0.5
        images[mirrored] = images[mirrored, :, ::-1]
    return images
