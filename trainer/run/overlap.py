"""Remembers which images and groups a run was trained on, to notice them and near-duplicates even after pruning."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from shardmill import storage
from shardmill.format import index
from shardmill.format.manifest import Dataset
from shardmill.images import matching, perceptual_hash
from shardmill.images.perceptual_hash import Words
from trainer.run import runs

COLUMNS = ["digest", "likeness", "group", "set", "altered_copies"]  # Of the index.


def remember(run: runs.Run, dataset: Dataset, split: str, earlier: runs.Run | None) -> None:
    """Stores the images of a split in the run, with those of the run that it goes on from."""
    rows = index.split_rows(dataset, split, COLUMNS)
    digests, hashes, groups = [_digests(rows)], [_hashes(rows)], [_groups(rows)]
    if earlier:
        digests.append(_load(earlier, runs.DIGESTS))
        hashes.append(_training_hashes(earlier, dataset))
        groups.append(_training_groups(earlier, dataset))
    stored = {
        runs.GROUPS: np.unique(np.hstack(groups)),
        runs.PERCEPTUAL_HASHES: np.unique(np.hstack(hashes), axis=1),
        runs.DIGESTS: np.unique(np.hstack(digests)),
    }
    for name, array in stored.items():
        with storage.at(run.folder).create(run.path(name)) as file:
            np.save(file, array)


def seen(run: runs.Run, dataset: Dataset, rows: pa.Table) -> NDArray[np.bool_]:
    """Returns a mask of the rows whose image, a near-duplicate of it, or whose group the run was trained on."""
    found = _is_trained_on(run, rows)
    has_hash = np.array([bool(one) for one in rows["likeness"].to_pylist()])
    found[has_hash] |= matching.has_match(_hashes(rows), _training_hashes(run, dataset))
    is_linked = np.array([bool(names) for names in rows["altered_copies"].to_pylist()], bool)
    if is_linked.any():
        found[is_linked] |= pc.is_in(rows["set"].filter(is_linked), _training_sets(run, dataset)).to_numpy()
    is_grouped = np.array([bool(name) for name in rows["group"].to_pylist()], bool)
    if is_grouped.any():
        found[is_grouped] |= np.isin(_groups(rows), _training_groups(run, dataset))
    return found


def _is_trained_on(run: runs.Run, rows: pa.Table) -> NDArray[np.bool_]:
    return np.isin(_digests(rows), _load(run, runs.DIGESTS))


def _training_hashes(run: runs.Run, dataset: Dataset) -> Words:
    """Returns the perceptual hashes of the training images. If the run stored none, they come from this dataset."""
    if run.has(runs.PERCEPTUAL_HASHES) and (stored := _load(run, runs.PERCEPTUAL_HASHES)).size:
        return stored
    return _hashes(_training_rows(run, dataset))


def _training_sets(run: runs.Run, dataset: Dataset) -> pa.Array:
    """Returns this dataset's clusters of near-duplicates that hold a training image, be it a record or not."""
    parts = (index.read(dataset.path(part), ["digest", "set"]) for part in dataset.manifest.index)
    rows = pa.concat_tables(part.filter(pc.not_equal(part["set"], "")) for part in parts)
    return rows["set"].filter(_is_trained_on(run, rows)).combine_chunks()


def _training_groups(run: runs.Run, dataset: Dataset) -> NDArray[np.uint64]:
    """Returns the groups that the run stored, and those that this dataset gives its training images."""
    stored = [_load(run, runs.GROUPS)] if run.has(runs.GROUPS) else []
    return np.hstack([*stored, _groups(_training_rows(run, dataset))])


def _training_rows(run: runs.Run, dataset: Dataset) -> pa.Table:
    rows = index.split_rows(dataset, None, COLUMNS)
    return rows.filter(_is_trained_on(run, rows))


def _groups(rows: pa.Table) -> NDArray[np.uint64]:
    """Returns a hash of the group of each row that has one."""
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in rows["group"].to_pylist() if name], np.uint64)


def _digests(rows: pa.Table) -> NDArray[np.uint64]:
    """Returns the first 64 bits of each."""
    return np.array([int(digest[:16], 16) for digest in rows["digest"].to_pylist()], np.uint64)


def _hashes(rows: pa.Table) -> Words:
    return perceptual_hash.words(b"".join(rows["likeness"].to_pylist()))


def _load(run: runs.Run, name: str) -> NDArray[Any]:
    with run.reading(name) as data:
        return np.load(io.BytesIO(data))
