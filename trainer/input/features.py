"""A frozen backbone's features of each image, which are computed once and then kept on disk."""

import json
import math
import os
import sqlite3
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import loky
import numpy as np
import pyarrow as pa
import tensorflow as tf
import xxhash
from numpy.typing import NDArray

from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Dataset
from shardmill.images.shapes import Shape
from shardmill.options import positive_number
from shardmill.text import size_text
from trainer.input import batching, truths
from trainer.input.disk_arrays import Rows, cache_folder, explaining_errors, on_disk
from trainer.objectives import OBJECTIVES
from trainer.options import TrainOptions
from trainer.progress import Progress, say

COLUMNS = [*truths.COLUMNS, "payload_hash"]  # Of the index.
_BATCH_SIZES = {"CPU": 8, "GPU": 128}  # On a CPU, a larger batch outgrows the processor's cache and is slower.
_LARGE_INPUT = 100_000  # Pixels. A transformer's attention over so many needs much memory for each image.
_DEFAULT_GIGABYTES = 20
_WAIT_SECONDS = 600  # For another trainer's write to the cache.


def precision_for(options: TrainOptions, dataset: Dataset, is_gpu: bool) -> str:
    """Returns int8 where that is known to cost no accuracy, and the time that it saves pays for converting."""
    pays = dataset.manifest.records >= OBJECTIVES[dataset.manifest.target].budget.fewest_for_int8
    return "int8" if options.model == "photo" and not is_gpu and pays else "float32"


def cached_features(
    backbone: keras.Model, precision: str, dataset: Dataset, rows: pa.Table, fit: str
) -> NDArray[Any] | Rows:
    """Returns the features of the records for which these rows of the index stand.

    A grid of features is stored in 16 bits, and is read from the cache each time that it is needed.
    """
    shape = backbone.output_shape[1:]
    dtype = np.dtype(np.float16 if len(shape) > 1 else np.float32)
    # Raw pixels of two shapes can have the same bytes.
    keys = (rows["payload_hash"].to_numpy() ^ rows["height"].to_numpy() << 20 ^ rows["width"].to_numpy()).tolist()
    identity = _identity(backbone, fit)
    path = cache_folder() / f"features-{identity}-{precision}.sqlite"
    with explaining_errors(path):
        cache, missing = _opened_with_room(path, keys, math.prod(shape) * dtype.itemsize, dataset.manifest.records)
        if missing:
            say(f"Running the backbone over {len(missing):,} images. {len(keys) - len(missing):,} more are cached.")
            waiting = iter(missing)
            for batch in _compute_features(backbone, identity, precision, dataset, rows.take(missing), fit):
                with cache:  # Each batch is kept, so an interrupted run loses nothing.
                    for one, place in zip(batch, waiting, strict=False):
                        stored = _with_checksum(one.astype(dtype).tobytes(), keys[place])
                        cache.execute("INSERT OR REPLACE INTO features VALUES (?, ?)", [keys[place], stored])

    def read(place: int) -> NDArray[Any]:
        with explaining_errors(path):
            (stored,) = cache.execute("SELECT vector FROM features WHERE image = ?", [keys[place]]).fetchone()
            return np.frombuffer(_checked(stored, keys[place]), dtype).reshape(shape)

    weakref.finalize(read, cache.close)
    if len(shape) > 1:
        return Rows(read, len(keys))
    vectors = on_disk((len(keys), *shape), dtype)
    for place in range(len(keys)):
        vectors[place] = read(place)
    return vectors


