"""Runs a finished model over a split, and writes `predictions.parquet` as it goes."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill import storage
from shardmill.format import index
from trainer.input import batching, features, fields, truths
from trainer.input.shards import SplitReader
from trainer.models import inference, saved
from trainer.objectives.base import Objective
from trainer.objectives.head import Array
from trainer.objectives.scoring import Score
from trainer.progress import Progress
from trainer.run import overlap, runs
from trainer.statistics import intervals

_COLUMNS = [*features.COLUMNS, *overlap.COLUMNS, "source", "label", "cluster"]  # Of the index.
_SAMPLE_VALUES = 2_000_000
_ROWS_PER_WRITE = 8192


class Predictions(NamedTuple):
    """Each field but the last has a value for each record of a split, in the order of the index."""

    rows: pa.Table
    targets: Array
    answers: Array
    seen: Array
    clusters: Array
    first_outputs: Array  # Of as many records as fit in a few megabytes.

    @property
    def is_scored(self) -> Array:
        """A mask of the records that count: the unseen ones, or all if the model has seen all."""
        return self.seen if self.seen.all() else ~self.seen

    def scored(self) -> "Predictions":
        """Returns the records that count."""
        mask = self.is_scored
        arrays = self.targets[mask], self.answers[mask], self.seen[mask], self.clusters[mask]
        return Predictions(self.rows.filter(mask), *arrays, self.first_outputs[mask[: len(self.first_outputs)]])

    def score(self, objective: Objective, chosen: Any = slice(None)) -> Score:
        """Returns the score of the records that a mask or a list of row numbers chooses."""
        return objective.score(self.targets[chosen], self.answers[chosen], self.clusters[chosen])


def write(run: runs.Run, records: SplitReader, objective: Objective, path: str, model: saved.EndToEnd) -> Predictions:
    """Predicts every record, writes the file at `path`, and returns what scoring needs."""
    rows = index.split_rows(records.dataset, records.name, _COLUMNS)
    seen = overlap.seen(run, records.dataset, rows)
    known = rows.select(["source", "label", "digest", "cluster"]).append_column("seen", pa.array(seen))
    stored = truths.read(records.dataset, rows, run.record.shape, run.record.fit)
    answers, sample, done = [], list[Array](), 0
    with storage.at(path).create(path) as file, contextlib.ExitStack() as stack, records.naming_damage():
        for outputs in _in_blocks(_outputs(run, model, records, rows)):
            table = known[done : done + len(outputs)]
            judged, columns = objective.judge(outputs, stored)
            for name, values in columns.items():
                table = table.append_column(name, values)
            if not done:
                own = fields.read(records.dataset, rows, table.column_names)
            for field, column in own.items():
                table = table.append_column(field, column[done : done + len(outputs)])
            if not done:
                writer = stack.enter_context(
                    pq.ParquetWriter(file, table.schema, compression="zstd", write_page_checksum=True)
                )
            writer.write_table(table)
            answers.append(judged)
            sample.append(outputs[: max(0, _SAMPLE_VALUES // outputs[0].size - done)].copy())
            done += len(outputs)
    targets, clusters = objective.targets(rows["label"]), intervals.numbered(rows["cluster"].to_numpy())
    return Predictions(rows, targets, np.concatenate(answers), seen, clusters, np.concatenate(sample))


def _outputs(run: runs.Run, model: saved.EndToEnd, records: SplitReader, rows: pa.Table) -> Iterator[Array]:
    """Yields the model's outputs for these rows of the index, in batches."""
    record = run.record
    if isinstance(model, saved.BackboneAndHead) and record.train_options.is_frozen:
        vectors = features.cached_features(model.backbone, "float32", records.dataset, rows, record.fit)
        size = inference.batch_size(vectors[0].shape)
        for start in range(0, len(rows), size):
            yield model.head(np.array(vectors[start : start + size], np.float32), training=False).numpy()
        return
    size = inference.batch_size(record.shape)
    with Progress("Evaluating", len(rows)) as progress:
        for images in batching.images_at(records.dataset, rows, record.shape, record.fit, size):
            yield inference.predict_batch(model.model, images)
            progress.advance(len(images))


def _in_blocks(batches: Iterator[Array]) -> Iterator[Array]:
    """Joins batches, since Parquet is slow and large if each is written by itself."""
    block = []
    for batch in batches:
        block.append(batch)
        if len(block) * len(batch) >= _ROWS_PER_WRITE or len(block) * batch.size >= _SAMPLE_VALUES:
            yield np.concatenate(block)
            block = []
    if block:
        yield np.concatenate(block)
