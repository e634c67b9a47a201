"""Counts the images that are new in the inbox, and notices when they differ from those of the nights before."""

import collections
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.night.history import Arrivals
from beam_pipeline.prediction import parts, stored
from shardmill import storage
from shardmill.images import image_names

NIGHTS_COMPARED = 14
_NOTES = (".txt", ".md", ".log", ".db", ".ini")  # Windows leaves the last two in folders of images.
_LEAST_SHIFT, _LEAST_STANDARD_ERRORS = 0.1, 3


class Share(NamedTuple):
    """The share of the new images that one class has, or that is unfamiliar."""

    name: str
    now: float
    before: float | None
    has_shifted: bool


def is_empty(inbox: str) -> bool:
    """Whether it is a folder with nothing but notes in it. A missing folder is not, since its disk may be unmounted."""
    store = storage.at(inbox)
    is_folder = not store.stat(inbox) if storage.is_remote(inbox) else Path(inbox).is_dir()
    names = (entry.name for entry in store.walk(inbox))
    return is_folder and all(image_names.is_hidden(name) or image_names.extension(name) in _NOTES for name in names)


def predicted(path: Path) -> pa.Table | None:
    """Returns the digest and the answer of each readable image in a file of predictions, if there is one."""
    if not stored.origin_of(str(path)).job_id:
        return None
    with stored.opened(str(path)) as file:
        return file.read(["digest", "predicted", "unfamiliar"], use_threads=False).filter(pc.field("digest").is_valid())


def arrivals(before: pa.Table | None, now: pa.Table) -> Arrivals:
    """Counts the images that the earlier predictions lack, whichever model made those."""
    new = now.filter(pc.invert(pc.is_in(now["digest"], before["digest"].combine_chunks()))) if before else now
    return Arrivals(len(new), dict(parts.count_classes(new["predicted"])), pc.sum(new["unfamiliar"]).as_py())


def shares(latest: Arrivals, earlier: Sequence[Arrivals]) -> Iterator[Share]:
    """Holds one night's new images against those of earlier nights together."""
    if latest.unfamiliar is not None:
        told = [one for one in earlier if one.unfamiliar is not None]
        before = sum(one.unfamiliar or 0 for one in told), sum(one.pictures for one in told)
        yield _share("Unfamiliar images", latest.unfamiliar, latest.pictures, *before)
    counts = sum((collections.Counter(one.classes) for one in earlier), collections.Counter[str]())
    for name in sorted({*counts, *latest.classes}):
        yield _share(
            name, latest.classes.get(name, 0), latest.pictures, counts[name], sum(one.pictures for one in earlier)
        )


def _share(name: str, count: int, total: int, earlier_count: int, earlier_total: int) -> Share:
    """A shift must be large, and beyond chance by the test of two proportions."""
    if not earlier_total:
        return Share(name, count / total, None, False)
    now, before, pooled = (
        count / total,
        earlier_count / earlier_total,
        (count + earlier_count) / (total + earlier_total),
    )
    error = math.sqrt(pooled * (1 - pooled) * (1 / total + 1 / earlier_total))
    return Share(name, now, before, abs(now - before) >= max(_LEAST_SHIFT, _LEAST_STANDARD_ERRORS * error))