def _opened_with_room(
    path: Path, keys: list[int], row_bytes: int, records: int
) -> tuple[sqlite3.Connection, list[int]]:
    """Opens one backbone's cache, and returns it with the places of the keys that it lacks.

    The files that were used longest ago are deleted until those keys fit within the bound, and this one last of all.
    """
    gigabytes = os.environ.get("SHARDMILL_CACHE_GB", _DEFAULT_GIGABYTES)
    try:
        bound = positive_number(str(gigabytes)) * 1e9
    except ValueError:
        raise UsageError(f"SHARDMILL_CACHE_GB={gigabytes} is not a number of gigabytes, such as 50.") from None
    if records * row_bytes > bound:
        raise ShardmillError(
            f"The features of {records:,} images take {size_text(records * row_bytes)}, and the cache at "
            f"{cache_folder()} may hold {size_text(bound)}. Set SHARDMILL_CACHE_GB to more, give a smaller "
            "--image_size, or train on a GPU with --freeze=false, which needs no cache."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    cache = sqlite3.connect(path, timeout=_WAIT_SECONDS, check_same_thread=False)
    cache.execute("CREATE TABLE IF NOT EXISTS features (image INTEGER PRIMARY KEY, vector BLOB)")
    path.touch()
    query = "SELECT 1 FROM features WHERE image = ?"
    missing = [place for place, key in enumerate(keys) if not cache.execute(query, [key]).fetchone()]
    files = sorted(path.parent.glob("features-*.sqlite"), key=lambda file: (file == path, file.stat().st_mtime))
    while missing and files and sum(file.stat().st_size for file in files) + len(missing) * row_bytes > bound:
        if files == [path] and not cache.execute("SELECT 1 FROM features").fetchone():
            break
        files.pop(0).unlink()  # A trainer that has it open goes on reading it.
    if files:
        return cache, missing
    cache.close()
    return _opened_with_room(path, keys, row_bytes, records)


def _with_checksum(data: bytes, key: int) -> bytes:
    """Neither SQLite nor LiteRT notices damaged numbers."""
    return data + xxhash.xxh3_64_digest(data, key)


def _checked(stored: object, key: int) -> bytes:
    if not (isinstance(stored, bytes) and stored == _with_checksum(stored[:-8], key)):
        raise sqlite3.DatabaseError("it fails its checksum")
    return stored[:-8]


def _batch_size(backbone: keras.Model) -> int:
    usual = _BATCH_SIZES["GPU" if "GPU" in backbone.weights[0].value.device else "CPU"]
    return usual // 8 if math.prod(backbone.input_shape[1:3]) > _LARGE_INPUT else usual


def _in_float32(backbone: keras.Model) -> Callable[[Any], NDArray[np.float32]]:
    run = tf.function(
        lambda pixels: backbone(tf.cast(pixels, tf.float32), training=False), jit_compile=True, autograph=False
    )
    # A short batch is filled up, as another size would be compiled anew.
    return lambda images: run(np.resize(images, (_batch_size(backbone), *images.shape[1:]))).numpy()[: len(images)]


def _in_int8(backbone: keras.Model, identity: str) -> Callable[[Any], NDArray[np.float32]]:
    from trainer.input import quantized

    path = cache_folder() / f"backbone-{identity}.tflite"
    with explaining_errors(path):
        if not path.exists():
            with Progress("Converting the backbone to 8 bits"):
                storage.write(str(path), _with_checksum(quantized.convert(backbone), 0))
        return quantized.runner(_checked(path.read_bytes(), 0))


def _compute_features(
    backbone: keras.Model, identity: str, precision: str, dataset: Dataset, rows: pa.Table, fit: str
) -> Iterator[NDArray[np.float32]]:
    if precision == "int8":  # Each core takes whole images, so a batch needs some for every core.
        run, batch_size = _in_int8(backbone, identity), 4 * loky.cpu_count()
    else:
        run, batch_size = _in_float32(backbone), _batch_size(backbone)
    with Progress("Features", len(rows)) as progress:
        for images in batching.images_at(dataset, rows, Shape(*backbone.input_shape[1:]), fit, batch_size):
            yield run(images)
            progress.advance(len(images))


def _identity(backbone: keras.Model, fit: str) -> str:
    """Follows the weights and not the name, which may come to mean another model."""
    scaling = [(layer.scale, layer.offset) for layer in backbone.layers if isinstance(layer, keras.layers.Rescaling)]
    digest = xxhash.xxh3_128(json.dumps([backbone.input_shape, backbone.output_shape, fit, scaling]).encode())
    for weight in backbone.weights:
        digest.update(weight.numpy().astype(np.float16).tobytes())  # Saving and loading may change the last digits.
    return digest.hexdigest()
