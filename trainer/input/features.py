"""A frozen backbone's features of each picture, which are computed once and then kept on disk."""

import contextlib
import json
import math
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
import xxhash
from numpy.typing import NDArray

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format import record_lookup
from shardmill.format.manifest import Dataset
from shardmill.images.shapes import Shape
from trainer.input import batching
from trainer.options import TrainOptions
from trainer.progress import Progress, say

COLUMNS = [*record_lookup.COLUMNS, "payload_hash", "height", "width"]  # Of the index.
_BATCH_SIZES = {"CPU": 8, "GPU": 128}  # On a CPU, a larger batch outgrows the processor's cache and is slower.
FEWEST_FOR_INT8 = 1000
_BLOCK = 1 << 20
_WAIT_SECONDS = 600  # For another trainer's write to the cache.


def cache_folder() -> Path:
    """Returns the cache's folder. Everything in it can be computed again."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shardmill")
    return Path(os.environ.get("SHARDMILL_CACHE") or usual)


def on_disk(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Returns an array that may be larger than memory. Its file vanishes with it."""
    with _explaining_errors(cache_folder()):
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            # On a full disk, writing to a hole in a mapped file would kill the process by SIGBUS.
            size = math.prod(shape) * np.dtype(dtype).itemsize
            file.writelines(bytes(min(_BLOCK, size - start)) for start in range(0, size, _BLOCK))
            file.flush()
            return np.memmap(file, dtype, "r+", shape=shape)


def precision_for(options: TrainOptions, dataset: Dataset, is_gpu: bool) -> str:
    """Returns int8 where that is known to cost no accuracy, and the time that it saves pays for converting."""
    return (
        "int8" if options.model == "photo" and not is_gpu and dataset.manifest.records >= FEWEST_FOR_INT8 else "float32"
    )


def cached_features(
    backbone: keras.Model, precision: str, dataset: Dataset, rows: pa.Table, fit: str
) -> NDArray[np.float32]:
    """Returns the features of the records for which these rows of the index stand."""
    features = on_disk((len(rows), backbone.output_shape[-1]), np.float32)
    # Raw pixels of two shapes can have the same bytes.
    keys = (rows["payload_hash"].to_numpy() ^ rows["height"].to_numpy() << 20 ^ rows["width"].to_numpy()).tolist()
    identity = _identity(backbone, fit)
    path = cache_folder() / f"features-{identity}-{precision}.sqlite"
    with _explaining_errors(path), contextlib.closing(sqlite3.connect(path, timeout=_WAIT_SECONDS)) as cache:
        cache.execute("CREATE TABLE IF NOT EXISTS features (picture INTEGER PRIMARY KEY, vector BLOB)")
        missing = []
        for place, key in enumerate(keys):
            if found := cache.execute("SELECT vector FROM features WHERE picture = ?", [key]).fetchone():
                features[place] = np.frombuffer(_checked(found[0], key), np.float32)
            else:
                missing.append(place)
        if missing:
            say(f"Running the backbone over {len(missing):,} images. {len(keys) - len(missing):,} more are cached.")
            waiting = iter(missing)
            run = _in_int8(backbone, identity) if precision == "int8" else _in_float32(backbone)
            for vectors in _compute_features(run, backbone, dataset, rows.take(missing), fit):
                with cache:  # Each batch is kept, so an interrupted run loses nothing.
                    for vector, place in zip(vectors, waiting, strict=False):
                        features[place] = vector
                        stored = _with_checksum(vector.tobytes(), keys[place])
                        cache.execute("INSERT OR REPLACE INTO features VALUES (?, ?)", [keys[place], stored])
    return features


def _with_checksum(data: bytes, key: int) -> bytes:
    """Neither SQLite nor LiteRT notices damaged numbers."""
    return data + xxhash.xxh3_64_digest(data, key)


def _checked(stored: object, key: int) -> bytes:
    if not (isinstance(stored, bytes) and stored == _with_checksum(stored[:-8], key)):
        raise sqlite3.DatabaseError("it fails its checksum")
    return stored[:-8]


def _batch_size(backbone: keras.Model) -> int:
    return _BATCH_SIZES["GPU" if "GPU" in backbone.weights[0].value.device else "CPU"]


def _in_float32(backbone: keras.Model) -> Callable[[Any], NDArray[np.float32]]:
    run = tf.function(
        lambda pixels: backbone(tf.cast(pixels, tf.float32), training=False), jit_compile=True, autograph=False
    )
    # A short batch is filled up, as another size would be compiled anew.
    return lambda images: run(np.resize(images, (_batch_size(backbone), *images.shape[1:]))).numpy()[: len(images)]


def _in_int8(backbone: keras.Model, identity: str) -> Callable[[Any], NDArray[np.float32]]:
    from trainer.input import quantized

    path = cache_folder() / f"backbone-{identity}.tflite"
    with _explaining_errors(path):
        if not path.exists():
            with Progress("Converting the backbone to 8 bits"):
                storage.write(str(path), _with_checksum(quantized.convert(backbone), 0))
        return quantized.runner(_checked(path.read_bytes(), 0))


def _compute_features(
    run: Callable[[Any], NDArray[np.float32]], backbone: keras.Model, dataset: Dataset, rows: pa.Table, fit: str
) -> Iterator[NDArray[np.float32]]:
    with Progress("Features", len(rows)) as progress:
        for images in batching.images_at(dataset, rows, Shape(*backbone.input_shape[1:]), fit, _batch_size(backbone)):
            yield run(images)
            progress.advance(len(images))


def _identity(backbone: keras.Model, fit: str) -> str:
    """Follows the weights and not the name, which may come to mean another model."""
    scaling = [(layer.scale, layer.offset) for layer in backbone.layers if isinstance(layer, keras.layers.Rescaling)]
    digest = xxhash.xxh3_128(json.dumps([backbone.input_shape, backbone.output_shape, fit, scaling]).encode())
    for weight in backbone.weights:
        digest.update(weight.numpy().astype(np.float16).tobytes())  # Saving and loading may change the last digits.
    return digest.hexdigest()


@contextlib.contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise ShardmillError(
            f"The cache at {path} cannot be used ({error}). Delete it if it is damaged, or set SHARDMILL_CACHE to a "
            "folder that is writable and has room."
        ) from None
