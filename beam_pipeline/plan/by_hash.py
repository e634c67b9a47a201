"""The stratified split, with the rules of docs/splits.md applied from the highest down."""

import collections

import numpy as np
import pyarrow.compute as pc

from beam_pipeline import exchange, rows
from beam_pipeline.ingest import Ingested
from beam_pipeline.job import Job
from beam_pipeline.plan import assign, gate, history, layout
from beam_pipeline.rows import Conflict, Rows


def share_out(job: Job, ingested: list[Ingested]) -> list[exchange.Load]:
    return exchange.loads(gate.admit(job, ingested))


def by_picture(job: Job, load: exchange.Load) -> list[exchange.Piece]:
    return exchange.scatter_by(job, job.staging.load(load.ranges), "digest", load.buckets)


def count_pictures(job: Job, bucket: exchange.Bucket) -> list[assign.Census]:
    """Without groups, a bucket of pictures already holds whole units."""
    return [_count(job, bucket.key, _form_units(job, job.staging.load(bucket.ranges)))]


def by_group(job: Job, bucket: exchange.Bucket) -> list[exchange.Piece]:
    return exchange.scatter_by(job, _form_units(job, job.staging.load(bucket.ranges)), "unit", bucket.key.buckets)


def count_groups(job: Job, bucket: exchange.Bucket) -> list[assign.Census]:
    return [_count(job, bucket.key, job.staging.load(bucket.ranges))]


def deal_pictures(job: Job, allotment: assign.Allotment) -> list[exchange.Piece]:
    return layout.by_key(job, _flag_pictures(_deal(job, allotment)), allotment.key.buckets)


def deal_groups(job: Job, allotment: assign.Allotment) -> list[exchange.Piece]:
    table = _flag(_deal(job, allotment), "group", "split", Conflict.group_in_two_splits)
    return exchange.scatter_by(job, table, "digest", allotment.key.buckets)


def audit_pictures(job: Job, bucket: exchange.Bucket) -> list[exchange.Piece]:
    """Groups may have pulled copies of a picture apart, so the copies meet once more."""
    return layout.by_key(job, _flag_pictures(job.staging.load(bucket.ranges)), bucket.key.buckets)


def _form_units(job: Job, table: Rows) -> Rows:
    present, others = rows.partition(table, rows.having(table, "status", rows.PRESENT))
    past, others = rows.partition(others, rows.having(others, "status", rows.REMOVED))
    if len(past):
        present, past = history.recall(present, past, keep_splits=not job.options.resplit)
    table = rows.concat([present, past])
    unit = table["digest"]
    if job.options.grouped:
        # A picture with no group joins the group of one of its copies.
        grouped = rows.ordered(present.filter(~rows.having(present, "group", "")), "group")
        group = rows.or_else(table["group"], rows.look_up(table, grouped, "digest")[1]["group"])
        unit = pc.if_else(pc.equal(group, ""), unit, pc.binary_join_element_wise("group", group, " "))
    return rows.concat([rows.put(table, unit=unit), rows.put(others, split="")])


def _count(job: Job, key: exchange.Key, table: Rows) -> assign.Census:
    table = _follow_pinned(table)
    table = rows.ordered(rows.put(table, key=rows.hashes(table["unit"].to_pylist(), job.options.seed)), "key", "unit")
    pinned = table.filter(rows.having(table, "status", rows.PRESENT) & ~rows.having(table, "split", ""))
    return assign.take_census(job, key, table, _free_units(table), rows.tuples(pinned, "label", "split"))


def _follow_pinned(table: Rows) -> Rows:
    """Free rows join the rest of their unit: where most of it was before, or else where most of it is."""
    pinned, free = rows.partition(table, ~rows.having(table, "split", ""))
    voters = pinned.filter(rows.look_up(pinned, free, "unit")[0])
    votes = collections.Counter(rows.tuples(voters, "age", "unit", "split"))
    ranked = sorted(votes, key=lambda vote: (vote[0] != rows.NOW, votes[vote], vote[2]))
    winners = {unit: split for _, unit, split in ranked}
    if not winners:
        return table
    return rows.concat([pinned, rows.put(free, split=[winners.get(unit, "") for unit in free["unit"].to_pylist()])])


def _free_units(table: Rows) -> assign.FreeUnits:
    units, labels = table["unit"].to_pylist(), table["label"].to_pylist()
    members: dict[str, list[int]] = {}
    for row in np.flatnonzero(rows.having(table, "status", rows.PRESENT) & rows.having(table, "split", "")).tolist():
        members.setdefault(units[row], []).append(row)
    free: assign.FreeUnits = collections.defaultdict(list)
    for unit in members.values():
        if len(unit) == 1:
            free[((labels[unit[0]], 1),)].append(unit)
        else:
            free[tuple(sorted(collections.Counter(labels[row] for row in unit).items()))].append(unit)
    return free


def _deal(job: Job, allotment: assign.Allotment) -> Rows:
    table = job.staging.load([allotment.where])
    return rows.put(assign.deal(job, table, _free_units(table), allotment.units), unit="")


def _flag_pictures(table: Rows) -> Rows:
    table = _flag(table, "digest", None, Conflict.duplicate)
    table = _flag(table, "digest", "label", Conflict.two_labels)
    return _flag(table, "digest", "split", Conflict.picture_in_two_splits)


def _flag(table: Rows, shared: str, differing: str | None, conflict: Conflict) -> Rows:
    """Flags present rows that agree in one column and differ in another, or are simply several."""
    relevant = rows.having(table, "status", rows.PRESENT) & ~rows.having(table, shared, "")
    candidates = table.select([shared, differing or "source"]).filter(relevant)
    if differing:
        pairs = rows.joined(candidates, shared, differing)
        candidates = candidates.take(pc.index_in(pairs.unique(), pairs.combine_chunks()))
    seen = pc.value_counts(candidates[shared])
    repeated = seen.field("values").filter(pc.greater(seen.field("counts"), 1))
    flagged = relevant & pc.is_in(table[shared], repeated).to_numpy()
    return rows.put(table, conflicts=table["conflicts"].to_numpy() | flagged * int(conflict))
