"""The stratified split, with the rules of docs/splits.md applied from the highest down.

Rows first meet by image, then by cluster of near-duplicates, and then by group if there are groups.
"""

import collections

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.staging import partitions, rows
from beam_pipeline.staging.partitions import Partition, PartitionId, Scattered, ScatterTask
from beam_pipeline.staging.row_types import Age, InputRow, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.ingest import ReadResult
from beam_pipeline.steps.plan import assignment, conflicts, flags, guards, sharding, stratification
from beam_pipeline.steps.plan.assignment import Counts, FreeClusters, Quota
from beam_pipeline.steps.reconcile import held_out
from beam_pipeline.steps.reconcile.pictures import reconcile
from shardmill.format.index import Conflict


def make_scatter_tasks(job: Job, ingested: list[ReadResult]) -> list[ScatterTask]:
    """Stops a build that read too little, and otherwise shares its rows out."""
    return partitions.scatter_tasks(guards.enough_was_read(job, ingested))


def by_picture(job: Job, task: ScatterTask) -> list[Scattered]:
    """Sends the copies of an image, and its rows from earlier versions, to one partition."""
    table = assignment.load_decided(job, task.places)
    return partitions.scatter_by(job.staging, table, table["digest"], task.partitions, job.options.seed)


def count_pictures(job: Job, partition: Partition) -> list[Counts]:
    """Reconciles and counts a partition of images, which holds whole clusters if there are no groups."""
    return [_count(job, partition.id, _clustered(job, partition))]


def assign_pictures(job: Job, quota: Quota) -> list[Scattered]:
    """Gives a partition of images their splits, and sends them on to be sharded."""
    return _on_to_sharding(job, _assign_splits(job, quota), quota.partition)


def by_group(job: Job, partition: Partition) -> list[Scattered]:
    """Sends the rows of a group to one partition."""
    table = _clustered(job, partition)
    return partitions.scatter_by(job.staging, table, table["cluster"], partition.id.total, job.options.seed)


def count_groups(job: Job, partition: Partition) -> list[Counts]:
    """Counts a partition of whole groups."""
    return [_count(job, partition.id, held_out.drop_groups(job, job.staging.load(InputRow, partition.places)))]


def assign_groups(job: Job, quota: Quota) -> list[Scattered]:
    """Gives groups their splits. That may part the copies of an image, so these are sent to meet once more."""
    table = conflicts.mark_groups(held_out.drop_groups(job, _assign_splits(job, quota)))
    return partitions.scatter_by(job.staging, table, rows.picture_keys(table), quota.partition.total, job.options.seed)


def mark_leaks(job: Job, partition: Partition) -> list[Scattered]:
    """Deals with the copies that groups have parted, and sends the rows on to be sharded."""
    return _on_to_sharding(job, job.staging.load(InputRow, partition.places), partition.id)


def _on_to_sharding(job: Job, table: Rows, partition: PartitionId) -> list[Scattered]:
    table = conflicts.mark_pictures(held_out.drop_copies_of_newly_split(job, table))
    return sharding.by_shuffled_order(job, table, partition.total)


def _clustered(job: Job, partition: Partition) -> Rows:
    """Reconciles a partition of images, and gives each row its cluster."""
    table = reconcile(job, job.staging.load(InputRow, partition.places))
    table = rows.put(
        table, cluster=pc.if_else(pc.equal(table["status"], Status.REJECTED), "", rows.picture_keys(table))
    )
    return _with_group_clusters(table) if job.is_grouped else table


def _with_group_clusters(table: Rows) -> Rows:
    """Makes each group a cluster. An image with no group joins the group of one of its copies."""
    table, unread = rows.partition(table, ~rows.isin(table, "cluster", ""))
    grouped = rows.ordered(
        table.filter(rows.isin(table, "status", Status.PRESENT) & ~rows.isin(table, "group", "")), "group"
    )
    group = rows.coalesce(table["group"], rows.look_up(table, grouped, "cluster")[1]["group"])
    # A new group follows a near-duplicate that an earlier version had.
    _, earlier = rows.look_up(
        table, rows.ordered(table.filter(~rows.isin(table, "split", "")), "age", "split"), "cluster"
    )
    cluster = pc.if_else(pc.equal(group, ""), table["cluster"], pc.binary_join_element_wise("group", group, " "))
    return rows.concat(rows.put(table, cluster=cluster, copy_split=earlier["split"]), unread)


