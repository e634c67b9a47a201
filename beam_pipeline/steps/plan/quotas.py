"""How many clusters of each composition go to each split.

Only counts are involved, never rows. A cluster is what must stay together: one image, its copies, or a group. Its
composition is its number of records for each label.
"""

import itertools
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from beam_pipeline.staging.rows import Ints

Composition = tuple[tuple[str, int], ...]
Floats = NDArray[np.float64]

_PLACED_ONE_BY_ONE = 64  # Of a more common composition, the others are shared out in proportion first.
_MOST_CHOICES = 1 << 16  # Ways to place all clusters, times labels, up to which each way is tried.
_MAX_COMPOSITIONS_TO_SWAP = 400  # Swapping is quadratic, and with more compositions the greedy result is already close.


def allocate(
    free: Mapping[Composition, int], pinned: Mapping[tuple[str, str], int], shares: Mapping[str, Fraction]
) -> dict[Composition, list[int]]:
    """Returns, for each composition, the number of its clusters in each split.

    `free` counts clusters by composition. `pinned` counts, by label and split, the rows that cannot move.
    """
    splits = list(shares)
    labels = sorted({label for composition in free for label, _ in composition} | {label for label, _ in pinned})
    place = {label: number for number, label in enumerate(labels)}
    have = np.zeros((len(labels), len(splits)), np.int64)
    for (label, split), count in pinned.items():
        if split in splits:
            have[place[label], splits.index(split)] += count
    totals = have.sum(axis=1)
    for composition, clusters in free.items():
        for label, count in composition:
            totals[place[label]] += count * clusters

    weights = np.array([int(share * 10**8) for share in shares.values()])
    ideal = totals[:, None] * (weights / weights.sum())
    overall = apportion(int(totals.sum()), weights)
    quota = np.array([apportion(int(total), weights) for total in totals]).reshape(have.shape)
    lone = totals == 1
    quota[lone] = np.eye(len(splits), dtype=np.int64)[0]
    _even_out(quota, quota * ~lone[:, None], ideal, overall)

    large = _LargeClusters(
        {composition: clusters for composition, clusters in free.items() if _size(composition) > 1},
        place,
        quota - have,
        weights,
    )
    have = quota - large.room
    singles = np.zeros_like(have)
    for label, number in place.items():
        singles[number] = apportion(free.get(((label, 1),), 0), np.maximum(large.room[number], 0))
    movable = singles * ~lone[:, None]
    fixed = have + singles - movable
    counts = have + singles
    _even_out(counts, movable, ideal, overall)
    singles = np.where(lone[:, None], singles, counts - fixed)
    return {
        composition: (
            large.placed[composition] if composition in large.placed else singles[place[composition[0][0]]]
        ).tolist()
        for composition in free
    }


def apportion(total: int, weights: Ints) -> Ints:
    """Returns whole shares of `total`, by largest remainder. Ties go to the earlier share."""
    whole = int(weights.sum()) or 1
    shares, remainders = np.array([divmod(total * int(weight), whole) for weight in weights]).T
    shares[np.argsort(-remainders, kind="stable")[: total - shares.sum()]] += 1
    return shares


def _size(composition: Composition) -> int:
    return sum(count for _, count in composition)


def _even_out(counts: Ints, movable: Ints, ideal: Floats, overall: Ints) -> None:
    """Moves single images until the splits' totals are exact, keeping each class within one of its ideal."""

    def best_class(giver: int, taker: int) -> int | None:
        excess = np.round(counts - ideal, 6)
        able = (movable[:, giver] > 0) & (excess[:, giver] > 0) & (excess[:, taker] < 0)
        return int(np.where(able, excess[:, giver] - excess[:, taker], -np.inf).argmax()) if able.any() else None

    def routes() -> list[Sequence[int]]:
        surplus = counts.sum(axis=0) - overall
        every = (route for length in (2, 3) for route in itertools.permutations(range(len(overall)), length))
        return [route for route in every if surplus[route[0]] > 0 > surplus[route[-1]]]

    def follow(route: Sequence[int]) -> bool:
        hops = [(best_class(giver, taker), giver, taker) for giver, taker in itertools.pairwise(route)]
        if any(label is None for label, _, _ in hops):
            return False
        for (label, giver, taker), table in itertools.product(hops, (counts, movable)):
            table[label, giver] -= 1
            table[label, taker] += 1
        return True

    while any(map(follow, routes())):
        pass


