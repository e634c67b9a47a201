"""Remembers which pictures a run was trained on, to notice them in an evaluation even after pruning."""

import io

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill import storage
from shardmill.format import index
from shardmill.format.manifest import Dataset
from trainer.run import runs


def _pictures(dataset: Dataset, split: str) -> NDArray[np.uint64]:
    """The first 64 bits of each record's digest."""
    found = []
    for table in index.records(dataset, ["digest", "split"]):
        digests = table.filter(pc.equal(table["split"], split))["digest"]
        found.append(np.array([int(digest[:16], 16) for digest in digests.to_pylist()], np.uint64))
    return np.concatenate(found)


def remember(run: runs.Run, dataset: Dataset, split: str) -> None:
    """Stores the digests of a split in the run."""
    with storage.at(run.folder).create(run.path(runs.PICTURES)) as file:
        np.save(file, np.unique(_pictures(dataset, split)))


def count_seen(run: runs.Run, dataset: Dataset, split: str) -> int:
    """How many records of a split the run was trained on."""
    trained_on = np.load(io.BytesIO(storage.read(run.path(runs.PICTURES))))
    return int(np.isin(_pictures(dataset, split), trained_on).sum())
