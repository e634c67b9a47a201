"""A version's index: one Parquet row for each input. It is also the memory of which split each image is in."""

import enum
import typing
from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format import upgrade
from shardmill.format.manifest import Dataset

# The values of `status`.
PRESENT, REJECTED, DROPPED, REMOVED = "present", "rejected", "dropped", "removed"
WOULD_LEAK = "it would leak, as"  # Begins the `reason` of a row that is dropped for the sake of a held-out image.
NOT_SELECTED, OVER_THE_LIMIT = "it does not meet the condition of --where", "it is over the --limit"
# The `reason` of a row that was dropped with its whole class.
CLASS_DROPPED = "the corrections drop its class"


class Conflict(enum.IntFlag):
    """The bits of `conflicts`."""

    duplicate = 1
    two_labels = 2
    picture_in_two_splits = 4
    group_in_two_splits = 8
    moved = 16
    near_duplicate = 32
    parted_by_groups = 64
    in_cut_chain = 128


class Flag(enum.IntFlag):
    """The bits of `flags`, which mark images that a person should look at."""

    blank = 1
    very_dark = 2
    tiny = 4
    oddly_shaped = 8


# The stored columns. beam_pipeline/staging/row_types.py adds those that only a running build needs, and says which step
# writes each.
class ListedColumns:
    """What the input says about an image, without the image being opened."""

    source: str  # A path relative to --input, or FILE#RECORD.
    size: int
    stamp: int  # Changes when the file does. It is stored as 0 for a file that every build must read again.
    origin: str  # The container that it was listed from, if that alone decides the row.
    input_label: str  # It is stored only if a correction has replaced it.
    class_id: str  # The number that a record gives beside the name of its class.
    group: str
    input_split: str  # The split that the input names for it, if any.
    cells_hash: int  # Of the fields that its record stores.
    cells_size: int
    fields_hash: int  # Of the fields that a transform gets.
    annotation_file: str  # The file that holds its boxes or its mask, unless that is its container.
    annotation_stamp: int  # Changes when the boxes or the mask do, or the way in which they are read.


class ImageColumns:
    """What decoding an image finds out."""

    image_problem: str  # Why it cannot be decoded.
    skipped_for: str  # Why the transform left it out.
    digest: str  # Identifies the image, or the row of a plain table.
    original_width: int
    original_height: int
    orientation: int  # The EXIF orientation that was applied.
    deep_bits: int  # Of a 16-bit image: how many bits its brightest value needs.
    likeness: bytes  # The perceptual hash.
    darkest: int
    brightest: int
    height: int
    width: int
    channels: int
    encoding: str
    payload_size: int
    payload_hash: int


class AnnotationColumns:
    """What fitting the boxes or the mask to the image finds out."""

    annotation_counts: str  # What they add to the histograms, as JSON.
    repairs: int  # Bits of `targets.annotated.Repair`.


class DecidedColumns:
    """What the build decides."""

    status: str
    reason: str  # Why it is rejected or dropped.
    label: str
    values_hash: int  # Of the stored fields, plus that of the boxes or the mask.
    values_size: int
    same_as: str  # Under --duplicates=drop, images that are the same beyond doubt share this key.
    kept_instead: str  # The source of the copy for which it is dropped.
    altered_copies: str  # The images that its sketch has matched, each named as a set is, with spaces between them.
    set: str  # Names the image's set of near-duplicates, if it is in one.
    cluster: str  # Rows that belong together: a group, or else an image with its near-duplicates.
    split: str
    flags: int
    conflicts: int
    shard: str  # Where this version stores the record.
    place: int


class IndexColumns(DecidedColumns, AnnotationColumns, ImageColumns, ListedColumns):
    """All the columns of the index."""


def arrow_schema(columns: type) -> pa.Schema:
    """Returns the schema that a class's annotations describe."""
    types = {str: pa.string(), int: pa.int64(), bytes: pa.binary()}
    return pa.schema({name: types[kind] for name, kind in typing.get_type_hints(columns).items() if kind in types})


SCHEMA = arrow_schema(IndexColumns)
KEY_LENGTH = 16  # So many characters of a digest stand for it in other columns, which keeps the index small.
_DISTINCT = ("source", "stamp", "digest", "place", "payload_hash", "likeness", "cluster", "same_as")


def write(file: IO[bytes], table: pa.Table) -> None:
    """Writes one file of an index, from a table that has at least the index's columns."""
    cluster, digest = table["cluster"], table["digest"]
    short = pc.if_else(pc.equal(cluster, digest), pc.utf8_slice_codeunits(digest, 0, KEY_LENGTH), cluster)
    table = table.drop_columns("cluster").append_column("cluster", short).select(SCHEMA.names)
    repeating = [name for name in SCHEMA.names if name not in _DISTINCT]  # A dictionary of the others only costs time.
    pq.write_table(table, file, compression="zstd", use_dictionary=repeating, write_page_checksum=True)


def open_parquet(data: bytes) -> pq.ParquetFile:
    """Opens a file's content from Arrow's own memory.

    If one of Arrow's threads is the last to hold Python's bytes, it aborts a process that is just then ending.
    """
    copy = pa.BufferOutputStream()
    copy.write(data)
    return pq.ParquetFile(pa.BufferReader(copy.getvalue()), page_checksum_verification=True)


def read(path: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Returns one file of an index, with today's columns whichever release wrote it."""
    wanted = pa.schema([SCHEMA.field(name) for name in columns or SCHEMA.names])
    try:
        file = open_parquet(storage.read(path))
        is_complete = set(wanted.names) <= set(file.schema_arrow.names)
        table = file.read(wanted.names if is_complete else None)
    except (OSError, pa.ArrowException) as error:
        raise ShardmillError(
            f"The index file {path} cannot be read ({error}). It records each image's split: restore it from a "
            "backup, or build into a new folder."
        ) from None
    return table if is_complete else upgrade.index_columns(table, SCHEMA).select(wanted.names)


def records(dataset: Dataset, columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yields these columns of the rows that stand for records, one file of the index at a time."""
    for part in dataset.manifest.index:
        table = read(dataset.path(part), ["status", *columns])
        yield table.filter(pc.equal(table["status"], PRESENT)).select(columns)


def split_rows(dataset: Dataset, split: str | None, columns: Sequence[str]) -> pa.Table:
    """Returns these columns of all the records of one split, or of every split, in the order of their shards."""
    tables = records(dataset, list(dict.fromkeys([*columns, "split"])))
    return pa.concat_tables(
        (table.filter(pc.equal(table["split"], split)) if split else table).select(columns) for table in tables
    )
