"""A split's serialized records as a tf.data.Dataset, and the checks that its shards are whole."""

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf
from numpy.typing import NDArray

from shardmill import storage
from shardmill.format import index, record_lookup, tfrecord
from shardmill.format.manifest import Dataset, Shard

MEMORY_BYTES = 512_000_000  # A split that fits is cached and shuffled whole. Otherwise this bounds the buffer.
_PARALLEL_SHARDS = 8


class SplitReader:
    """One split of a dataset, less the records that a mask `left_out` marks. Making one checks the shards."""

    def __init__(self, dataset: Dataset, name: str, left_out: NDArray[np.bool_] | None = None) -> None:
        self.dataset, self.name, self.split = dataset, name, dataset.checked_split(name)
        self._left_out = left_out
        self.count = self.split.records - (0 if left_out is None else int(left_out.sum()))
        self._skipped = collections.defaultdict[str, list[int]](list)  # The places in each shard.
        if left_out is not None:
            for row in index.split_rows(dataset, name, record_lookup.COLUMNS).filter(left_out).to_pylist():
                self._skipped[row["shard"]].append(row["place"])
        self.buffer_records = max(1, min(self.count, int(MEMORY_BYTES / self.split.record_bytes)))
        self._block = max(1, min(64, self.buffer_records // 1000))
        self._cached = self._read().cache() if self.buffer_records == self.count else None

    def rows(self, columns: Sequence[str]) -> pa.Table:
        """Returns these columns of the index for its records."""
        rows = index.split_rows(self.dataset, self.name, columns)
        return rows if self._left_out is None else rows.filter(~self._left_out)

    def in_order(self) -> tf.data.Dataset:
        """Returns every record, in the same order each time."""
        return self._read() if self._cached is None else self._cached

    def first(self, count: int) -> tf.data.Dataset:
        """Returns the first records, without filling the cache."""
        return self._read().take(count)

    def shuffled(self, seed: int | tf.Tensor | None, anew_each_pass: bool) -> tf.data.Dataset:
        """Returns every record, shuffled as widely as the memory allows."""
        records = self._cached
        if records is None:
            records = self._read(lambda shards: shards.shuffle(len(self.split.shards), seed, anew_each_pass))
        return records.shuffle(self.buffer_records, seed, anew_each_pass)

    def _read(self, arrange: Callable[[tf.data.Dataset], tf.data.Dataset] = lambda shards: shards) -> tf.data.Dataset:
        """Reads the shards.

        Incremental shards are spread evenly among the main ones, since their records may differ.
        """
        runs = [list(shards) for _, shards in itertools.groupby(self.split.shards, lambda shard: shard.addition)]
        blocks, *added = (self._blocks(shards, arrange) for shards in runs)
        if added:
            counts = [sum(math.ceil(shard.records / self._block) for shard in shards) for shards in runs]
            times = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
            turns = np.repeat(np.arange(len(runs)), counts)[np.argsort(times, kind="stable")]
            blocks = tf.data.Dataset.choose_from_datasets(
                [blocks, *added], tf.data.Dataset.from_tensor_slices(turns), False
            )
        return blocks.unbatch().apply(tf.data.experimental.assert_cardinality(self.count))

    def _blocks(self, shards: list[Shard], arrange: Callable[[tf.data.Dataset], tf.data.Dataset]) -> tf.data.Dataset:
        """Returns records in small blocks, since handing single ones between threads costs more than reading them."""
        skipped = tf.ragged.constant([self._skipped[shard.path] for shard in shards], tf.int64, ragged_rank=1)
        files = [self.dataset.path(shard.path) for shard in shards], [shard.records for shard in shards], skipped
        at_once = 1 if shards[0].addition else min(_PARALLEL_SHARDS, len(shards))
        arranged = arrange(tf.data.Dataset.from_tensor_slices(files))
        return arranged.interleave(self._read_shard, at_once, num_parallel_calls=at_once, deterministic=True)

    def _read_shard(self, path: tf.Tensor, count: tf.Tensor, skipped: tf.Tensor) -> tf.data.Dataset:
        if storage.is_remote(self.dataset.root):
            # TensorFlow cannot read s3://. It reads gs:// only on Linux, and without the client's configuration.
            records = tf.data.Dataset.from_generator(
                lambda name: tfrecord.read(name.decode()), args=[path], output_signature=tf.TensorSpec([], tf.string)
            )
        else:
            records = tf.data.TFRecordDataset(path, self.dataset.manifest.compression.upper().replace("NONE", ""))
        # A compressed shard that was cut between two records reads without an error.
        records = records.apply(tf.data.experimental.assert_cardinality(tf.cast(count, tf.int64)))
        if self._left_out is None:
            return records.batch(self._block)
        blocks = records.enumerate().batch(self._block)
        return blocks.map(lambda places, block: block[tf.reduce_all(places[:, None] != skipped, axis=1)])

    @contextlib.contextmanager
    def naming_damage(self) -> Iterator[None]:
        """Turns TensorFlow's read errors into one that names the damaged shard."""
        try:
            yield
        except tf.errors.OpError:
            self.dataset.refuse_damage(self.split, checksum=True)
            raise
