"""The rows that stand for inputs while their bytes wait in staging.

Rows travel as Arrow tables, and each class here names the columns of such a table. Facts are kept apart from decisions:
a column has one meaning and one writer, and is empty or zero until that writer has run.

| Columns | Written by | A later build |
|---|---|---|
| Listed | `Source.scan`, through `steps/listing.py` | Makes them afresh, unless a container is unchanged |
| DecodedImage | `steps/ingest.py` | Copies them while the file and the image options are the same |
| FittedAnnotation | `steps/annotations.py` | Copies them while the annotation and the class corrections are too |
| Remembered | `steps/reconcile/reuse.py`, which also does that copying | Makes them afresh |
| Decided | The modules that the class names | Reads only `split`, `shard` and `place`, and two caches |

A row of the last index is loaded whole, by `staging/index_rows.py`, and is known by its `kind`. The
writers above are those of today's rows. `steps/listing.py` also adds the class corrections to `annotation_stamp`, and
`reconcile/pictures.py` has ingest decode an image that becomes a record again.
"""

import enum
from collections.abc import Iterable
from typing import Any, ClassVar

import pyarrow as pa

from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows
from shardmill.format import index


class Kind:
    """The values of `kind`, which says what a row stands for."""

    INPUT = "input"  # An image, or a row of a plain table.
    USED = "used"  # Files that the reader needs, such as annotations. Its `position` says how many.
    SKIPPED = "skipped"  # Any other file.
    LABEL_FOLDER = "label folder"  # It may turn out to be empty.
    EARLIER = "earlier"  # A row of the last version's index.
    NOTED_STAMP = "noted stamp"  # A later build found this image under this size and stamp, and made no version.


class Status:
    """The values of `status`. It is empty for a file that is no input."""

    PRESENT = index.PRESENT  # It becomes a record.
    REJECTED = index.REJECTED
    DROPPED = index.DROPPED  # It could be a record, and is left out on purpose.
    REMOVED = index.REMOVED  # An earlier row, which is remembered in case its image returns.


class Age(enum.IntEnum):
    """The values of `age`, newest first."""

    NOW = 0  # The row comes from this build's input. The others come from the last version's index.
    LAST_VERSION = 1  # It was a record, and an input still has its name.
    JUST_GONE = 2  # It was a record, and no input has its name any more.
    DROPPED = 3
    LONG_GONE = 4  # It was gone before the last version.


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
        blank, known = rows.blank(cls.schema, len(table)), set(table.column_names)
        return pa.table([(table if name in known else blank)[name] for name in cls.schema.names], schema=cls.schema)

    @classmethod
    def concat(cls, tables: Iterable[Rows]) -> Rows:
        """Returns any number of tables of this type, as one."""
        return pa.concat_tables(list(tables) or [cls.schema.empty_table()])


class Listed(index.ListedColumns):
    """What today's input says."""

    kind: str
    problem: str  # Why it cannot be used, if that is known without opening it.
    expected_digest: str  # If the input says which image it means, any other one is rejected.
    skipped_as: str  # Of a skipped file: one of the reasons in `format/inventory.py`, if it has one.
    position: int  # Its number within a table or a file of records, which is its natural order.
    # Where the input's bytes are, if it is not a file of its own.
    container: str
    offset: int
    packed_size: int  # Of a member of a zip.
    annotation: bytes  # The boxes or the mask, or where to find them. Only the row's source can read it.
    # The fields to store are packed together, and wait in staging.
    cells_file: str
    cells_offset: int
    fields: bytes  # All of them, if a transform or a prediction needs them.
    left_out: str  # Why --where does not select it. `reconcile/limit.py` adds those that are over the limit.


class DecodedImage(index.ImageColumns):
    """What the image holds. A plain table has no images, so its `digest` is the `row_digest` of its ListedRow."""

    is_no_image: int  # Neither its name nor its first bytes are an image's.
    is_unavailable: int  # Its problem is not the file's fault, so the next build tries again.
    payload_file: str  # A newly read payload waits in staging. An unchanged one is in `earlier_shard`.
    payload_offset: int
    sketch_offset: int  # Where in `payload_file` its sketch lies, or 0.


