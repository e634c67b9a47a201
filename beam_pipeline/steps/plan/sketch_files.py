"""The files of sketches, one for each partition of images.

The current version keeps them in `sketches/`, so that the next build need not open its images. They are only a cache.
"""

import dataclasses
import re
from collections.abc import Iterator

import msgspec
import numpy as np
from numpy.typing import NDArray

from beam_pipeline.job import Job
from beam_pipeline.staging import rows
from beam_pipeline.staging.partitions import PartitionId
from beam_pipeline.staging.rows import Ints, Rows
from shardmill import storage
from shardmill.images import sketches
from shardmill.storage import Range

ENTRY = np.dtype([("picture", "<i8"), ("label_hash", "<i8"), ("sketch", sketches.SKETCH)])
Entries = NDArray[np.void]
AT_ONCE = 2048
_CATALOGUE = "sketch-files"
_NAME = re.compile(r"v[0-9]+/sketches/([0-9]+)-of-([0-9]+)-[0-9a-f]+\.bin")


@dataclasses.dataclass(frozen=True)
class SketchFile:
    """So many entries, in ascending order of `picture`."""

    path: str
    entries: int
    name: str  # Follows from what it holds. Empty for images that have just gone, which are searched but not kept.
    new: bytes = b""  # A bit for each entry that no earlier build has searched, or empty if there is none.
    is_complete: bool = True  # Otherwise an image was neither in the last version's files nor read by this build.

    @property
    def is_new(self) -> NDArray[np.bool_]:
        """A mask of the entries."""
        return np.unpackbits(np.frombuffer(self.new or b"\0", np.uint8), count=self.entries).astype(bool)

    def read(self, start: int = 0) -> Entries:
        """Returns up to AT_ONCE entries."""
        size = min(AT_ONCE, self.entries - start) * ENTRY.itemsize
        return np.frombuffer(storage.at(self.path).read(self.path, start * ENTRY.itemsize, size), ENTRY)


def gather(job: Job, partition: PartitionId, wanted: Rows, is_kept: bool) -> list[SketchFile]:
    """Takes a partition's distinct images with their `picture`, `label_hash` and where a new sketch of each lies."""
    if not len(wanted):
        return []
    wanted = rows.ordered(wanted, "picture")
    pictures, labels = wanted["picture"].to_numpy(), wanted["label_hash"].to_numpy()
    content = rows.hash_bytes(pictures.tobytes() + labels.tobytes())
    name = f"{partition.number:05}-of-{partition.total:05}-{content:016x}.bin" if is_kept else ""
    earlier = list(_earlier_files(job, partition))
    if same := [file for file in earlier if file.name == name]:
        return same

    entries, is_known = np.zeros(len(wanted), ENTRY), np.zeros(len(wanted), bool)
    for chunk in (file.read(start) for file in earlier for start in range(0, file.entries, AT_ONCE)):
        _, ours, theirs = np.intersect1d(pictures, chunk["picture"], return_indices=True)
        entries[ours], is_known[ours] = chunk[theirs], True
    is_new = ~is_known & (wanted["sketch_offset"].to_numpy() > 0)
    for start in range(0, is_new.sum(), AT_ONCE):
        chosen = np.flatnonzero(is_new)[start : start + AT_ONCE]
        places = rows.tuples(wanted.take(chosen), "payload_file", "sketch_offset")
        staged = job.staging.read((file, offset, sketches.SKETCH.itemsize) for file, offset in places)
        entries["sketch"][chosen] = np.frombuffer(b"".join(staged), sketches.SKETCH)
    entries["picture"], entries["label_hash"] = pictures, labels
    with job.staging.create(durable=is_kept) as (temporary, stream):
        stream.write(entries.view(np.uint8).data)
    new = np.packbits(is_new).tobytes() if is_new.any() else b""
    return [SketchFile(job.staging.path(temporary), len(entries), name, new, bool((is_known | is_new).all()))]


def _earlier_files(job: Job, partition: PartitionId) -> Iterator[SketchFile]:
    """Yields those of the last version's files whose range of `picture` overlaps the partition's."""
    if not (job.previous and job.previous.sketches and job.reuses_payloads) or job.lacks_sketches:
        return
    for path, size in job.previous.sketches.items():
        number, total = map(int, (_NAME.findall(path) or [(0, 0)])[0])
        if number * partition.total < (partition.number + 1) * total and (
            partition.number * total < (number + 1) * partition.total
        ):
            yield SketchFile(job.path(path), size // ENTRY.itemsize, path.rpartition("/")[2])


def write_catalogue(job: Job, files: list[SketchFile]) -> None:
    """Stages the list of this build's files. A sketch's number is its place among all their entries."""
    storage.write(job.staging.path(_CATALOGUE), msgspec.msgpack.encode(files))


def catalogue(job: Job) -> list[SketchFile]:
    """Returns what `write_catalogue` was given, or nothing if there were no sketches."""
    data = storage.at(job.output).read_if_present(job.staging.path(_CATALOGUE))
    return msgspec.msgpack.decode(data, type=list[SketchFile]) if data else []


def fetch(job: Job, files: list[SketchFile], numbers: Ints) -> Entries:
    """Returns the entries with these numbers."""
    starts, size = np.cumsum([0, *(file.entries for file in files)]), ENTRY.itemsize
    in_file = np.searchsorted(starts, numbers, "right") - 1
    places = zip(in_file.tolist(), (numbers - starts[in_file]).tolist(), strict=True)
    found = storage.at(job.output).read_ranges(Range(files[file].path, place * size, size) for file, place in places)
    return np.frombuffer(b"".join(found), ENTRY)


def to_publish(job: Job) -> dict[str, SketchFile]:
    """Returns the files that the new version keeps, by their paths within the output."""
    return {f"v{job.claim.version}/sketches/{file.name}": file for file in catalogue(job) if file.name}


def delete_earlier(job: Job) -> None:
    """Deletes the last version's files, once there is a newer one."""
    if job.previous and job.previous.sketches:
        folder = f"v{job.previous.version}/sketches"
        storage.at(job.output).delete_within(job.path(folder), lambda name: _NAME.fullmatch(f"{folder}/{name}"))
