"""Batches of rows in staging, which are the elements that the first phases pass on."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.staging import row_states, rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Rows
from shardmill.storage import Range

T = TypeVar("T")
BATCH_ROWS = 2048
BATCH_BYTES = 8 << 20
REJECTS_SHOWN = 5
_SAMPLE_EVERY = 256


@dataclasses.dataclass(frozen=True)
class RowBatch:
    """Where some InputRows lie, with the counts that let one worker share out the work without loading them."""

    where: Range
    rows: int = 0
    unread: int = 0  # Images to decode, or annotations to fit.
    accepted: int = 0
    rejected: int = 0
    dropped: int = 0
    size: int = 0  # Of the input files together.
    rejects: Sequence[tuple[str, str]] = ()  # The first few, each with its reason.
    sample: Sequence[tuple[int, str]] = ()  # The position and source of a few rows, for --split_by=order.
    has_changes: bool = False  # Whether the input differs from the last version.
    is_partly_read: bool = False  # An older release left facts out. They are worth reading for only after a change.


def save(staging: Staging, tables: Iterable[Rows], with_sample: bool) -> list[RowBatch]:
    """Stages tables of InputRows, and returns a batch for each that is not empty."""
    descriptions = []

    def described() -> Iterator[Rows]:
        for table in filter(len, tables):
            descriptions.append(_describe(table, with_sample))
            yield table

    places = staging.save(described())
    return [dataclasses.replace(batch, where=where) for batch, where in zip(descriptions, places, strict=True)]


def for_reading(table: Rows) -> Iterator[Rows]:
    """Cuts a table by count and by bytes, so that reading can be shared out evenly."""
    share = np.maximum(table["size"].to_numpy() / BATCH_BYTES, 1 / BATCH_ROWS)
    return rows.slices(table, np.ceil(share.cumsum()))


def _describe(table: Rows, with_sample: bool) -> RowBatch:
    is_dropped = rows.isin(table, "status", Status.DROPPED) | ~rows.are_empty(table, "left_out", "skipped_for")
    is_dropped &= row_states.is_input(table)
    is_kept, problems = row_states.is_input(table) & ~is_dropped, row_states.problems(table)
    is_rejected = is_kept & pc.not_equal(problems, "").to_numpy()
    is_unread = row_states.needs_image(table) | row_states.needs_annotation(table)
    masks = is_unread, is_kept & ~is_rejected, is_rejected, is_dropped
    unread, accepted, rejected, dropped = (int(mask.sum()) for mask in masks)
    named = zip(table["source"].filter(is_rejected).to_pylist(), problems.filter(is_rejected).to_pylist(), strict=True)
    sample = []
    if with_sample:
        sample = list(rows.tuples(table.take(np.arange(0, len(table), _SAMPLE_EVERY)), "position", "source"))
    size = int(table["size"].to_numpy().sum())
    return RowBatch(
        Range("", 0, 0), len(table), unread, accepted, rejected, dropped, size, sorted(named)[:REJECTS_SHOWN], sample
    )


def packed(items: Iterable[T], share: Callable[[T], float]) -> Iterator[list[T]]:
    """Yields consecutive items in lists whose shares add up to at most 1. A larger item gets a list of its own."""
    pack: list[T] = []
    filled = 0.0
    for item in items:
        if pack and filled + share(item) > 1:
            yield pack
            pack, filled = [], 0.0
        pack.append(item)
        filled += share(item)
    if pack:
        yield pack
