"""Assigns the splits in three steps: partitions count, one worker sets quotas, and partitions apply them.

A cluster, whose rows must share a split, is assigned as a whole. Partitions are consecutive ranges of one order, so the
result does not depend on how many there are.
"""

import collections
import dataclasses
from collections.abc import Iterable
from fractions import Fraction

import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.options import SPLITS
from beam_pipeline.staging import rows
from beam_pipeline.staging.partitions import PartitionId
from beam_pipeline.staging.row_types import InputRow, Kind, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.plan import flags, quotas
from beam_pipeline.steps.plan.quotas import Composition
from beam_pipeline.steps.reconcile import row_status
from shardmill.storage import Range

# The clusters that have no split yet, in order and by their composition. Each is a list of row numbers.
FreeClusters = dict[Composition, list[list[int]]]


@dataclasses.dataclass(frozen=True)
class Counts:
    """The counts of one partition, and where its rows wait in staging."""

    partition: PartitionId
    where: Range
    free: dict[Composition, int]
    pinned: dict[tuple[str, str], int]  # The records that have a split already, by label and split.
    named: dict[str, int]  # The records for which the input names a split, by split.
    sides: flags.SideCounts


@dataclasses.dataclass(frozen=True)
class Quota:
    """How many of one partition's free clusters go to each split."""

    partition: PartitionId
    where: Range
    splits: list[str]
    shares: list[float]
    clusters: dict[Composition, list[int]]
    usual: flags.MedianSize  # It comes along because it too needs all the partitions' counts.


def load_decided(job: Job, places: list[Range]) -> Rows:
    """Returns ingested rows with their verdicts, and with the splits that the input names."""
    table = row_status.decide(job, job.staging.load(InputRow, places))
    is_compared = job.options.duplicates == "drop"  # Otherwise no step reads an annotation again.
    split = rows.coalesce(table["split"], pc.if_else(pc.equal(table["kind"], Kind.INPUT), table["input_split"], ""))
    return rows.put(table, split=split, annotation=table["annotation"] if is_compared else "")


def count(
    job: Job, partition: PartitionId, table: Rows, free: FreeClusters, pinned: Iterable[tuple[str, str]]
) -> Counts:
    """Counts a partition, and stages its rows. They must be in the order in which splits are to be assigned."""
    (where,) = job.staging.save([table])
    sizes = {composition: len(clusters) for composition, clusters in free.items()}
    named = rows.counts(table["input_split"].filter(rows.isin(table, "status", Status.PRESENT)))
    return Counts(partition, where, sizes, collections.Counter(pinned), named, flags.count_sides(table))


def set_quotas(job: Job, counted: list[Counts]) -> list[Quota]:
    """Computes the quotas of the whole dataset, and hands them to the partitions in order."""
    free: collections.Counter[Composition] = collections.Counter()
    pinned: collections.Counter[tuple[str, str]] = collections.Counter()
    for counts in counted:
        free.update(counts.free)
        pinned.update(counts.pinned)
    shares = (job.split == "input" and _input_shares(counted)) or job.shares
    left = quotas.allocate(free, pinned, shares)
    usual = flags.median_size(counts.sides for counts in counted)
    return [
        Quota(
            counts.partition,
            counts.where,
            list(shares),
            list(map(float, shares.values())),
            {composition: _take(left[composition], n) for composition, n in counts.free.items()},
            usual,
        )
        for counts in sorted(counted, key=lambda counts: counts.partition)
    ]


def _input_shares(counted: list[Counts]) -> dict[str, Fraction]:
    """Returns the shares of the input's own split, which the rows that name no split follow. Empty if it has none."""
    named = {split: sum(counts.named.get(split, 0) for counts in counted) for split in SPLITS}
    return {split: Fraction(count, sum(named.values())) for split, count in named.items() if count}


def _take(left: list[int], clusters: int) -> list[int]:
    taken = []
    for split, available in enumerate(left):
        taken.append(min(available, clusters))
        left[split] -= taken[-1]
        clusters -= taken[-1]
    return taken


def assign_splits(table: Rows, free: FreeClusters, quota: Quota) -> Rows:
    """Returns the first clusters of each composition to train, the next to eval, and so on."""
    splits = table["split"].to_pylist()
    for composition, clusters in free.items():
        shares = zip(quota.splits, quota.clusters[composition], strict=True)
        for cluster, name in zip(clusters, (name for name, n in shares for _ in range(n)), strict=True):
            for row in cluster:
                splits[row] = name
    return rows.put(table, split=splits)
