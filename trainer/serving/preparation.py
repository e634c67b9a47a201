"""What `build` does to an image file, in TensorFlow's own operations, because a server cannot call Python.

This is the second copy of the rules in `shardmill.images`. test_serving.py runs both on the same files.
"""

import tensorflow as tf

from shardmill.images.options import ImageOptions
from shardmill.images.shapes import Shape
from shardmill.options import width_and_height
from trainer.input import tf_images
from trainer.serving import exif


def prepared(file: tf.Tensor, options: ImageOptions, shape: Shape) -> tf.Tensor:
    """Returns the model's input for this file."""
    pixels = _upright(_over_white(_decoded(file, options.bit_depth)), exif.orientation(file))
    if options.size:
        width, height = width_and_height(options.size)
        pixels = tf_images.sized(pixels, height, width, options.fit)
    if options.channels:
        pixels = tf_images.with_channels(pixels, options.channels)
    return tf_images.conformed(pixels, shape, options.fit)


def _decoded(file: tf.Tensor, bit_depth: int) -> tf.Tensor:
    def scaled() -> tf.Tensor:
        values = tf.cast(tf.io.decode_png(file, dtype=tf.uint16), tf.int32)
        return tf.saturate_cast(values // 2 ** (bit_depth - 8), tf.uint8)

    is_opaque_16_bit_png = (exif.piece(file, 1, 3) == b"PNG") & tf.reduce_any(
        exif.piece(file, 24, 2) == [b"\x10\0", b"\x10\2"]
    )
    return tf.cond(is_opaque_16_bit_png, scaled, lambda: tf_images.decoded(file))


def _over_white(pixels: tf.Tensor) -> tf.Tensor:
    def blended() -> tf.Tensor:
        opacity = tf.cast(pixels[..., -1:], tf.float32) / 255
        return tf.cast(tf.round(tf.cast(pixels[..., :-1], tf.float32) * opacity + 255 * (1 - opacity)), tf.uint8)

    return tf.cond(tf.shape(pixels)[2] % 2 == 0, blended, lambda: pixels)


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_one_of(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == values)

    turned = tf.cond(is_one_of(5, 6, 7, 8), lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    return tf.reverse(turned, tf.boolean_mask([0, 1], [is_one_of(3, 4, 7, 8), is_one_of(2, 3, 6, 7)]))
