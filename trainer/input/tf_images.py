"""Stored images to uint8 tensors of one shape, in TensorFlow. Training, `predict` and the export share this."""

import tensorflow as tf

from shardmill.images.shapes import Shape


def from_record(payload: tf.Tensor, encoding: tf.Tensor, stored_shape: tf.Tensor, shape: Shape, fit: str) -> tf.Tensor:
    """Returns the image of one record, in the model's shape."""
    pixels = tf.cond(
        encoding == "raw",
        lambda: tf.reshape(tf.io.decode_raw(payload, tf.uint8), stored_shape),
        lambda: decoded(payload),
    )
    return conformed(pixels, shape, fit)


def decoded(file: tf.Tensor) -> tf.Tensor:
    """Returns the pixels of an image file. Of several frames it returns the first."""
    # The accurate method gives the pixels that `build` saw. TensorFlow's default is a few levels off.
    pixels = tf.cond(
        tf.io.is_jpeg(file),
        lambda: tf.io.decode_jpeg(file, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_image(file, expand_animations=False),
    )
    return tf.ensure_shape(pixels, [None, None, None])


def conformed(pixels: tf.Tensor, shape: Shape, fit: str) -> tf.Tensor:
    """Returns pixels of any shape in the model's shape."""
    pixels = with_channels(sized(pixels, shape.height, shape.width, fit), shape.channels)
    return tf.ensure_shape(pixels, shape)


def with_channels(pixels: tf.Tensor, channels: int) -> tf.Tensor:
    """Returns the image in grey (1) or in colour (3)."""

    def converted() -> tf.Tensor:
        if channels == 3:
            return tf.tile(pixels, [1, 1, 3])
        return _rounded(tf.reduce_sum(tf.cast(pixels, tf.float32) * [0.299, 0.587, 0.114], -1, keepdims=True))

    return tf.cond(tf.shape(pixels)[2] == channels, lambda: pixels, converted)


def sized(pixels: tf.Tensor, height: int, width: int, fit: str) -> tf.Tensor:
    """Returns the same geometry and filter as `build --size`."""
    own, target = tf.cast(tf.shape(pixels)[:2], tf.float32), tf.constant([height, width], tf.float32)

    def resized() -> tf.Tensor:
        if fit == "pad":
            inner = tf.maximum(1.0, tf.round(own * tf.reduce_min(target / own)))
            return tf.image.resize_with_crop_or_pad(_scaled(pixels, inner, inner / own), height, width)
        ratios = target / own
        return _scaled(pixels, target, tf.fill([2], tf.reduce_max(ratios)) if fit == "crop" else ratios)

    return tf.cond(tf.reduce_all(own == target), lambda: pixels, resized)


def _scaled(pixels: tf.Tensor, size: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """Scales about the middle, with antialiasing."""
    shift = (size - tf.cast(tf.shape(pixels)[:2], tf.float32) * scale) / 2
    scaled = tf.raw_ops.ScaleAndTranslate(
        images=pixels[None], size=tf.cast(size, tf.int32), scale=scale, translation=shift, kernel_type="triangle"
    )
    return _rounded(scaled[0])


def _rounded(values: tf.Tensor) -> tf.Tensor:
    return tf.saturate_cast(values + 0.5, tf.uint8)