class _LargeClusters:
    """Places the clusters of several rows, largest first, so that they overflow the quotas as little as possible."""

    def __init__(self, free: Mapping[Composition, int], place: Mapping[str, int], room: Ints, weights: Ints) -> None:
        self.room = room  # By label and split; negative where a quota is overrun.
        self.placed: dict[Composition, Ints] = {}
        self._contents: dict[Composition, tuple[Ints, Ints]] = {}
        for composition in sorted(free, key=lambda composition: (-_size(composition), composition)):
            labels, sizes = np.array([(place[label], count) for label, count in composition]).T
            self._contents[composition] = labels, sizes
            self.placed[composition] = np.zeros(len(weights), np.int64)
            in_bulk = max(0, free[composition] - _PLACED_ONE_BY_ONE)
            self._add(composition, apportion(in_bulk, np.maximum(room[labels], 0).sum(axis=0)))
            for _ in range(free[composition] - in_bulk):
                self._add(composition, np.eye(len(weights), dtype=np.int64)[self._neediest(labels, sizes, weights)])
        if len(weights) ** min(sum(free.values()), 64) * len(room) <= _MOST_CHOICES:
            self._try_every_way(free)
        elif len(free) <= _MAX_COMPOSITIONS_TO_SWAP:
            vectors = self._vectors()
            while self._improve(vectors):
                pass

    def _add(self, composition: Composition, clusters: Ints) -> None:
        labels, sizes = self._contents[composition]
        self.placed[composition] += clusters
        self.room[labels] -= np.outer(sizes, clusters)

    def _neediest(self, labels: Ints, sizes: Ints, weights: Ints) -> int:
        room = self.room[labels]
        overflow = (_overflow(room - sizes[:, None]) - _overflow(room)).sum(axis=0)
        return int(np.lexsort((-(sizes @ (room - sizes[:, None] / 2)) / weights, overflow))[0])

    def _vectors(self) -> Ints:
        """Returns each composition's count per label, and last a row of zeros for "no cluster"."""
        vectors = np.zeros((len(self.placed) + 1, len(self.room)), np.int64)
        for number, (labels, sizes) in enumerate(self._contents.values()):
            vectors[number, labels] = sizes
        return vectors

    def _try_every_way(self, free: Mapping[Composition, int]) -> None:
        if self.room.min(initial=0) >= 0 or not any(free.values()):
            return
        greedy, splits = _overflow(self.room).sum(), self.room.shape[1]
        owners = np.repeat(np.arange(len(self.placed)), [free[composition] for composition in self.placed])
        vectors = self._vectors()
        quota = self.room + vectors[:-1].T @ np.array(list(self.placed.values()))
        placements = np.eye(splits, dtype=np.int64)[list(itertools.product(range(splits), repeat=len(owners))),]
        costs = _overflow(quota - vectors[owners].T @ placements).sum(axis=(1, 2))
        if costs.min() < greedy:
            for number, composition in enumerate(self.placed):
                self._add(
                    composition, placements[costs.argmin(), owners == number].sum(axis=0) - self.placed[composition]
                )

    def _improve(self, vectors: Ints) -> bool:
        """Makes the best move or swap between some two splits, if one helps."""
        if self.room.min(initial=0) >= 0:
            return False
        compositions = list(self.placed)
        for pair in itertools.combinations(range(self.room.shape[1]), 2):
            first, second = (
                [n for n, composition in enumerate(compositions) if self.placed[composition][split]] + [-1]
                for split in pair
            )
            costs = _costs_of_swaps(vectors[first], vectors[second], self.room[:, pair])
            if costs.min() < costs[-1, -1]:
                row, column = np.unravel_index(costs.argmin(), costs.shape)
                across = np.zeros(self.room.shape[1], np.int64)
                across[list(pair)] = -1, 1
                for number, move in ((first[row], across), (second[column], -across)):
                    if number >= 0:
                        self._add(compositions[number], move)
                return True
        return False


def _costs_of_swaps(leaving: Ints, arriving: Ints, room: Ints) -> Ints:
    """Returns the overflow of two splits after each swap.

    A leaving cluster costs time only for the labels that it has.
    """

    def overflow(labels: Ints | slice, shift: Ints) -> Ints:
        return (_overflow(room[labels, 0] + shift) + _overflow(room[labels, 1] - shift)).sum(axis=1)

    if_none_leaves = overflow(slice(None), -arriving)
    by_label = np.ascontiguousarray(arriving.T)
    costs = []
    for cluster in leaving:
        labels = np.flatnonzero(cluster)
        shift = -by_label[labels].T
        costs.append(if_none_leaves + overflow(labels, shift + cluster[labels]) - overflow(labels, shift))
    return np.array(costs)


def _overflow(room: Ints) -> Ints:
    return np.minimum(room, 0) ** 2
