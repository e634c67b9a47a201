"""Iterative stratification, for records that have several classes or a number.

The quotas fix how many of a partition's clusters go to each split. This decides which ones. It starts with those of the
rarest stratum, and gives each to the split that has fallen furthest behind in its strata.
"""

import collections
import math

import numpy as np

from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.plan.assignment import FreeClusters, Quota
from shardmill.targets import Target

_EVERY_RECORD = "\0"  # A stratum that keeps a split from filling up before the commonest strata have had their turn.
_BALANCE = 0.05  # Its weight, beside that of the cluster's rarest stratum.


def ordered(target: Target, table: Rows, free: FreeClusters, quota: Quota) -> FreeClusters:
    """Returns the clusters of each size with those for the first split first, as `assign_splits` takes them."""
    records = np.flatnonzero(rows.isin(table, "status", Status.PRESENT) & rows.isin(table, "input_split", ""))
    found = target.strata(table["label"].take(records).to_pylist())
    strata = {row: [*names, _EVERY_RECORD] for row, names in zip(records.tolist(), found, strict=True)}
    totals = collections.Counter(name for names in strata.values() for name in names)
    # Lists, as NumPy costs more for each call than two or three numbers do.
    shares, splits, numbers = quota.shares, table["split"].to_pylist(), range(len(quota.shares))
    # What a record in each split does to how far each split is behind.
    moves = [[shares[other] - (other == split) for other in numbers] for split in numbers]
    behind = {name: [0.0] * len(shares) for name in totals}

    def place(name: str, count: int, split: int) -> None:
        behind[name] = [gap + count * move for gap, move in zip(behind[name], moves[split], strict=True)]

    for row in (row for row in strata if splits[row] in quota.splits):
        for name in strata[row]:
            place(name, 1, quota.splits.index(splits[row]))

    waiting = [
        (collections.Counter(name for row in cluster for name in strata[row]), size, cluster)
        for size, clusters in free.items()
        for cluster in clusters
    ]
    waiting.sort(key=lambda entry: (-len(entry[2]), min((totals[name], name) for name in entry[0])))
    room = {size: list(quota.clusters[size]) for size in free}
    placed: dict[object, list[list[list[int]]]] = {size: [[] for _ in shares] for size in free}
    for counts, size, cluster in waiting:
        weights = {name: 1 / totals[name] ** 2 for name in counts}
        weights[_EVERY_RECORD] = max(weights.values()) * _BALANCE
        need = [0.0 if left > 0 else -math.inf for left in room[size]]
        for name, count in counts.items():
            weight, gaps = weights[name] * count, behind[name]
            for split in numbers:
                need[split] += weight * (gaps[split] + count * shares[split])
        split = need.index(max(need))
        room[size][split] -= 1
        placed[size][split].append(cluster)
        for name, count in counts.items():
            place(name, count, split)
    return {size: [cluster for clusters in placed[size] for cluster in clusters] for size in free}
