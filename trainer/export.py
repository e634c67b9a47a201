"""`export`: a SavedModel for TF Serving that takes image files and gives label names."""

import json
import tempfile

import keras
import tensorflow as tf

from shardmill import pictures, storage
from shardmill.errors import ShardmillError
from shardmill.image_options import ImageOptions
from shardmill.options import width_and_height
from trainer import runs, saving, tf_images
from trainer.recipe import Shape

_EXIF_BYTES = 1 << 16
# An EXIF entry for the orientation, up to its value: big-endian, then little-endian.
_ORIENTATION_ENTRIES = (b"\x01\x12\x00\x03\x00\x00\x00\x01\x00", b"\x12\x01\x03\x00\x01\x00\x00\x00")


def export(run: runs.Run, folder: str) -> None:
    if any(storage.at(folder).children(folder)) or storage.at(folder).stat(folder):
        raise ShardmillError(
            f"{folder} exists and is not empty. Give a new --output; TF Serving takes the highest number."
        )
    record, model = run.record, saving.read_model(run)
    options, shape = ImageOptions(**record.image_options), Shape(*record.input_shape)

    def from_pixels(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = model(tf.cast(pixels, tf.float32), training=False)
        return {"label": tf.gather(record.labels, tf.argmax(probabilities, axis=1)), "probabilities": probabilities}

    def from_files(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        signature = tf.TensorSpec(shape, tf.uint8)
        return from_pixels(
            tf.map_fn(lambda file: _prepared(file, options, shape), image_bytes, fn_output_signature=signature)
        )

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", from_files, [tf.TensorSpec([None], tf.string, "image_bytes")])
    archive.add_endpoint("pixels", from_pixels, [tf.TensorSpec([None, *shape], tf.uint8, "pixels")])
    with tempfile.TemporaryDirectory() as local:
        archive.write_out(local, verbose=False)
        storage.write(f"{local}/assets.extra/labels.json", json.dumps(record.labels).encode())
        runs.copy_files(local, folder)


def _prepared(file: tf.Tensor, options: ImageOptions, shape: Shape) -> tf.Tensor:
    """The steps of `build`, in TensorFlow's own operations, since a server cannot call Python."""
    pixels = _over_white(tf_images.decoded(file))
    pixels = tf.cond(tf.io.is_jpeg(file), lambda: _upright(pixels, _orientation(file)), lambda: pixels)
    if options.size:
        width, height = width_and_height(options.size)
        own_size, pixels = tf.shape(pixels)[:2], tf_images.sized(pixels, height, width, options.fit)
        if pictures.encoding_for(options, width * height, lossy=True) == "jpeg":
            is_stored_anew = tf.io.is_jpeg(file) & tf.reduce_any(own_size != [height, width])
            pixels = tf.cond(is_stored_anew, lambda: _through_jpeg(pixels, options.quality), lambda: pixels)
    return tf_images.conformed(pixels, shape, options.fit)


def _through_jpeg(pixels: tf.Tensor, quality: int) -> tf.Tensor:
    return tf_images.decoded(tf.io.encode_jpeg(pixels, quality=quality))


def _over_white(pixels: tf.Tensor) -> tf.Tensor:
    def blended() -> tf.Tensor:
        opacity = tf.cast(pixels[..., -1:], tf.float32) / 255
        return tf.cast(tf.round(tf.cast(pixels[..., :-1], tf.float32) * opacity + 255 * (1 - opacity)), tf.uint8)

    return tf.cond(tf.shape(pixels)[2] % 2 == 0, blended, lambda: pixels)


def _orientation(file: tf.Tensor) -> tf.Tensor:
    start = tf.io.decode_raw(tf.strings.substr(file, 0, _EXIF_BYTES), tf.uint8)
    last = tf.size(start) - 10
    values = tf.zeros([last], tf.uint8)
    for entry in _ORIENTATION_ENTRIES:
        found = tf.reduce_all([start[offset : offset + last] == byte for offset, byte in enumerate(entry)], axis=0)
        values = tf.where(found, start[len(entry) : len(entry) + last], values)
    return tf.cast(tf.concat([tf.boolean_mask(values, values > 0), [1]], 0)[0], tf.int32)


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_one_of(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == values)

    turned = tf.cond(is_one_of(5, 6, 7, 8), lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    return tf.reverse(turned, tf.boolean_mask([0, 1], [is_one_of(3, 4, 7, 8), is_one_of(2, 3, 6, 7)]))
