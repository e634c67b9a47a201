"""The validation slice: whole clusters of the train split that a model does not learn from."""

import collections
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from shardmill.targets import Target
from trainer.training import folds

COLUMNS = folds.COLUMNS  # Of the index.
FEWEST_RECORDS = 50  # A smaller train split has none to spare.
_SHARE, _SMALLEST = 0.1, 10


class Slice(NamedTuple):
    """Masks over the train split. What is `left_out` of training is the slice, and the copies of its images."""

    chosen: NDArray[np.bool_]
    left_out: NDArray[np.bool_]


def choose(rows: pa.Table, target: Target, most: int, is_seen: NDArray[np.bool_]) -> Slice | None:
    """Returns about a tenth of these rows of the index, or None if so many cannot be spared.

    Clusters are taken in the order of a hash, so the slice changes little as the data grows. Those that an earlier
    model has seen come last. Each class keeps at least half of its records for training.
    """
    if len(rows) < FEWEST_RECORDS:
        return None
    wanted = min(most, max(_SMALLEST, round(_SHARE * len(rows))))
    clusters = rows["cluster"].combine_chunks().dictionary_encode()
    ids = clusters.indices.to_numpy()
    sizes, by_cluster = np.bincount(ids), np.argsort(ids, kind="stable")
    ends, hashes = sizes.cumsum(), [xxhash.xxh3_64_intdigest(name.encode()) for name in clusters.dictionary.to_pylist()]

    def classes(labels: pa.ChunkedArray) -> collections.Counter[str]:
        return target.count_classes({one["values"]: one["counts"] for one in pc.value_counts(labels).to_pylist()})

    spare = {name: count // 2 for name, count in classes(rows["label"]).items()}
    chosen, taken = np.zeros(len(rows), bool), 0
    for cluster in np.lexsort((np.array(hashes, np.uint64), np.bincount(ids, is_seen) > 0)):
        members = by_cluster[ends[cluster] - sizes[cluster] : ends[cluster]]
        if taken + len(members) > 2 * wanted:
            continue
        own = classes(rows["label"].take(members))
        if all(count <= spare[name] for name, count in own.items()):
            spare |= {name: spare[name] - count for name, count in own.items()}
            chosen[members], taken = True, taken + len(members)
        if taken >= wanted:
            break
    left_out = np.ones(len(rows), bool)
    left_out[folds.training_rows(rows, chosen)] = False
    return Slice(chosen, left_out) if taken >= _SMALLEST and left_out.mean() <= 0.5 else None
