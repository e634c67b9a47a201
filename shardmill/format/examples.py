"""`tf.train.Example`s to and from columns, by tfx-bsl and without TensorFlow."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from tfx_bsl.coders import example_coder

from shardmill.errors import Rejected
from shardmill.format.manifest import Column
from shardmill.images import image_names
from shardmill.images.decoding import Pixels
from shardmill.images.pictures import Picture
from shardmill.targets import AnnotatedTarget
from shardmill.targets.base import Features

_IMAGE_KEYS = ("image", "image/encoded", "image_raw")
CLASS_NAME_KEY, CLASS_ID_KEY = "image/class/text", "image/class/label"
LABEL_KEYS = (CLASS_NAME_KEY, "label", CLASS_ID_KEY, "class", "target")
_ARROW_TYPES = {"int64": pa.int64(), "float": pa.float32(), "bytes": pa.large_binary()}


def encode(single: Mapping[str, pa.Array], columns: Sequence[Column], values: Sequence[list[Any]]) -> list[bytes]:
    """Returns serialised Examples. `single` has features with a value or a list for each record.

    `values` has each record's table row, with None where missing.
    """
    features = {name: _as_lists(array) for name, array in single.items()}
    encoder = example_coder.RecordBatchToExamplesEncoder()
    if not columns:
        return encoder.encode(pa.record_batch(features))

    # tfx-bsl writes a null as a feature with no value, so records are encoded with just the columns they have.
    alike: dict[tuple[int, ...], list[int]] = collections.defaultdict(list)
    for record, row in enumerate(values):
        alike[tuple(place for place, value in enumerate(row) if value is not None)].append(record)
    encoded = [b""] * len(values)
    for places, records in alike.items():
        batch = {name: array.take(records) for name, array in features.items()}
        for place in places:
            column = columns[place]
            cells = [values[record][place] if column.is_list else [values[record][place]] for record in records]
            batch[column.feature] = pa.array(cells, pa.large_list(_ARROW_TYPES[column.stored_as]))
        for record, example in zip(records, encoder.encode(pa.record_batch(batch)), strict=True):
            encoded[record] = example
    return encoded


def _as_lists(values: pa.Array) -> pa.Array:
    if pa.types.is_large_list(values.type):
        return values
    stored = values.cast(pa.large_binary()) if values.type == pa.string() else values
    return pa.LargeListArray.from_arrays(np.arange(len(values) + 1), stored)


def decode(example: bytes) -> Features:
    """Returns each feature's values as an array. Raises RuntimeError for what is not an Example."""
    features = example_coder.ExampleToNumpyDict(example)
    return {name: [] if values is None else values for name, values in features.items()}


def picture(features: Features) -> Picture:
    """Returns the image of one of our own records."""
    if "image" not in features:  # Beside boxes or a mask it is always a file, which says how many channels it has.
        payload, encoding, height, width = (features[name][0] for name in AnnotatedTarget.image_features)
        return Picture(payload, int(height), int(width), 0, encoding.decode())
    height, width, channels = (int(features[side][0]) for side in ("height", "width", "channels"))
    return Picture(features["image"][0], height, width, channels, features["encoding"][0].decode())


def _first(features: Features, *keys: str) -> object:
    return next((features[key][0] for key in keys if len(features.get(key, []))), None)


def labels(features: Features, key: str | None = None) -> list[str]:
    """Returns the labels of any tool's Example, as text. They are under `key`, or else under a usual name."""
    values: Any = next((features[name] for name in ([key] if key else LABEL_KEYS) if len(features.get(name, []))), [])
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]


def other_images(features: Features) -> list[str]:
    """Returns the features that hold an image file, besides the one that `image` reads."""
    main = next((key for key in _IMAGE_KEYS if key in features), None)
    files = {name: _first(features, name) for name in features if name != main}
    return [name for name, file in files.items() if isinstance(file, bytes) and image_names.has_image_signature(file)]


def image(features: Features) -> bytes | Pixels:
    """Returns the image file or the bare pixels of any tool's Example. Raises Rejected."""
    payload = _first(features, *_IMAGE_KEYS)
    if not isinstance(payload, bytes):
        raise Rejected(f"it has no image bytes under {' or '.join(_IMAGE_KEYS)}, only {', '.join(sorted(features))}")
    if _first(features, "encoding", "image/format") != b"raw" and image_names.has_image_signature(payload):
        return payload
    height, width = (int(str(_first(features, side, f"image/{side}") or 0)) for side in ("height", "width"))
    channels, leftover = divmod(len(payload), height * width) if height > 0 < width else (0, 0)
    if leftover or channels not in (1, 3, 4):
        raise Rejected(f"its {len(payload):,} bytes are neither an image file nor {height}x{width} 8-bit pixels")
    pixels = np.frombuffer(payload, np.uint8).reshape(height, width, channels)
    if channels < 4:
        return pixels
    opacity = pixels[..., 3:] / 255
    return np.round(pixels[..., :3] * opacity + 255 * (1 - opacity)).astype(np.uint8)
