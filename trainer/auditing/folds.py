"""Cuts a dataset into folds, so that no picture is judged by a model that has learnt from its copy or its group."""

import collections

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

COLUMNS = ["label", "digest", "set", "group"]  # Of the index.


def clusters(rows: pa.Table) -> NDArray[np.int64]:
    """For each row, the first of those that it is tied to, directly or through others."""
    parents = list(range(len(rows)))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for column in ("digest", "set", "group"):
        first: dict[str, int] = {}
        for row, key in enumerate(rows[column].to_pylist()):
            if key:
                low, high = sorted((root(row), root(first.setdefault(key, row))))
                parents[high] = low
    return np.array([root(row) for row in range(len(rows))])


def assign_folds(rows: pa.Table, count: int) -> NDArray[np.int64]:
    """Each row's fold. The largest clusters go first, each to the fold that has least of its labels."""
    members, labels = collections.defaultdict(list), rows["label"].to_pylist()
    for row, cluster in enumerate(clusters(rows).tolist()):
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
