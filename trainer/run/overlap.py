"""Remembers which pictures a run was trained on, to notice them and their near-duplicates even after pruning."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill import storage
from shardmill.format import index
from shardmill.format.manifest import Dataset
from shardmill.images import matching, perceptual_hash
from shardmill.images.perceptual_hash import Words
from trainer.run import runs

COLUMNS = ["digest", "likeness"]  # Of the index.


def remember(run: runs.Run, dataset: Dataset, split: str, earlier: runs.Run | None) -> None:
    """Stores the pictures of a split in the run, with those of the run that it goes on from."""
    rows = index.split_rows(dataset, split, COLUMNS)
    digests, hashes = [_digests(rows)], [_hashes(rows)]
    if earlier:
        digests.append(_load(earlier, runs.PICTURES))
        hashes.append(_training_hashes(earlier, dataset))
    stored = {
        runs.PERCEPTUAL_HASHES: np.unique(np.hstack(hashes), axis=1),
        runs.PICTURES: np.unique(np.hstack(digests)),
    }
    for name, array in stored.items():
        with storage.at(run.folder).create(run.path(name)) as file:
            np.save(file, array)


def seen(run: runs.Run, dataset: Dataset, rows: pa.Table) -> NDArray[np.bool_]:
    """Returns a mask of the rows whose picture, or a near-duplicate of it, the run was trained on."""
    found = np.isin(_digests(rows), _load(run, runs.PICTURES))
    has_hash = np.array([bool(one) for one in rows["likeness"].to_pylist()])
    found[has_hash] |= matching.has_match(_hashes(rows), _training_hashes(run, dataset))
    return found


def _training_hashes(run: runs.Run, dataset: Dataset) -> Words:
    """Returns the perceptual hashes of the training pictures. If the run stored none, they come from this dataset."""
    if run.has(runs.PERCEPTUAL_HASHES) and (stored := _load(run, runs.PERCEPTUAL_HASHES)).size:
        return stored
    rows = index.split_rows(dataset, None, COLUMNS)
    return _hashes(rows.filter(np.isin(_digests(rows), _load(run, runs.PICTURES))))


def _digests(rows: pa.Table) -> NDArray[np.uint64]:
    """Returns the first 64 bits of each."""
    return np.array([int(digest[:16], 16) for digest in rows["digest"].to_pylist()], np.uint64)


def _hashes(rows: pa.Table) -> Words:
    return perceptual_hash.words(b"".join(rows["likeness"].to_pylist()))


def _load(run: runs.Run, name: str) -> NDArray[Any]:
    return np.load(io.BytesIO(storage.read(run.path(name))))
