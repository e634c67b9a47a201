"""The rows of `predictions.parquet`. They wait in staging in parts, each with what the summary and the page need."""

import collections
import dataclasses
import functools
import heapq
import io
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from beam_pipeline.prediction.job import PredictJob, labelled_digests
from beam_pipeline.staging import rows
from shardmill import storage
from shardmill.options import as_list
from shardmill.storage import Range

MOST_SHOWN = {False: 500, True: 200}  # On the page: of the familiar images, and of the unfamiliar ones.


class ReviewCandidate(NamedTuple):
    """An image that the page may show. The least certain comes first."""

    certainty: float
    source: str
    where: Range  # Of the batch that has its InputRow.
    row: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Part:
    """Some rows of the predictions, in a staging file. `number` is their place in the output."""

    number: int
    where: Range
    totals: collections.Counter[str]
    classes: collections.Counter[str]
    candidates: Range  # Where its ReviewCandidates lie.
    least_certain: dict[bool, tuple[float, str]]  # The first familiar one of those, and the first unfamiliar one.
    span: tuple[float, float] | None = None  # When the model began and ended. None for rows of the earlier result.


def stage(job: PredictJob, number: int, table: pa.Table, batches: Sequence[Range]) -> Part:
    """Stages some rows. `batches` says where the InputRow of each one lies."""
    is_answered = table["error"].is_null().to_numpy()
    is_unfamiliar = table["unfamiliar"].fill_null(False).to_numpy()
    labelled = _labelled(job.job_id, tuple(as_list(job.options.labelled)))
    is_open = is_answered & np.array([digest not in labelled for digest in table["digest"].to_pylist()], bool)
    totals = collections.Counter(
        images=len(table),
        errors=int(np.sum(~is_answered)),
        unfamiliar=int(is_unfamiliar.sum()),
        to_label=int(is_open.sum()),
        unfamiliar_to_label=int(np.sum(is_open & is_unfamiliar)),
    )
    order = pc.sort_indices(table, [("certainty", "ascending"), ("source", "ascending")]).to_numpy()
    chosen = np.hstack([order[(is_open & (is_unfamiliar == side))[order]][:most] for side, most in MOST_SHOWN.items()])
    shown = table.select([column for column in table.column_names if column != "features"]).take(chosen).to_pylist()
    candidates = [
        ReviewCandidate(row["certainty"], row["source"], batches[place], row)
        for place, row in zip(chosen, shown, strict=True)
    ]
    firsts = {bool(one.row["unfamiliar"]): one[:2] for one in reversed(candidates)}
    content = io.BytesIO()
    pq.write_table(table, content)
    with job.staging.appending() as append:
        where, where_candidates = append(content.getvalue()), append(pickle.dumps(candidates))
    return Part(number, where, totals, count_classes(table["predicted"]), where_candidates, firsts)


@functools.lru_cache(maxsize=1)
def _labelled(job_id: str, paths: tuple[str, ...]) -> frozenset[str]:
    return labelled_digests(paths)


def count_classes(predicted: pa.ChunkedArray) -> collections.Counter[str]:
    """Returns how many rows name each class. A number names none."""
    names = pc.list_flatten(predicted) if pa.types.is_list(predicted.type) else predicted.drop_null()
    return collections.Counter(rows.counts(names) if pa.types.is_string(names.type) else {})


def least_certain(job: PredictJob, parts: Sequence[Part]) -> Iterator[ReviewCandidate]:
    """Yields those that the page has room for: the familiar ones, and then the unfamiliar."""
    for side, most in MOST_SHOWN.items():
        # No other part can hold one of them, so the work does not grow with the number of parts.
        firsts = ((part.least_certain[side], part.candidates) for part in parts if side in part.least_certain)
        places = [where for _, where in heapq.nsmallest(most, firsts)]
        staged = storage.at(job.output).each(lambda where: job.staging.read([where])[0], places)
        found = (one for data in staged for one in pickle.loads(data) if bool(one.row["unfamiliar"]) is side)
        yield from heapq.nsmallest(most, found, key=lambda one: one[:2])
