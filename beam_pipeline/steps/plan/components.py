"""Joins pairs of near-duplicates into sets, and cuts the chains that would swallow a class."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import MemberRow, PairRow
from beam_pipeline.staging.rows import Ints, Mask, Rows

MOST_PAIRS = 2_000_000  # Beyond this, a pair is forgotten if closer ones already join its images.
MOST_PICTURES = 10_000  # In one cluster, whose rows must fit in one partition.
_NEVER_CUT = 16  # So many copies of an image stay together, however small their class is.
_PIECES = 20  # A chain is cut into at least so many, which lets the quotas be met.


def closest(pairs: Rows) -> Rows:
    """Returns each pair once, the closest first. Of over MOST_PAIRS, it returns only a minimum spanning forest."""
    pairs = _distinct(pairs)
    return _spanning_forest(pairs) if len(pairs) > MOST_PAIRS else pairs


def _distinct(pairs: Rows) -> Rows:
    pairs = rows.ordered(pairs, "first", "second", "distance")
    first, second = pairs["first"].to_numpy(), pairs["second"].to_numpy()
    is_new = (np.diff(first, prepend=-1) != 0) | (np.diff(second, prepend=-1) != 0)
    return rows.ordered(pairs.filter(is_new), "distance")


def _spanning_forest(pairs: Rows) -> Rows:
    """Takes distinct pairs, the closest first, and returns the fewest that give the same clusters."""
    pictures, ends = np.unique([pairs["first"], pairs["second"]], return_inverse=True)
    return pairs.filter(_joined(ends, np.full(len(pictures), len(pictures)))[1])


def connected_components(found: Iterable[Rows], classes: Mapping[int, int], largest_share: float) -> Rows:
    """Returns MemberRows for tables of PairRows.

    A cluster is cut if it holds more of a class than the largest split may.
    """
    pairs = waiting = PairRow.concat([])
    is_thinned = False  # Once it is, all the pairs count only by their forest, whichever order they came in.
    for table in itertools.chain(found, [None]):
        waiting = waiting if table is None else rows.concat(waiting, table)
        if table is None or len(waiting) > max(MOST_PAIRS / 4, len(pairs) / 2):
            pairs, waiting = _distinct(rows.concat(pairs, waiting)), PairRow.concat([])
            is_thinned |= len(pairs) > MOST_PAIRS
            pairs = _spanning_forest(pairs) if is_thinned else pairs

    pictures, places, ends = np.unique([pairs["first"], pairs["second"]], return_index=True, return_inverse=True)
    labels = np.ravel([pairs["first_label_hash"], pairs["second_label_hash"]])[places]
    names, numbers = np.unique(labels, return_inverse=True)
    room = np.array([max(classes[name] * largest_share, _NEVER_CUT) if name else np.inf for name in names.tolist()])

    whole = _joined(ends, np.full(len(pictures), len(pictures)))[0]
    sizes = np.bincount(whole)[whole]
    is_cut = (np.bincount(whole, 1 / room[numbers])[whole] > 1 + 1e-9) | (sizes > MOST_PICTURES)
    first = (
        _joined(ends, np.where(is_cut, np.clip(sizes // _PIECES, 2, MOST_PICTURES), sizes))[0]
        if is_cut.any()
        else whole
    )
    return MemberRow.new(
        len(pictures),
        picture=pictures.astype(np.int64),
        first=pictures[first].astype(np.int64),
        is_cut=is_cut.astype(np.int64),
    )


def _joined(ends: Ints, largest: Ints) -> tuple[Ints, Mask]:
    """Returns the lowest member of each image's cluster, and which pairs joined two clusters.

    Pairs are taken in order, unless a cluster would outgrow `largest`.
    """
    # Memory views are as fast to index as lists, and a fifth of their size.
    parents, sizes, limits = np.arange(len(largest)).data, np.ones(len(largest), np.int64).data, largest.data

    def root(picture: int) -> int:
        while (parent := parents[picture]) != picture:
            parents[picture] = parents[parent]
            picture = parent
        return picture

    has_joined = np.zeros(ends.shape[1], bool)
    for pair, (one, other) in enumerate(zip(ends[0].data, ends[1].data, strict=True)):
        low, high = sorted((root(one), root(other)))
        if low != high and sizes[low] + sizes[high] <= limits[low]:
            parents[high], has_joined[pair] = low, True
            sizes[low] += sizes[high]
    return np.fromiter(map(root, range(len(largest))), np.int64), has_joined
