"""Fetches the stored bytes of images: new ones from staging, unchanged ones from the earlier shards."""

import itertools
from collections.abc import Generator

from beam_pipeline import examples, rows
from beam_pipeline.job import Job
from beam_pipeline.rows import Rows
from shardmill import tfrecord
from shardmill.errors import ShardmillError


class Payloads:
    """Rows must be asked for in the order of their keys, which is also their order in any earlier shard."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._readers: dict[str, _ForwardReader] = {}

    def of(self, table: Rows) -> list[bytes]:
        is_earlier = rows.having(table, "payload_file", "")
        staged = self._job.staging.read(
            rows.tuples(table.filter(~is_earlier), "payload_file", "payload_offset", "payload_size")
        )
        if not is_earlier.any():
            return staged
        earlier = itertools.starmap(
            self._earlier, rows.tuples(table.filter(is_earlier), "shard", "place", "payload_hash")
        )
        new = iter(staged)
        return [next(earlier if from_shard else new) for from_shard in is_earlier]

    def _earlier(self, shard: str, place: int, payload_hash: int) -> bytes:
        if shard not in self._readers:
            self._readers[shard] = _ForwardReader(self._job.path(shard))
        try:
            payload = self._readers[shard].image_at(place)
        except (tfrecord.DamagedFile, StopIteration):
            payload = b""
        if rows.hash_bytes(payload) != payload_hash:
            raise ShardmillError(
                f"{self._job.path(shard)} no longer holds what was written to it. Build with --reread to take "
                "every image from the input again; splits are kept."
            )
        return payload

    def close(self) -> None:
        for reader in self._readers.values():
            reader.records.close()


class _ForwardReader:
    def __init__(self, path: str) -> None:
        self.records: Generator[bytes, None, None] = tfrecord.read(path)
        self._place, self._record = -1, b""

    def image_at(self, place: int) -> bytes:
        while self._place < place:
            self._place, self._record = self._place + 1, next(self.records)
        return examples.decode(self._record)["image"][0]
