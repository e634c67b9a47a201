"""Fetches the stored bytes of images and annotations: new ones from staging, unchanged ones from the earlier shards."""

from collections.abc import Generator

import numpy as np

from beam_pipeline.job import Job
from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows
from shardmill.errors import ShardmillError
from shardmill.format import examples, tfrecord


def staged(job: Job, table: Rows, kind: str) -> list[bytes]:
    """Returns each row's `payload`, `cells` or `fitted` annotation from staging, or empty bytes if it has none."""
    is_staged = ~rows.isin(table, f"{kind}_file", "")
    if not is_staged.any():
        return [b""] * len(table)
    places = table.select([f"{kind}_file", f"{kind}_offset", f"{kind}_size"]).filter(is_staged)
    found = iter(job.staging.read(rows.tuples(places, *places.column_names)))
    return [next(found) if is_there else b"" for is_there in is_staged.tolist()]


class Payloads:
    """Rows must be asked for by ascending `order`, which is also their order in the earlier shards.

    So of each earlier split, one main shard and one of each night's incremental shards are open at a time,
    however many are merged.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._readers: dict[tuple[str, int], _ForwardReader] = {}
        self._additions = {shard.path: shard.addition for shard in job.previous.shards} if job.previous else {}

    def fetch(self, table: Rows) -> tuple[list[bytes], list[bytes]]:
        """Returns the payload of each row, and its boxes or mask if the target has those."""
        images, annotations = staged(self._job, table, "payload"), staged(self._job, table, "fitted")
        earlier = np.flatnonzero(rows.isin(table, "payload_file", ""))
        places = rows.tuples(table.take(earlier), "earlier_shard", "earlier_place", "payload_hash", "fitted_hash")
        for row, (shard, place, payload_hash, fitted_hash) in zip(earlier.tolist(), places, strict=True):
            features = self._record(shard, place)
            images[row] = self._checked(examples.picture(features).payload, payload_hash, shard)
            if fitted_hash and not annotations[row]:
                annotations[row] = self._checked(self._job.target.stored_annotation(features), fitted_hash, shard)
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
