"""The steps that find cropped, tilted and shifted copies, by a join on the descriptors in their sketches.

Only pairs with a new image are examined. The index remembers what earlier builds have found.
"""

import dataclasses
import math

import numpy as np
import pyarrow as pa

from beam_pipeline.job import Job
from beam_pipeline.staging import partitions
from beam_pipeline.staging.partitions import Partition, Scattered
from beam_pipeline.staging.row_types import KeyRow, LinkRow, VoteRow
from beam_pipeline.staging.rows import Ints
from beam_pipeline.steps.plan import sketch_files
from beam_pipeline.steps.plan.near_duplicates import Collected, Links
from beam_pipeline.steps.plan.sketch_files import AT_ONCE, SketchFile
from shardmill.images import sketches
from shardmill.storage import Range

SKETCHES_PER_PARTITION = 5000
_FEWEST_PARTITIONS, _FEWEST_SKETCHES = 16, 500  # So that a small input still keeps several cores busy.
_MOST_OWNERS = 16  # A descriptor that more images have says little, and would make the join quadratic.
_FEWEST_VOTES, _MANY_VOTES = 3, 6  # With fewer than many, only an image's best candidate is worth the time.
_CANDIDATES = 4
_NEW = 1 << 31  # Added to the number of a new sketch. Of two sketches, the one with the higher sum examines the pair.
_FILTER_BITS = 24


@dataclasses.dataclass(frozen=True)
class KeyTask:
    """The entries of a file from `start` on, whose descriptors are to be sent to so many partitions."""

    file: SketchFile
    start: int
    first_number: int  # That of the file's first entry.
    partitions: int
    new_keys: list[Range]  # If few images are new: their descriptors, which are all that the others can match.


def make_key_tasks(job: Job, collected: list[Collected]) -> list[KeyTask | Collected]:
    """Numbers the sketches, and shares them out if any is new."""
    collected = sorted(collected, key=lambda one: one.partition.id)
    files = [file for one in collected for file in one.sketches]
    if files:
        sketch_files.write_catalogue(job, files)
    new, total = sum(int(file.is_new.sum()) for file in files), sum(file.entries for file in files)
    if not new:
        return [*collected]
    new_keys = _staged_new_keys(job, files) if new < min(AT_ONCE, total / 4) else []
    count = math.ceil(
        max((new if new_keys else total) / SKETCHES_PER_PARTITION, min(_FEWEST_PARTITIONS, new / _FEWEST_SKETCHES))
    )
    firsts = np.cumsum([0, *(file.entries for file in files)]).tolist()
    tasks = (
        KeyTask(file, start, first, count, new_keys)
        for file, first in zip(files, firsts, strict=False)
        for start in range(0, file.entries, AT_ONCE)
    )
    return [*collected, *tasks]


def _staged_new_keys(job: Job, files: list[SketchFile]) -> list[Range]:
    new = sketch_files.fetch(job, files, np.flatnonzero(np.concatenate([file.is_new for file in files])))
    return job.staging.save([pa.table([_keys(new, 0).ravel()], schema=KeyRow.schema)])


def _keys(entries: sketch_files.Entries, owners: Ints | int) -> Ints:
    """Returns a row for each entry, with each descriptor in the upper half of a number and its owner in the lower."""
    return sketches.keys(entries["sketch"]).reshape(len(entries), -1).astype(np.int64) << 31 | owners


def by_key(job: Job, task: KeyTask) -> list[Scattered]:
    """Sends equal descriptors to one partition."""
    entries = task.file.read(task.start)
    places = task.start + np.arange(len(entries))
    keys = np.sort(_keys(entries, (task.first_number + places + _NEW * task.file.is_new[places])[:, None]), axis=1)
    keys = keys[(np.diff(keys, axis=1, prepend=0) != 0) & (keys >> 32 > 0)]
    if task.new_keys:
        is_wanted = np.zeros(1 << _FILTER_BITS, bool)
        is_wanted[_spread(job.staging.load(KeyRow, task.new_keys)["key_and_owner"].to_numpy())] = True
        keys = keys[is_wanted[_spread(keys)]]
    targets = _spread(keys) % task.partitions
    return partitions.scatter(job.staging, pa.table([keys], schema=KeyRow.schema), targets, task.partitions)


def _spread(keys: Ints) -> Ints:
    """Returns an evenly spread hash of each descriptor."""
    return ((keys >> 32) * 0x9E3779B1 & 0xFFFFFFFF) >> 32 - _FILTER_BITS


def vote(job: Job, partition: Partition) -> list[Scattered]:
    """Gives two sketches a vote for each descriptor that they share, and sends the votes to the one that examines."""
    keys, owners = np.divmod(np.sort(job.staging.load(KeyRow, partition.places)["key_and_owner"].to_numpy()), 1 << 32)
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    sizes = np.diff(starts, append=len(keys))
    is_shared = np.repeat((sizes > 1) & (sizes <= _MOST_OWNERS), sizes)
    keys, owners, pairs = keys[is_shared], owners[is_shared], []
    for step in range(1, _MOST_OWNERS):
        earlier = np.flatnonzero((keys[:-step] == keys[step:]) & (owners[step:] >= _NEW))
        pairs.append(owners[earlier + step] % _NEW * _NEW + owners[earlier] % _NEW)
    distinct, votes = np.unique(np.concatenate(pairs), return_counts=True)
    first, second = np.divmod(distinct, _NEW)
    table = pa.table([first, second, votes], schema=VoteRow.schema)
    return partitions.scatter(job.staging, table, first % partition.id.total, partition.id.total)


def confirm(job: Job, partition: Partition) -> list[Links]:
    """Compares each new sketch with the few that got the most votes."""
    table = job.staging.load(VoteRow, partition.places)
    pairs, numbers = np.unique(table["first"].to_numpy() * _NEW + table["second"].to_numpy(), return_inverse=True)
    votes = np.bincount(numbers, table["votes"].to_numpy())
    pairs, votes = pairs[votes >= _FEWEST_VOTES], votes[votes >= _FEWEST_VOTES]
    order = np.lexsort((-votes, pairs // _NEW))
    first, second = np.divmod(pairs[order], _NEW)
    ranks = np.arange(len(first)) - np.searchsorted(first, first)
    candidates = np.c_[first, second][ranks < np.where(votes[order] < _MANY_VOTES, 1, _CANDIDATES)]
    files, links = sketch_files.catalogue(job), []
    for start in range(0, len(candidates), AT_ONCE):
        wanted, places = np.unique(candidates[start : start + AT_ONCE], return_inverse=True)
        entries = sketch_files.fetch(job, files, wanted)
        for one, other in (entries[pair] for pair in places.reshape(-1, 2)):
            if sketches.are_copies(one["sketch"], other["sketch"]):
                links += [(one["picture"], other["picture"], one["label_hash"])]
                links += [(other["picture"], one["picture"], other["label_hash"])]
    columns = np.array(links, np.int64).reshape(-1, 3).T
    return [Links(*job.staging.save([pa.table(list(columns), schema=LinkRow.schema)]))] if links else []
