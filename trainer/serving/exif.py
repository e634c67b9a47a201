"""Finds the EXIF orientation of a JPEG, PNG or WebP file, in TensorFlow's own operations."""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

_ORIENTATION_TAG = 0x0112
_ENTRY_BYTES = 12
_EXIF_PREFIX = b"Exif\0\0"
_START_OF_SCAN = b"\xff\xda"

Offset: TypeAlias = tf.Tensor | int


def piece(data: tf.Tensor, offset: Offset, size: Offset) -> tf.Tensor:
    """Returns up to `size` bytes from `offset` on. Past the end there are none."""
    start = tf.minimum(tf.cast(offset, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, tf.cast(size, tf.int64))


def number(data: tf.Tensor, offset: Offset, size: int, is_big_endian: tf.Tensor | bool) -> tf.Tensor:
    """Returns the unsigned number in `size` bytes. Past the end it is 0."""
    digits = tf.cast(tf.io.decode_raw(piece(data, offset, size), tf.uint8, fixed_length=size), tf.int64)
    weights = tf.constant([256**place for place in range(size)], tf.int64)
    return tf.reduce_sum(digits * tf.where(is_big_endian, weights[::-1], weights))


def orientation(file: tf.Tensor) -> tf.Tensor:
    """Returns the orientation, from 1 to 8. A file with none, or with broken EXIF, has 1."""
    exif = tf.case(
        [
            (tf.io.is_jpeg(file), lambda: _in_jpeg(file)),
            (piece(file, 1, 3) == b"PNG", lambda: _in_png(file)),
            (piece(file, 8, 4) == b"WEBP", lambda: _in_webp(file)),
        ],
        default=lambda: tf.constant(b""),
    )
    tiff = piece(exif, tf.where(piece(exif, 0, 6) == _EXIF_PREFIX, 6, 0), tf.strings.length(exif))
    is_big_endian = piece(tiff, 0, 2) == b"MM"
    # Only the first directory is the image's own. The second is its thumbnail's.
    directory = number(tiff, 4, 4, is_big_endian)
    end = directory + 2 + _ENTRY_BYTES * number(tiff, directory, 2, is_big_endian)
    entry = _walk(
        directory + 2,
        until=lambda at: (at >= end) | (number(tiff, at, 2, is_big_endian) == _ORIENTATION_TAG),
        length=lambda at: _ENTRY_BYTES,
    )
    found = tf.cast(number(tiff, entry + 8, 2, is_big_endian), tf.int32)
    return tf.where((entry < end) & (found >= 1) & (found <= 8), found, 1)


def _walk(start: Offset, until: Callable[[tf.Tensor], tf.Tensor], length: Callable[[tf.Tensor], Offset]) -> tf.Tensor:
    """Steps from one block of a file to the next, and returns the offset at which it stopped."""
    return tf.while_loop(lambda at: ~until(at), lambda at: [at + length(at)], [tf.cast(start, tf.int64)])[0]


def _in_jpeg(file: tf.Tensor) -> tf.Tensor:
    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return piece(file, at + 4, 6) == _EXIF_PREFIX

    def is_past_the_headers(at: tf.Tensor) -> tf.Tensor:
        return (piece(file, at, 1) != b"\xff") | (piece(file, at, 2) == _START_OF_SCAN)

    at = _walk(2, lambda at: is_exif(at) | is_past_the_headers(at), lambda at: 2 + number(file, at + 2, 2, True))
    return tf.where(is_exif(at), piece(file, at + 4, number(file, at + 2, 2, True)), b"")


def _in_png(file: tf.Tensor) -> tf.Tensor:
    def size(at: tf.Tensor) -> tf.Tensor:
        return number(file, at, 4, True)

    at = _walk(8, lambda at: tf.reduce_any(piece(file, at + 4, 4) == [b"eXIf", b""]), lambda at: 12 + size(at))
    return piece(file, at + 8, size(at))


def _in_webp(file: tf.Tensor) -> tf.Tensor:
    def size(at: tf.Tensor) -> tf.Tensor:
        return number(file, at + 4, 4, False)

    at = _walk(
        12, lambda at: tf.reduce_any(piece(file, at, 4) == [b"EXIF", b""]), lambda at: 8 + size(at) + size(at) % 2
    )
    return piece(file, at + 8, size(at))
