"""Fetches the stored bytes of images: new ones from staging, unchanged ones from the earlier shards."""

import itertools
from collections.abc import Generator

from beam_pipeline.job import Job
from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows
from shardmill.errors import ShardmillError
from shardmill.format import examples, tfrecord


class Payloads:
    """Rows must be asked for by ascending `order`, which is also their order in the earlier shards.

    So of each earlier split, one main shard and one of each addition are open at a time, however many are merged.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._readers: dict[tuple[str, int], _ForwardReader] = {}
        self._additions = {shard.path: shard.addition for shard in job.previous.shards} if job.previous else {}

    def fetch(self, table: Rows) -> list[bytes]:
        """Returns the payload of each row."""
        is_earlier = rows.isin(table, "payload_file", "")
        staged = self._job.staging.read(
            rows.tuples(table.filter(~is_earlier), "payload_file", "payload_offset", "payload_size")
        )
        if not is_earlier.any():
            return staged
        places = rows.tuples(table.filter(is_earlier), "shard", "place", "payload_hash")
        earlier, new = itertools.starmap(self._earlier, places), iter(staged)
        return [next(earlier if from_shard else new) for from_shard in is_earlier]

    def _earlier(self, shard: str, place: int, payload_hash: int) -> bytes:
        run = shard.rpartition("/")[0], self._additions[shard]
        if run not in self._readers:
            self._readers[run] = _ForwardReader(self._job)
        try:
            payload = self._readers[run].image_at(shard, place)
        except (tfrecord.DamagedFile, StopIteration):
            payload = b""
        if rows.hash_bytes(payload) != payload_hash:
            raise ShardmillError(
                f"{self._job.path(shard)} no longer holds what was written to it. Build with --reread to take "
                "every image from the input again; splits are kept."
            )
        return payload

    def close(self) -> None:
        """Closes the earlier shards."""
        for reader in self._readers.values():
            reader.close()


class _ForwardReader:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._records: Generator[bytes, None, None] | None = None
        self._shard, self._place, self._record = "", -1, b""

    def image_at(self, shard: str, place: int) -> bytes:
        if self._records is None or shard != self._shard or place < self._place:
            self.close()
            self._records, self._shard, self._place = tfrecord.read(self._job.path(shard)), shard, -1
        while self._place < place:
            self._place, self._record = self._place + 1, next(self._records)
        return examples.decode(self._record)["image"][0]

    def close(self) -> None:
        if self._records:
            self._records.close()
