"""The members of archives as a hash table in staging, in which a worker finds a name with two small reads."""

import dataclasses
import io
from collections.abc import Iterable

import msgpack
import numpy as np

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import File
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """Its file has the offset of each bucket in 8 bytes, and then the members of each bucket."""

    staging: Staging
    name: str
    buckets: int

    @classmethod
    def of(cls, files: Iterable[File], staging: Staging) -> "Catalogue":
        """Writes the catalogue. That takes about 150 bytes of memory for each file."""
        packed, hashes = list[bytes](), [np.zeros(0, np.int64)]
        for chunk in base.chunks(files, base.CHUNK_ROWS):
            packed += map(msgpack.packb, chunk)
            hashes.append(rows.hashes([file.source for file in chunk]))
        count = len(packed) + 1
        buckets, sizes = np.concatenate(hashes) % count, np.fromiter(map(len, packed), np.int64, len(packed))
        with staging.create() as (name, file):
            offsets = 8 * (count + 1) + np.r_[0, np.bincount(buckets, sizes, count).cumsum()]
            file.write(offsets.astype("<i8").tobytes())
            file.writelines(map(packed.__getitem__, np.argsort(buckets, kind="stable")))
        return cls(staging, name, count)

    def find(self, names: list[str]) -> list[File | None]:
        """Returns the member of each name, if there is one."""
        buckets = np.unique(rows.hashes(names) % self.buckets).tolist()
        edges = (
            np.frombuffer(two, "<i8").tolist() for two in self.staging.read((self.name, 8 * one, 16) for one in buckets)
        )
        data = self.staging.read((self.name, start, end - start) for start, end in edges if end > start)
        found = {cells[0]: File(*cells) for cells in msgpack.Unpacker(io.BytesIO(b"".join(data)))}
        return [found.get(name) for name in names]
