"""The steps that find near-duplicates, and bring each cluster of them into one partition.

The rows wait in their partitions of images while their perceptual hashes are searched here, and their sketches in
`altered_copies.py`.
"""

import collections
import dataclasses
import itertools
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.staging import partitions, rows
from beam_pipeline.staging.partitions import Partition, PartitionId, Scattered
from beam_pipeline.staging.row_types import Age, HashRow, InputRow, LinkRow, MemberRow, PairRow, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps import ingest
from beam_pipeline.steps.plan import components, sketch_files
from beam_pipeline.steps.plan.sketch_files import SketchFile
from shardmill.format.index import Conflict
from shardmill.images import matching, perceptual_hash
from shardmill.images.matching import BANDS, Band
from shardmill.storage import Range

SEARCH_PICTURES = 1_000_000  # The most that one worker searches. More are shared out by bucket, once for each band.
_PICTURES_PER_SEARCH = 16_000  # Below the limit, each worker takes all the images and some of the bands.
_COLLECTED = (
    "digest status age label likeness original_width original_height payload_file sketch_offset altered_copies".split()
)


@dataclasses.dataclass(frozen=True)
class Collected:
    """A partition of InputRows, and the HashRows of its images."""

    partition: Partition
    hashes: Range
    pictures: int
    classes: dict[int, int]  # The distinct images of each label's hash.
    sketches: list[SketchFile]
    known_links: list[Range]  # The LinkRows that the last index has.


@dataclasses.dataclass(frozen=True)
class Links:
    """The LinkRows that one search for altered copies found."""

    where: Range


@dataclasses.dataclass(frozen=True)
class BandTask:
    """HashRows to send to so many searches."""

    hashes: Range
    searches: int


@dataclasses.dataclass(frozen=True)
class Pairs:
    """The PairRows that one search found."""

    where: Range


@dataclasses.dataclass(frozen=True)
class SetTask:
    """A partition of InputRows, and the MemberRows of its images if there are any."""

    partition: Partition
    members: Range | None


def collect(job: Job, partition: Partition) -> list[Collected]:
    """Stages a hash and a sketch of each image. Those of earlier versions count, since new copies must join them."""
    table = job.staging.load(InputRow, partition.places).select(_COLLECTED)
    table = rows.select(table, "status", Status.PRESENT, Status.DROPPED, Status.REMOVED)
    is_remembered = job.previous is not None and job.previous.options["seed"] == job.options.seed
    linked = table.filter(~rows.are_empty(table, "altered_copies") & is_remembered)
    table = table.filter(~rows.isin(table, "status", Status.REMOVED)) if job.options.resplit else table
    table = table.filter(~rows.are_empty(table, "likeness") | ingest.has_sketch(table))
    table = table if job.target.is_one_class else rows.put(table, label="")
    table = table.append_column("is_no_record", [np.where(rows.isin(table, "status", Status.PRESENT), 0, 1)])
    newly_read = table.filter(~rows.isin(table, "sketch_offset", 0))
    table = rows.ordered(table, "is_no_record", "age", "label", "likeness")
    table = table.filter(rows.first_occurrences(table["digest"]))
    labels = np.where(table["is_no_record"], 0, rows.hashes(table["label"].to_pylist()))
    table = table.append_column("picture", [_pictures(job, table)]).append_column("label_hash", [labels])

    found = HashRow.cast(table.filter(~rows.are_empty(table, "likeness")))
    (where,) = job.staging.save([found])
    files = _sketch_files(job, partition.id, table.filter(ingest.has_sketch(table)), newly_read)
    links = job.staging.save([_known_links(linked, table)]) if len(linked) else []
    return [Collected(partition, where, len(found), rows.counts(table["label_hash"]), files, links)]


def _sketch_files(job: Job, partition: PartitionId, large: Rows, newly_read: Rows) -> list[SketchFile]:
    _, staged = rows.look_up(large, newly_read, "digest")
    large = rows.put(large, payload_file=staged["payload_file"], sketch_offset=staged["sketch_offset"])
    earlier, today = rows.partition(large, rows.isin(large, "status", Status.REMOVED))
    just_gone = earlier.filter(~rows.isin(earlier, "age", Age.LONG_GONE))
    return [*sketch_files.gather(job, partition, today, True), *sketch_files.gather(job, partition, just_gone, False)]


def _known_links(linked: Rows, pictures: Rows) -> Rows:
    """Returns LinkRows for the `altered_copies` of those rows of the last index whose image is among `pictures`."""
    is_searched, own = rows.look_up(linked, pictures, "digest")
    own = rows.put(own, altered_copies=linked["altered_copies"]).filter(is_searched)
    others = pc.split_pattern(own["altered_copies"], " ")
    own = own.take(pc.list_parent_indices(others))
    return rows.put(LinkRow.cast(own), other=[int(name, 16) for name in pc.list_flatten(others).to_pylist()])


def make_band_tasks(job: Job, waiting: list[Collected | Links]) -> list[BandTask | Collected | Links]:
    """Chooses the number of searches."""
    collected = [one for one in waiting if isinstance(one, Collected)]
    pictures = sum(one.pictures for one in collected)
    ranges = math.ceil(pictures / SEARCH_PICTURES)
    searches = ranges * BANDS if ranges > 1 else min(BANDS, math.ceil(pictures / _PICTURES_PER_SEARCH))
    return [*waiting, *(BandTask(one.hashes, searches) for one in collected if one.pictures)]


