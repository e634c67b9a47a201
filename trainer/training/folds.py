"""Cuts a dataset into folds, so that no image is judged by a model that has learnt from its copy or its group."""

import collections

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

COLUMNS = ["label", "digest", "set", "cluster"]  # Of the index.


def assign_folds(rows: pa.Table, count: int) -> NDArray[np.int64]:
    """Returns each row's fold. The largest clusters go first, each to the fold that has least of its labels."""
    members, labels = collections.defaultdict(list), rows["label"].to_pylist()
    for row, cluster in enumerate(rows["cluster"].to_pylist()):
        members[cluster].append(row)
    filled = [collections.Counter[str]() for _ in range(count)]
    sizes, folds = [0] * count, np.zeros(len(rows), np.int64)
    for cluster in sorted(members.values(), key=len, reverse=True):
        own = [labels[row] for row in cluster]
        fold = min(range(count), key=lambda fold: (sum(filled[fold][label] for label in own), sizes[fold]))
        filled[fold].update(own)
        sizes[fold] += len(cluster)
        folds[cluster] = fold
    return folds


def training_rows(rows: pa.Table, is_held_out: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Returns the rows outside a fold, less the copies of its images that other groups hold."""
    images = pc.if_else(pc.equal(rows["set"], ""), rows["digest"], rows["set"])
    has_copy = pc.is_in(images, images.filter(is_held_out).combine_chunks()).to_numpy()
    return np.flatnonzero(~is_held_out & ~has_copy)
