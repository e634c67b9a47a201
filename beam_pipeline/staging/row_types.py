"""The rows that stand for inputs while their bytes wait in staging.

Rows travel as Arrow tables. Each class here names the columns of such a table, and adds to the one before it. A
column means the same in every step, and is empty or zero until it is known.
"""

import enum
import typing
from collections.abc import Iterable
from typing import Any, ClassVar

import pyarrow as pa

from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows
from shardmill.format import index, upgrade

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), bytes: pa.binary()}


class Status:
    """The values of `status`. Only the first four reach the index."""

    PRESENT = index.PRESENT  # It becomes a record.
    REJECTED = index.REJECTED
    DROPPED = index.DROPPED  # A correction or --duplicates=drop leaves it out.
    REMOVED = index.REMOVED  # An earlier version's row, which is remembered in case its picture returns.
    UNREAD = "unread"
    PASSED_OVER = "passed over"  # It is not an image.
    LABEL_FOLDER = "label folder"  # Lets the summary name a folder that turns out to be empty.
    SUPERSEDED = "superseded"  # An earlier version's row whose picture is still present.


class Age(enum.IntEnum):
    """The values of `age`, newest first."""

    NOW = 0  # The row comes from this build's input. The others come from the last version's index.
    LAST_VERSION = 1
    JUST_GONE = 2  # The last version had it, and no input has its name any more.
    LONG_GONE = 3  # The last version had it as removed or dropped.
    RESTAMP = 4  # A later build found this picture under this size and stamp, and made no version.


class RowType:
    """Turns a subclass's annotations into an Arrow schema."""

    schema: ClassVar[pa.Schema]

    def __init_subclass__(cls) -> None:
        columns = typing.get_type_hints(cls)
        cls.schema = pa.schema({name: _ARROW_TYPES[kind] for name, kind in columns.items() if name != "schema"})

    @classmethod
    def new(cls, count: int, **columns: Any) -> Rows:
        """Rows from lists, arrays or single values."""
        return rows.put(rows.blank(cls.schema, count), **columns)

    @classmethod
    def cast(cls, table: Rows) -> Rows:
        """Rows of another type as this one."""
        return upgrade.columns(table, cls.schema)

    @classmethod
    def concat(cls, tables: Iterable[Rows]) -> Rows:
        """Any number of tables of this type, as one."""
        return pa.concat_tables(list(tables) or [cls.schema.empty_table()])


class ListedRow(RowType):
    """What a source knows about an input without opening the image."""

    source: str  # The input's name: a path relative to --input, or FILE#RECORD.
    position: int  # Its number within a table or a file of records, which is its natural order.
    size: int
    stamp: int  # Changes when the input does. With 0 it is read again by every build.
    container: str  # The file that holds its bytes, if it is not a file of its own.
    offset: int  # Where its bytes start in the container.
    packed_size: int  # Of a member of a zip, with its checksum.
    crc: int
    origin: str  # The container of the input that it was listed from, if that alone decides the row.
    status: str
    reason: str  # Why it is rejected or dropped.
    file_type: str  # What it is instead of an image, if it is passed over.
    label: str
    group: str
    split: str
    digest: str  # Identifies the picture, or the row of a plain table.
    # A table's other columns are packed together and wait in staging.
    values_file: str
    values_offset: int
    values_size: int
    values_hash: int


class InputRow(ListedRow):
    """Adds the picture as it will be stored, and how the input relates to the last version."""

    height: int
    width: int
    channels: int
    encoding: str
    deep_bits: int  # Of a 16-bit image: how many bits its brightest value needs.
    original_width: int
    original_height: int
    likeness: bytes  # See shardmill/images/perceptual_hash.py, which also gives the next two.
    darkest: int
    brightest: int
    payload_size: int
    payload_hash: int
    # A newly read payload waits in staging. An unchanged one is still in a shard of the last version.
    payload_file: str
    payload_offset: int
    earlier_shard: str
    earlier_place: int
    home: str  # The last version's shard that held a record of this name.
    is_restamped: int  # Whether its size or stamp is not the one that the last version's index has.
    age: int
    change: str  # How it differs from the last version, such as added or renamed.
    fallback_split: str  # Where it belongs, unless its cluster has a split already.
    input_label: str  # The label that the input gave, if a correction has replaced it.
    correction: int  # The row of the corrections file that names this image.
    kept_instead: str  # The source of the copy for which it is dropped.


class PlannedRow(InputRow):
    """Adds what the plan works out."""

    set: str  # Names the picture's set of near-duplicates, if it is in one.
    cluster: str  # Rows of one cluster get one split. A cluster is a group, or else a picture with its copies.
    group_size: int  # One record of each group in each split has the number of them all.
    flags: int  # The bits of `index.Flag`.
    conflicts: int  # The bits of `index.Conflict`.
    order: int  # Records are written in the order of this hash.


class StoredRow(PlannedRow):
    """Adds where a record lies in this version. The index keeps some of these columns."""

    shard: str
    place: int
    label_id: int


class HashRow(RowType):
    """One distinct picture, in the search for near-duplicates."""

    picture: int  # A hash of its digest.
    label_hash: int  # 0 for a picture that is no record.
    likeness: bytes


class PairRow(RowType):
    """Two LikenessRows that match."""

    first: int
    second: int
    first_label_hash: int
    second_label_hash: int
    distance: int


class MemberRow(RowType):
    """A picture that belongs to a set of near-duplicates."""

    picture: int
    first: int  # The lowest picture of the set, which gives it its name.
    is_cut: int  # Whether the set is a piece of a longer chain.
