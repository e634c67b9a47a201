"""Remembers which pictures a run was trained on, to notice them in an evaluation even after pruning."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.manifest import Dataset
from trainer import runs


def _pictures(dataset: Dataset, split: str) -> NDArray[np.uint64]:
    """The first 64 bits of each record's digest."""
    found = []
    for part in dataset.manifest.index:
        try:
            table = pq.ParquetFile(pa.BufferReader(storage.read(dataset.path(part)))).read(
                ["digest", "split", "status"]
            )
        except pa.ArrowException as error:
            raise ShardmillError(f"{dataset.path(part)} is damaged ({error}). Copy the dataset again.") from None
        digests = table.filter(pc.and_(pc.equal(table["split"], split), pc.equal(table["status"], "present")))["digest"]
        found.append(np.array([int(digest[:16], 16) for digest in digests.to_pylist()], np.uint64))
    return np.concatenate(found)


def remember(run: runs.Run, dataset: Dataset, split: str) -> None:
    with storage.at(run.folder).create(run.path(runs.PICTURES)) as file:
        np.save(file, np.unique(_pictures(dataset, split)))


def count_seen(run: runs.Run, dataset: Dataset, split: str) -> int:
    trained_on = np.load(io.BytesIO(storage.read(run.path(runs.PICTURES))))
    return int(np.isin(_pictures(dataset, split), trained_on).sum())