def by_band(job: Job, task: BandTask) -> list[Scattered]:
    """Sends the images of one bucket to one search."""
    if task.searches <= BANDS:
        return [Scattered(PartitionId(number, task.searches), task.hashes) for number in range(task.searches)]
    table = job.staging.load(HashRow, [task.hashes])
    rotations, ranges = _rotated_hashes(table), task.searches // BANDS
    scattered = []
    for number in range(BANDS):
        buckets, _ = matching.buckets(Band(number, ranges * SEARCH_PICTURES), *rotations)
        targets = (buckets % ranges).astype(np.int64) * BANDS + number
        scattered += partitions.scatter(job.staging, table, targets, task.searches)
    return scattered


def search(job: Job, partition: Partition) -> list[Pairs]:
    """Finds the pairs in this search's bands."""
    table = job.staging.load(HashRow, partition.places)
    table = table.take(np.argsort(table["picture"].to_numpy()))
    number, searches = partition.id
    pictures = len(table) if searches <= BANDS else searches // BANDS * SEARCH_PICTURES
    rotations, pairs = _rotated_hashes(table), PairRow.concat([])
    table = table.drop_columns("likeness")
    for band in range(number % BANDS, BANDS, searches):
        one, other, distance = matching.in_band(Band(band, pictures), *rotations)
        first, second = table.take(np.minimum(one, other)), table.take(np.maximum(one, other))
        columns = [first["picture"], second["picture"], first["label_hash"], second["label_hash"], distance]
        pairs = rows.concat(pairs, pa.table(columns, schema=PairRow.schema))
    return [Pairs(*job.staging.save([components.closest(pairs)]))]


def join(job: Job, found: list[Pairs | Links | Collected]) -> list[SetTask]:
    """Joins the pairs into clusters, and gives each partition the clusters of its own images."""
    collected = [one for one in found if isinstance(one, Collected)]
    classes: collections.Counter[int] = collections.Counter()
    for one in collected:
        classes.update(one.classes)
    pairs = (job.staging.load(PairRow, [one.where]) for one in found if isinstance(one, Pairs))
    staged = [one.where for one in found if isinstance(one, Links)]
    links = _mutual(job.staging.load(LinkRow, [*staged, *(where for one in collected for where in one.known_links)]))
    largest_share = float(max(job.shares.values()))
    members = components.connected_components(
        itertools.chain(pairs, [links.filter(pc.less(links["first"], links["second"]))]), classes, largest_share
    )
    names = collections.defaultdict(list)
    for picture, other in rows.tuples(links, "first", "second"):
        names[picture].append(f"{other:016x}")
    members = rows.put(members, altered_copies=[" ".join(names.get(one, ())) for one in members["picture"].to_pylist()])
    count = collected[0].partition.id.total
    targets = rows.hash_range(members["picture"].to_numpy(), count)
    places = {one.partition: one.where for one in partitions.scatter(job.staging, members, targets, count)}
    return [SetTask(one.partition, places.get(one.partition.id)) for one in collected]


def _mutual(links: Rows) -> Rows:
    """Returns a PairRow for each link that has its reverse, which one to a forgotten image lacks."""
    links = rows.ordered(links.filter(rows.first_occurrences(rows.joined(links, "picture", "other"))), "other")
    has_reverse, reverse = rows.look_up(
        links, rows.put(links, picture=links["other"], other=links["picture"]), "picture", "other"
    )
    pairs = PairRow.new(
        len(links),
        first=links["picture"],
        second=links["other"],
        first_label_hash=links["label_hash"],
        second_label_hash=reverse["label_hash"],
        distance=matching.MATCH_BITS + 1,  # So a chain is cut here first.
    )
    return pairs.filter(has_reverse)


def by_duplicate_set(job: Job, task: SetTask) -> list[Scattered]:
    """Names each row's duplicate set, and sends the rows of one set to one partition."""
    partition = task.partition
    if task.members is None:
        return [Scattered(partition.id, where) for where in partition.places]
    table, members = job.staging.load(InputRow, partition.places), job.staging.load(MemberRow, [task.members])
    places = pc.index_in(_pictures(job, table), members["picture"].combine_chunks())
    in_sets, others = rows.partition(table, places.is_valid().to_numpy(zero_copy_only=False))
    members = members.take(places.drop_null())
    names = [f"{first:016x}" for first in members["first"].to_pylist()]
    conflicts = members["is_cut"].to_numpy() * int(Conflict.in_cut_chain)
    in_sets = rows.put(in_sets, set=names, conflicts=conflicts, altered_copies=members["altered_copies"])
    moved = partitions.scatter_by(job.staging, in_sets, in_sets["set"], partition.id.total, job.options.seed)
    return [*moved, Scattered(partition.id, *job.staging.save([others]))]


def _pictures(job: Job, table: Rows) -> rows.Ints:
    """Returns the hash by which the rows were partitioned, so that a cluster's members can find their way back."""
    return rows.hashes(table["digest"].to_pylist(), job.options.seed)


def _rotated_hashes(table: Rows) -> tuple[perceptual_hash.Words, perceptual_hash.Words]:
    packed = table["likeness"].combine_chunks().cast(pa.binary(perceptual_hash.BYTES))
    straight = perceptual_hash.words(memoryview(packed.buffers()[1]), len(table))
    return straight, perceptual_hash.transposed(straight)
