"""Thumbnails of particular records, for a page."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from shardmill import overlays, pages
from shardmill.format import examples, record_lookup
from shardmill.format.manifest import Dataset
from shardmill.targets import TARGETS, AnnotatedTarget
from shardmill.targets.base import Features
from shardmill.targets.boxes import Box


def records_at(dataset: Dataset, rows: pa.Table, chosen: Iterable[int]) -> Iterator[tuple[int, Features]]:
    """Yields each of the chosen rows of the index, with its record."""
    in_order = sorted(set(chosen))
    records = record_lookup.read(dataset, rows.take(pa.array(in_order, pa.int64())))
    return zip(in_order, map(examples.decode, records), strict=True)


def data_uri(dataset: Dataset, record: Features, marks: Sequence[Box] = ()) -> str:
    """Returns a record's image. Boxes or a mask are drawn on it, with the `marks`."""
    target, picture = TARGETS[dataset.manifest.target], examples.picture(record)
    if not isinstance(target, AnnotatedTarget):
        return pages.thumbnail(picture.pixels(pages.LARGE_SIDE), pages.LARGE_SIDE)
    annotation = target.unpacked(target.stored_annotation(record))
    return overlays.thumbnail(picture.pixels(overlays.SIDE), annotation, dataset.manifest.labels, marks)
