"""Runs a finished model over a split, and writes `predictions.parquet` as it goes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardmill import storage
from shardmill.format import index
from shardmill.images.shapes import Shape
from trainer.input import batching, features
from trainer.input.shards import Records
from trainer.models import inference
from trainer.progress import Progress
from trainer.run import overlap, runs, saving

_SAMPLE_VALUES = 2_000_000
_BATCH_VALUES, _LARGEST_BATCH = 2_500_000, 256
_ROWS_PER_WRITE = 8192
SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "label": pa.string(),
        "predicted": pa.string(),
        "confidence": pa.float32(),
        "probabilities": pa.list_(pa.float32()),
        "seen": pa.bool_(),
        "digest": pa.string(),
    }
)


class Predictions(NamedTuple):
    """Each field but the last has a value for each record. Labels are positions in the list that was given."""

    true: NDArray[np.int64]
    predicted: NDArray[np.int64]
    confidence: NDArray[np.float32]
    seen: NDArray[np.bool_]
    row: NDArray[np.int64]  # Its place in `rows`.
    rows: pa.Table  # The split's rows of the index.
    first_probabilities: NDArray[np.float32]  # Of as many records as fit in a few megabytes.

    @property
    def right(self) -> NDArray[np.bool_]:
        return self.true == self.predicted


def write(run: runs.Run, records: Records, labels: list[str], path: str) -> Predictions:
    """`labels` are the model's, and then those that only the dataset has."""
    dataset = records.dataset
    rows = index.split_rows(dataset, records.name, [*features.COLUMNS, *overlap.COLUMNS, "source", "label", "group"])
    seen, names = overlap.seen(run, dataset, rows), pa.array(labels, pa.string())
    true = index.label_ids(rows, labels)
    places, predicted, confidence, sample = [], [], [], list[Any]()
    with storage.at(path).create(path) as file, pq.ParquetWriter(file, SCHEMA, compression="zstd") as writer:
        for at, probabilities in _in_blocks(_probabilities(run, records, rows)):
            places.append(at)
            predicted.append(probabilities.argmax(axis=1))
            confidence.append(probabilities.max(axis=1))
            room = _SAMPLE_VALUES // len(labels) - sum(map(len, sample))
            sample.append(probabilities[:room].copy())
            lists = pa.FixedSizeListArray.from_arrays(probabilities.ravel(), probabilities.shape[1])
            own = rows.take(at)
            columns = (
                own["source"],
                own["label"],
                names.take(predicted[-1]),
                confidence[-1],
                lists,
                seen[at],
                own["digest"],
            )
            writer.write_table(pa.table(list(columns), SCHEMA.names).cast(SCHEMA))
    row = np.concatenate(places)
    return Predictions(
        true[row], np.concatenate(predicted), np.concatenate(confidence), seen[row], row, rows, np.concatenate(sample)
    )


def _probabilities(run: runs.Run, records: Records, rows: pa.Table) -> Iterator[tuple[Any, Any]]:
    """Batches of places in `rows`, with their probabilities."""
    record = run.record
    with Progress("Loading the model"):
        model = saving.read_model(run)
    shape, fit = Shape(*record.input_shape), record.image_options["fit"]
    if record.is_frozen:
        with records.naming_damage():
            vectors = features.cached_features(model.get_layer(inference.BACKBONE), records.dataset, rows, fit)
        for start in range(0, len(rows), _ROWS_PER_WRITE):
            batch = np.array(vectors[start : start + _ROWS_PER_WRITE])
            yield np.arange(len(batch)) + start, model.get_layer(inference.HEAD)(batch, training=False).numpy()
        return
    # A table may list one file twice, so a record is known by its label too, and each row is used once.
    waiting: dict[tuple[str, str], list[int]] = {}
    for place, key in enumerate(zip(rows["source"].to_pylist(), rows["label"].to_pylist(), strict=True)):
        waiting.setdefault(key, []).append(place)
    names, size = records.dataset.manifest.labels, max(1, min(_LARGEST_BATCH, _BATCH_VALUES // int(np.prod(shape))))
    with records.naming_damage(), Progress("Evaluating", len(rows)) as progress:
        for images, numbers, sources in batching.in_order(records, shape, fit, size):
            at = [
                waiting[source.decode(), names[number]].pop() for source, number in zip(sources, numbers, strict=True)
            ]
            yield np.array(at), model.predict_on_batch(images)
            progress.advance(len(at))


def _in_blocks(batches: Iterator[tuple[Any, Any]]) -> Iterator[tuple[Any, ...]]:
    """Parquet is slow and large if each batch is written by itself."""
    block = []
    for batch in batches:
        block.append(batch)
        if len(block) * len(batch[0]) >= _ROWS_PER_WRITE:
            yield tuple(map(np.concatenate, zip(*block, strict=True)))
            block = []
    if block:
        yield tuple(map(np.concatenate, zip(*block, strict=True)))
