"""Small pictures of particular records, for a page."""

from collections.abc import Sequence

import pyarrow as pa

from shardmill import pages
from shardmill.format import examples, record_lookup
from shardmill.format.manifest import Dataset


def data_uris(dataset: Dataset, rows: pa.Table, chosen: Sequence[int]) -> dict[int, str]:
    """Returns a data URI for each of the chosen rows of the index."""
    in_order = sorted(chosen)
    records = record_lookup.read(dataset, rows.take(pa.array(in_order, pa.int64())))
    pictures = (examples.picture(examples.decode(record)).pixels(pages.LARGE_SIDE) for record in records)
    return {place: pages.thumbnail(pixels, pages.LARGE_SIDE) for place, pixels in zip(in_order, pictures, strict=True)}
