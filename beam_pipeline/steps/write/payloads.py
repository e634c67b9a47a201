"""Fetches the stored bytes of images and annotations: new ones from staging, unchanged ones from the earlier shards."""

from collections.abc import Generator

import numpy as np

from beam_pipeline.job import Job
from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows
from shardmill.errors import ShardmillError
from shardmill.format import examples, tfrecord
from shardmill.targets import AnnotatedTarget


def staged(job: Job, table: Rows, kind: str) -> list[bytes]:
    """Returns each row's `payload` or `values` from staging. They are empty where the row has none there."""
    is_staged = ~rows.isin(table, f"{kind}_file", "")
    places = table.select([f"{kind}_file", f"{kind}_offset", f"{kind}_size"]).filter(is_staged)
    found = iter(job.staging.read(rows.tuples(places, *places.column_names)))
    return [next(found) if is_there else b"" for is_there in is_staged.tolist()]


class Payloads:
    """Rows must be asked for by ascending `order`, which is also their order in the earlier shards.

    So of each earlier split, one main shard and one of each addition are open at a time, however many are merged.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._readers: dict[tuple[str, int], _ForwardReader] = {}
        self._additions = {shard.path: shard.addition for shard in job.previous.shards} if job.previous else {}

    def fetch(self, table: Rows) -> tuple[list[bytes], list[bytes]]:
        """Returns the payload of each row, and its boxes or mask if the target has those."""
        target, images = self._job.source.target, staged(self._job, table, "payload")
        annotations = staged(self._job, table, "values") if isinstance(target, AnnotatedTarget) else []
        earlier = np.flatnonzero(rows.isin(table, "payload_file", ""))
        places = rows.tuples(table.take(earlier), "shard", "place", "payload_hash", "values_hash")
        for row, (shard, place, payload_hash, values_hash) in zip(earlier.tolist(), places, strict=True):
            features = self._record(shard, place)
            images[row] = self._checked(examples.picture(features).payload, payload_hash, shard)
            if isinstance(target, AnnotatedTarget) and not annotations[row]:
                annotations[row] = self._checked(target.stored_value(features), values_hash, shard)
        return images, annotations

    def _record(self, shard: str, place: int) -> examples.Features:
        run = shard.rpartition("/")[0], self._additions[shard]
        if run not in self._readers:
            self._readers[run] = _ForwardReader(self._job)
        try:
            return self._readers[run].record_at(shard, place)
        except (tfrecord.DamagedFile, StopIteration):
            raise self._changed(shard) from None

    def _checked(self, data: bytes, expected_hash: int, shard: str) -> bytes:
        if rows.hash_bytes(data) != expected_hash:
            raise self._changed(shard)
        return data

    def _changed(self, shard: str) -> ShardmillError:
        return ShardmillError(
            f"{self._job.path(shard)} no longer holds what was written to it. Build with --reread to take "
            "every image from the input again; splits are kept."
        )

    def close(self) -> None:
        """Closes the earlier shards."""
        for reader in self._readers.values():
            reader.close()


class _ForwardReader:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._records: Generator[bytes, None, None] | None = None
        self._shard, self._place, self._record = "", -1, b""

    def record_at(self, shard: str, place: int) -> examples.Features:
        if self._records is None or shard != self._shard or place < self._place:
            self.close()
            self._records, self._shard, self._place = tfrecord.read(self._job.path(shard)), shard, -1
        while self._place < place:
            self._place, self._record = self._place + 1, next(self._records)
        return examples.decode(self._record)

    def close(self) -> None:
        if self._records:
            self._records.close()