def _count(job: Job, partition: PartitionId, table: Rows) -> Counts:
    table = inherit_cluster_splits(_without_strays_in_test(job, table, Conflict.moved))
    table = _without_strays_in_test(job, table, Conflict(0))
    if job.is_grouped and job.source.has_labels and job.split != "none":
        table = _with_ungrouped_in_train(table)
    table = table.take(rows.hash_order(table["cluster"], job.options.seed))
    # Rows that name their split set the shares, and the others are to follow those shares by themselves.
    pinned = table.filter(
        rows.isin(table, "status", Status.PRESENT)
        & ~rows.isin(table, "split", "")
        & rows.isin(table, "input_split", "")
    )
    free = free_clusters(_with_quota_labels(job, partition, table))
    counted = rows.tuples(_with_quota_labels(job, partition, pinned), "label", "split")
    return assignment.count(job, partition, table, free, counted)


def _without_strays_in_test(job: Job, table: Rows, mark: Conflict) -> Rows:
    """Where the input or --holdout says what is in test, neither its past nor a look-alike puts a record there."""
    if not job.keeps_test:
        return table
    is_stray = rows.isin(table, "split", "test") & rows.isin(table, "input_split", "")
    is_stray &= rows.isin(table, "status", Status.PRESENT)
    conflicts = table["conflicts"].to_numpy() | is_stray * int(mark)
    return rows.put(table, split=pc.if_else(is_stray, "", table["split"]), conflicts=conflicts)


def _with_ungrouped_in_train(table: Rows) -> Rows:
    """An image without a group may belong to any group of train, so it cannot be held out."""
    has_no_group = ~pc.starts_with(table["cluster"], "group ").to_numpy() & rows.isin(table, "status", Status.PRESENT)
    return rows.put(table, split=pc.if_else(has_no_group & rows.isin(table, "split", ""), "train", table["split"]))


def _with_quota_labels(job: Job, partition: PartitionId, table: Rows) -> Rows:
    """Returns the rows with the `label` that has a quota: their class, or for any other target their partition."""
    return table if job.target.is_one_class else rows.put(table, label=str(partition.number))


def inherit_cluster_splits(table: Rows) -> Rows:
    """Gives a row with no split that of its cluster: where most of it lay in the last version, or else before, or now.

    If none of the cluster has a split, its rows' copies decide, or else their names.
    """
    pinned, free = rows.partition(table, ~rows.isin(table, "split", ""))
    voters = pinned.filter(rows.has_match(pinned, free, "cluster"))
    ballots = (
        (free.filter(~rows.isin(free, "earlier_split", "")), "earlier_split"),
        (free.filter(~rows.isin(free, "copy_split", "")), "copy_split"),
        (rows.select(voters, "age", Age.NOW), "split"),
        (voters.filter(~rows.isin(voters, "age", Age.NOW)), "split"),
        (rows.select(voters, "age", Age.LAST_VERSION), "split"),
    )
    winners: dict[str, str] = {}
    for voting, column in ballots:  # A later one outranks an earlier one.
        votes = collections.Counter(rows.tuples(voting, "cluster", column))
        winners.update(sorted(votes, key=lambda vote: (votes[vote], vote)))
    if not winners:
        return table
    return rows.concat(pinned, rows.put(free, split=[winners.get(name, "") for name in free["cluster"].to_pylist()]))


def free_clusters(table: Rows) -> FreeClusters:
    """Returns the clusters whose records have no split yet, in the table's order."""
    names, labels = table["cluster"].to_pylist(), table["label"].to_pylist()
    members: dict[str, list[int]] = {}
    for row in np.flatnonzero(rows.isin(table, "status", Status.PRESENT) & rows.isin(table, "split", "")).tolist():
        members.setdefault(names[row], []).append(row)
    free: FreeClusters = collections.defaultdict(list)
    for cluster in members.values():
        if len(cluster) == 1:  # By far the commonest case, and a Counter is slow.
            free[((labels[cluster[0]], 1),)].append(cluster)
        else:
            free[tuple(sorted(collections.Counter(labels[row] for row in cluster).items()))].append(cluster)
    return free


def _assign_splits(job: Job, quota: Quota) -> Rows:
    table = flags.mark(job.staging.load(InputRow, [quota.where]), quota.usual)
    free = free_clusters(_with_quota_labels(job, quota.partition, table))
    if not job.target.is_one_class:
        free = stratification.ordered(job.target, table, free, quota)
    return assignment.assign_splits(table, free, quota)
