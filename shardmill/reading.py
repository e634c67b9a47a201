"""A dataset as batches of NumPy arrays, with no TensorFlow, for PyTorch and JAX."""

import collections
import heapq
import itertools
import os
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardmill.errors import UsageError
from shardmill.format import columns, examples, tfrecord
from shardmill.format.manifest import Dataset, Manifest, Shard
from shardmill.images import pictures, shapes
from shardmill.images.decoding import Pixels
from shardmill.options import image_size as side_or_sides
from shardmill.options import parsed, whole_number

BUFFER_BYTES = 256_000_000  # Of the records that one worker shuffles at a time.
_OPEN_SHARDS = 8
_TYPES: dict[str, Any] = {"int64": np.int64, "float": np.float32, "bytes": object}


class _Piece(NamedTuple):
    shard: Shard
    start: int
    stop: int


class Reader:
    """The batches of one split. Making one checks that its shards are whole, and fixes the version that it reads.

    `data` is a dataset's folder, or one version such as `DIR/v3`. A batch is (uint8 NHWC images, targets). With
    one name as `columns`, that column takes the place of the labels, and with a list of names a dict does. By default
    only `train` is shuffled. A Reader can be pickled, so it may be made once and handed to worker processes.
    """

    def __init__(
        self,
        data: str | os.PathLike[str],
        split: str = "train",
        *,
        batch_size: int = 128,
        image_size: int | str | None = None,
        shuffle: bool | None = None,
        seed: int = 0,
        columns: str | Sequence[str] | None = None,
        drop_remainder: bool = False,
    ) -> None:
        self._dataset = Dataset.open(data)
        self._split = self._dataset.checked_split(split)
        self._batch_size = parsed("batch_size", batch_size, whole_number(1))
        self._shuffle, self._seed = split == "train" if shuffle is None else shuffle, seed
        self._drop_remainder, self._epoch = drop_remainder, 0
        size = None if image_size is None else parsed("image_size", image_size, side_or_sides)
        self._batcher = _Batcher(self._dataset.manifest, size, columns)

    @property
    def class_names(self) -> list[str]:
        """The name of each label, at the position that is its id."""
        return list(self._dataset.manifest.labels)

    def __iter__(self) -> Iterator[Any]:
        """Returns the next epoch, starting with 0."""
        self._epoch += 1
        return self.batches(self._epoch - 1)

    def __len__(self) -> int:
        """Returns the number of batches in one epoch of one worker."""
        full, remainder = divmod(self._split.records, self._batch_size)
        return full + bool(remainder and not self._drop_remainder)

    def batches(
        self, epoch: int = 0, *, rank: int = 0, ranks: int = 1, worker: int = 0, workers: int = 1
    ) -> Iterator[Any]:
        """Returns one worker's share of an epoch. Together the workers of all ranks give each record once.

        With `drop_remainder` every rank gives the same number of full batches, as training on several devices needs.
        """
        if not (0 <= rank < ranks and 0 <= worker < workers):
            raise UsageError(f"There is no worker {worker} of {workers} in rank {rank} of {ranks}. Both count from 0.")
        share, total = rank * workers + worker, self._split.records
        if self._drop_remainder:
            if not (per_rank := total // ranks // self._batch_size):
                raise UsageError(
                    f"{total:,} records do not fill a batch of {self._batch_size:,} in each of {ranks} ranks. Give a "
                    "smaller batch_size, or leave out drop_remainder."
                )
            start, stop = (per_rank * end // workers * self._batch_size for end in (share, share + 1))
        else:
            start, stop = (total * end // (ranks * workers) for end in (share, share + 1))
        pieces = self._pieces(start, stop, random.Random(f"{self._seed} {epoch}"))
        if self._shuffle:
            records = self._shuffled(self._mixed(pieces), random.Random(f"{self._seed} {epoch} {share}"))
        else:
            records = itertools.chain.from_iterable(map(self._read, pieces))
        return map(self._batcher.batch, iter(lambda: list(itertools.islice(records, self._batch_size)), []))

    def _pieces(self, start: int, stop: int, draw: random.Random) -> list[_Piece]:
        """Returns the parts of shards that hold the records from `start` to `stop`. All workers share one order."""
        shards = draw.sample(self._split.shards, len(self._split.shards)) if self._shuffle else self._split.shards
        # Starting anywhere, and going round, changes which records a rank gets even if there is only one shard.
        shards, origin = shards * 2, draw.randrange(self._split.records) if self._shuffle else 0
        firsts = itertools.accumulate((shard.records for shard in shards), initial=-origin)
        pieces = (
            _Piece(shard, max(0, start - first), min(shard.records, stop - first))
            for shard, first in zip(shards, firsts, strict=False)
        )
        return [piece for piece in pieces if piece.start < piece.stop]

    def _mixed(self, pieces: list[_Piece]) -> Iterator[bytes]:
        """Reads several lanes of shards side by side, each at the pace that spreads it over the whole epoch."""

        def timed(lane: list[_Piece]) -> Iterator[tuple[float, bytes]]:
            count = sum(piece.stop - piece.start for piece in lane)
            records = itertools.chain.from_iterable(map(self._read, lane))
            return (((place + 0.5) / count, record) for place, record in enumerate(records))

        lanes = collections.defaultdict(list)
        for number, piece in enumerate(pieces):
            lanes[piece.shard.addition or -(number % _OPEN_SHARDS)].append(piece)  # Each night's shards have their own.
        return (record for _, record in heapq.merge(*map(timed, lanes.values())))

    def _read(self, piece: _Piece) -> Iterator[bytes]:
        records = tfrecord.read(self._dataset.path(piece.shard.path), piece.shard.records)
        try:
            yield from itertools.islice(records, piece.start, None if piece.stop == piece.shard.records else piece.stop)
        except (tfrecord.DamagedFile, FileNotFoundError):
            self._dataset.refuse_damage(self._split, checksum=False)  # It may have been pruned.
            raise

    def _shuffled(self, records: Iterator[bytes], draw: random.Random) -> Iterator[bytes]:
        buffer = list(itertools.islice(records, max(1, int(BUFFER_BYTES / self._split.record_bytes))))
        for record in records:
            place = draw.randrange(len(buffer))
            yield buffer[place]
            buffer[place] = record
        draw.shuffle(buffer)
        yield from buffer


class _Batcher:
    """Turns serialised records into arrays."""

    def __init__(self, manifest: Manifest, image_size: str | None, wanted: columns.Wanted) -> None:
        self._manifest, self._wanted, self._features = manifest, wanted, columns.chosen(manifest, wanted)
        self._shape = columns.batch_shape(manifest, image_size)

    def batch(self, records: list[bytes]) -> Any:
        decoded = list(map(examples.decode, records))
        images = np.stack([self._image(features, self._shape) for features in decoded]) if self._shape else None
        values = {name: self._column(feature, decoded) for name, feature in self._features.items()}
        return columns.arranged(self._manifest, self._wanted, images, values)

    def _image(self, features: examples.Features, shape: shapes.Shape) -> Pixels:
        fitted = pictures.fit(
            examples.picture(features).pixels(), shape.width, shape.height, self._manifest.options["fit"]
        )
        return pictures.with_channels(fitted, shape.channels)

    def _column(self, feature: str, decoded: list[examples.Features]) -> object:
        """Returns one feature of a batch as an array. A column of lists stays a list, with an array for each record."""
        if columns.is_target(self._manifest, feature):
            return columns.target_batch(self._manifest, decoded, self._shape, self._manifest.options["fit"])
        kind, cells = self._manifest.schema[feature], [features.get(feature, []) for features in decoded]
        if any(column.is_list for column in self._manifest.columns if column.feature == feature):
            return [np.array(cell, _TYPES[kind]) for cell in cells]
        return np.array([cell[0] if len(cell) else columns.MISSING[kind] for cell in cells], _TYPES[kind])