class FittedAnnotation(index.AnnotationColumns):
    """What the boxes or the mask hold, once they have followed their image."""

    annotation_problem: str
    annotation_label: str  # The classes that it holds, as the input names them.
    fitted_file: str  # A newly fitted one waits in staging. An unchanged one is in `earlier_shard`.
    fitted_offset: int
    fitted_size: int
    fitted_hash: int  # Of the fitted annotation's bytes.


class Remembered:
    """What the last version knew under the row's name."""

    earlier_shard: str
    earlier_place: int
    earlier_same_as: str
    earlier_split: str  # Of an edited JPEG that only its name identifies.
    is_restamped: int  # Whether its size or stamp is not the one that the last index has.
    was_selected: int  # Whether the last version had its name, and did not leave it out unread.
    age: int


class Decided(index.DecidedColumns):
    """What this build decides. The writers lie in `steps/`.

    | Columns | Writer |
    |---|---|
    | `correction` | `reconcile/corrections.py` |
    | `same_as`, `kept_instead` | `reconcile/duplicates.py`, which also lends a `correction` to an image's copies |
    | `status`, `reason`, `label`, `values_hash`, `values_size` | `reconcile/row_status.py`, and then `held_out.py` |
    | `change`, `is_superseded` | `reconcile/history.py` |
    | `set`, `altered_copies` | `plan/near_duplicates.py` |
    | `cluster`, `copy_split` | `plan/by_hash.py` |
    | `split` | The first of `input_split`, `plan/by_order.py`, `reconcile/history.py`, `plan/assignment.py` |
    | `flags` | `plan/flags.py` |
    | `conflicts`, `group_size` | `plan/conflicts.py`, but `moved` by `history.py` and `in_cut_chain` with `set` |
    | `order` | `plan/sharding.py` |
    | `shard`, `place` | `write/shards.py` |
    """

    correction: int  # The number of the correction that applies to this image, counted from 1.
    change: str  # How it differs from the last version, such as added or renamed.
    is_superseded: int  # Of an earlier row: whether its image is still present, so that it can be forgotten.
    copy_split: str  # Of a row with a group: where an earlier version had one of its near-duplicates.
    group_size: int  # The size of this (group, split) on its first row, and 0 on the others.
    order: int  # Records are written in the order of this hash.


class ListedRow(RowType, Listed):
    """What a Source gives. It has no other columns, so a Source cannot write them."""

    row_digest: str
    cells: bytes  # Until `Source.scan` has staged them.
    is_held_out: int


class InputRow(RowType, Decided, Remembered, FittedAnnotation, DecodedImage, Listed):
    """What the steps pass on."""

    @classmethod
    def from_listed(cls, listed: Rows) -> Rows:
        """Returns ListedRows as InputRows."""
        return rows.put(cls.cast(listed), digest=listed["row_digest"])


class FileRow(RowType):
    """A listed file, on its way to the items that name it."""

    source: str
    size: int
    stamp: int
    problem: str
    container: str
    offset: int
    packed_size: int


class RankRow(RowType):
    """An image that competes for a place under --limit. The lower its rank, the sooner it is chosen."""

    label: str
    rank: int


class HashRow(RowType):
    """One distinct image, in the search for near-duplicates."""

    picture: int  # A hash of its digest.
    label_hash: int  # 0 for an image that is no record.
    likeness: bytes


class PairRow(RowType):
    """Two HashRows that match."""

    first: int
    second: int
    first_label_hash: int
    second_label_hash: int
    distance: int


class KeyRow(RowType):
    """A descriptor of one sketch, in the search for altered copies."""

    key_and_owner: int


class VoteRow(RowType):
    """Two sketches, by their numbers, and how many descriptors they share."""

    first: int
    second: int
    votes: int


class LinkRow(RowType):
    """One direction of a pair of altered copies."""

    picture: int
    other: int
    label_hash: int  # Of `picture`.


class MemberRow(RowType):
    """An image that belongs to a cluster of near-duplicates."""

    picture: int
    first: int  # The lowest `picture` of the cluster, which gives it its name.
    is_cut: int  # Whether the cluster is a piece of a longer chain.
    altered_copies: str
