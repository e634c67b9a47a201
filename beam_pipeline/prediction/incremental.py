"""Brings an earlier result up to date. A row holds while the model and its file's size and stamp are the same."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.prediction import parts, stored
from beam_pipeline.prediction.job import PREDICTIONS, PredictJob
from beam_pipeline.prediction.parts import Part
from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.row_types import InputRow
from beam_pipeline.staging.rows import Ints, Rows
from shardmill import storage
from shardmill.errors import ShardmillError

_SAME_FILE = ["source", "size", "stamp"]
_ROWS_AT_ONCE = 8192


def divide(job: PredictJob, listed: list[RowBatch]) -> tuple[list[Part], list[RowBatch]]:
    """Returns the earlier rows that still hold, and batches of the images that the model has yet to see."""
    path = job.path(PREDICTIONS)
    if stored.origin_of(path).settings != job.origin.settings:
        return [], listed
    today = pa.concat_tables(table.select([*_SAME_FILE, "problem"]) for table in _loaded(job, listed))
    try:
        with stored.opened(path) as file:
            places = _places(file.read([*_SAME_FILE, "error"], use_threads=False), today)
            blocks = file.iter_batches(_ROWS_AT_ONCE, use_threads=False)
            kept = list(_kept(job, blocks, places, listed))
    except (pa.ArrowInvalid, OSError) as error:
        raise ShardmillError(f"{path} cannot be read ({error}). If it is damaged, delete it and run again.") from None
    is_new = ~np.isin(np.arange(len(today)), places)
    masks = np.split(is_new, np.cumsum([batch.rows for batch in listed])[:-1])
    changed = [(batch, mask) for batch, mask in zip(listed, masks, strict=True) if mask.any()]
    tables = (
        table.filter(mask) for table, (_, mask) in zip(_loaded(job, [one for one, _ in changed]), changed, strict=True)
    )
    return kept, batches.save(job.staging, tables, with_sample=False)


def _loaded(job: PredictJob, listed: list[RowBatch]) -> Iterator[Rows]:
    return storage.at(job.output).each(lambda batch: job.staging.load(InputRow, [batch.where]), listed)


def _places(earlier: pa.Table, today: Rows) -> Ints:
    """Returns, for each earlier row, the row of today for which it holds, or -1. An unreadable file is tried again."""
    before, now = (rows.joined(table, *_SAME_FILE) for table in (earlier, today))
    is_usable = (rows.occurrences(now) == 1) & rows.are_empty(today, "problem") & ~rows.isin(today, "stamp", 0)
    places = pc.index_in(before, now.combine_chunks()).fill_null(-1).to_numpy()
    return np.where(
        is_usable[places] & rows.first_occurrences(before) & earlier["error"].is_null().to_numpy(), places, -1
    )


def _kept(job: PredictJob, blocks: Iterator[pa.RecordBatch], places: Ints, listed: list[RowBatch]) -> Iterator[Part]:
    ends, start = np.cumsum([batch.rows for batch in listed]), 0
    for number, block in enumerate(blocks):
        own, start = places[start : start + len(block)], start + len(block)
        if (is_kept := own >= 0).any():
            where = [listed[at].where for at in np.searchsorted(ends, own[is_kept], "right")]
            yield parts.stage(job, number, pa.Table.from_batches([block]).filter(is_kept), where)
