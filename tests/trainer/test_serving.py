"""The exported model prepares images by a second copy of the rules. Both copies run here on the same files."""

import functools
import struct

import numpy as np
import pytest
import tensorflow as tf
from helpers import encoded, noise, smooth
from PIL import Image

from shardmill.images import pictures
from shardmill.images.options import ImageOptions
from shardmill.images.shapes import Shape
from trainer.input import tf_images
from trainer.serving import preparation

PHOTO = smooth(0, 72, 96)
SHAPE = Shape(72, 72, 3)


def turned(orientation):
    exif = Image.Exif()
    exif[271], exif[274] = "A maker, so that the orientation is not the first tag", orientation
    return exif


def with_only_a_turned_thumbnail():
    own = struct.pack("<HHHIII", 1, 296, 3, 1, 2, 26)
    thumbnail = struct.pack("<HHHIII", 1, 274, 3, 1, 6, 0)
    return b"Exif\0\0II*\0\x08\0\0\0" + own + thumbnail


FILES = {
    "jpeg": encoded(PHOTO, "JPEG", quality=95),
    "grey jpeg": encoded(PHOTO[..., :1], "JPEG", quality=95),
    "progressive jpeg": encoded(PHOTO, "JPEG", progressive=True, quality=95),
    **{f"jpeg turned {number}": encoded(PHOTO, "JPEG", exif=turned(number), quality=95) for number in range(2, 9)},
    "jpeg with a turned thumbnail": encoded(PHOTO, "JPEG", exif=with_only_a_turned_thumbnail(), quality=95),
    "jpeg with broken exif": encoded(PHOTO, "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff", quality=95),
    "png": encoded(PHOTO),
    "png turned": encoded(PHOTO, exif=turned(6)),
    "png with alpha": encoded(np.dstack([PHOTO, smooth(1, 72, 96)[..., 0]])),
    "grey png with alpha": encoded(Image.fromarray(PHOTO[..., :2], "LA")),
    "16-bit png": encoded(Image.fromarray(PHOTO[..., 0].astype(np.uint16) * 257)),
    "12-bit png": encoded(Image.fromarray(PHOTO[..., 0].astype(np.uint16) * 16)),
    "palette png": encoded(Image.fromarray(PHOTO).quantize(16)),
    "gif": encoded(PHOTO, "GIF"),
    "bmp": encoded(PHOTO, "BMP"),
    "lossless webp turned": encoded(PHOTO, "WEBP", lossless=True, exif=turned(8)),
    "lossy webp": encoded(PHOTO, "WEBP"),
    "tiny png": encoded(noise(0, 5, 7)),
}


@pytest.mark.parametrize(
    "settings",
    [
        {"bit_depth": 12},
        {"size": 72},
        {"size": 40, "fit": "pad", "channels": 1},
    ],
    ids=str,
)
def test_the_export_prepares_a_file_as_the_build_does(settings):
    options = ImageOptions(**settings, encoding="raw")
    serve = tf.function(
        functools.partial(preparation.prepared, options=options, shape=SHAPE),
        input_signature=[tf.TensorSpec([], tf.string)],
        autograph=False,
    )
    differences = {}
    for name, file in FILES.items():
        trained_on = tf_images.conformed(tf.constant(pictures.prepare(file, options).pixels()), SHAPE, options.fit)
        differences[name] = np.abs(serve(file).numpy().astype(int) - trained_on.numpy()).mean()
    # The two resizers round differently.
    assert {name: difference for name, difference in differences.items() if difference > 2} == {}
