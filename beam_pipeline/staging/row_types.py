"""The rows that stand for inputs while their bytes wait in staging.

Rows travel as Arrow tables. Each class here names the columns of such a table. A column means the same in every step,
and is empty or zero until it is known.
"""

import enum
from collections.abc import Iterable
from typing import Any, ClassVar

import pyarrow as pa

from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows
from shardmill.format import index, upgrade


class Status:
    """The values of `status`. Only the first four reach the index."""

    PRESENT = index.PRESENT  # It becomes a record.
    REJECTED = index.REJECTED
    DROPPED = index.DROPPED  # A correction or --duplicates=drop leaves it out.
    REMOVED = index.REMOVED  # An earlier version's row, which is remembered in case its picture returns.
    UNREAD = "unread"
    UNFITTED = "unfitted"  # Its image is unchanged, and its boxes or its mask have to be read.
    SKIPPED = "skipped"  # It is not an image. Its `reason` is its extension, or a word such as "hidden".
    CLASS = "class"  # A label folder, which may turn out to be empty, or a class whose id is in `reason`.
    SUPERSEDED = "superseded"  # An earlier version's row whose picture is still present.


class Age(enum.IntEnum):
    """The values of `age`, newest first."""

    NOW = 0  # The row comes from this build's input. The others come from the last version's index.
    LAST_VERSION = 1  # It was a record, and an input still has its name.
    JUST_GONE = 2  # It was a record, and no input has its name any more.
    DROPPED = 3
    LONG_GONE = 4  # It was gone before the last version.
    RESTAMP = 5  # A later build found this picture under this size and stamp, and made no version.


class RowType:
    """Turns a subclass's annotations into an Arrow schema."""

    schema: ClassVar[pa.Schema]

    def __init_subclass__(cls) -> None:
        cls.schema = index.arrow_schema(cls)

    @classmethod
    def new(cls, count: int, **columns: Any) -> Rows:
        """Returns rows from lists, arrays or single values."""
        return rows.put(rows.blank(cls.schema, count), **columns)

    @classmethod
    def cast(cls, table: Rows) -> Rows:
        """Returns rows of another type as this one."""
        return upgrade.columns(table, cls.schema)

    @classmethod
    def concat(cls, tables: Iterable[Rows]) -> Rows:
        """Returns any number of tables of this type, as one."""
        return pa.concat_tables(list(tables) or [cls.schema.empty_table()])


class InputRow(RowType, index.IndexColumns):
    """The index's columns, and those that only a running build needs."""

    position: int  # Its number within a table or a file of records, which is its natural order.
    # Where the input's bytes are, if it is not a file of its own.
    container: str
    offset: int
    packed_size: int  # Of a member of a zip.
    annotation: bytes  # The boxes or the mask, or where to find them. Only the row's source can read it.
    # A table's other columns are packed together and wait in staging, as a fitted annotation does.
    values_file: str
    values_offset: int
    # A newly read payload waits in staging. An unchanged one is still at `shard` and `place`.
    payload_file: str
    payload_offset: int
    age: int
    is_restamped: int  # Whether its size or stamp is not the one that the last version's index has.
    change: str  # How it differs from the last version, such as added or renamed.
    correction: int  # The number of the rule that applies to this image, counted from 1.
    fallback_split: str  # Where it belongs, unless its cluster has a split already.
    group_size: int  # The size of this (group, split) on its first row, and 0 on the others.
    order: int  # Records are written in the order of this hash.


class HashRow(RowType):
    """One distinct picture, in the search for near-duplicates."""

    picture: int  # A hash of its digest.
    label_hash: int  # 0 for a picture that is no record.
    likeness: bytes


class PairRow(RowType):
    """Two HashRows that match."""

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
