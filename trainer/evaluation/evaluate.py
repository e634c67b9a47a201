"""`evaluate`: a finished run on one split, each record exactly once."""

import heapq
from typing import Any, NamedTuple

import numpy as np

from shardmill import pages, storage
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Dataset
from shardmill.images.options import ImageOptions
from shardmill.text import some
from trainer.evaluation import metrics, report
from trainer.input import batching
from trainer.input.shards import Records
from trainer.models.recipe import Shape
from trainer.run import overlap, runs, saving

BATCH_SIZE = 128
FIRST_SHOWN = 15
MISTAKES_SHOWN = 24


class Mistake(NamedTuple):
    """A wrong prediction, for the report."""

    probability: float
    source: str
    true: str
    predicted: str
    picture: Any


def evaluate(run: runs.Run, folder: str | None, split: str) -> dict[str, Any]:
    """Writes the metrics and the report into the run's folder, and returns the metrics."""
    record = run.record
    dataset = Dataset.open(folder) if folder else record.dataset()
    manifest = dataset.manifest
    if not manifest.has_images:
        raise ShardmillError(f"evaluate needs images, and {dataset.folder} is a plain table.")
    if not manifest.has_labels:
        raise ShardmillError(f"evaluate needs labels, and {dataset.folder} has none. Use predict on its images.")
    records = Records(dataset, split)
    present = [label for label, count in records.split.classes.items() if count]
    unknown = [label for label in present if label not in record.labels]
    if unknown == present:
        raise ShardmillError(
            f"The labels of {dataset.folder} ({some(present)}) are none of the model's ({some(record.labels)}). "
            "Labels are matched by name: check --data."
        )
    labels = record.labels + unknown
    true, predicted, mistakes = _predict(run, records, labels)

    is_own = record.is_of(manifest)
    suffix = "" if is_own and split == "eval" else f"-{split}" if is_own else f"-{split}-{manifest.fingerprint[:8]}"
    training = run.read_json(runs.HISTORY)
    results: dict[str, Any] = metrics.of(true, predicted, labels) | {
        "split": split,
        "data": dataset.folder,
        "fingerprint": manifest.fingerprint,
        "first_true": [labels[number] for number in true[:FIRST_SHOWN]],
        "first_predicted": [labels[number] for number in predicted[:FIRST_SHOWN]],
        "warnings": _warnings(run, dataset, split, unknown),
        "training": {name: value for name, value in training.items() if name != "reports"},
        "report": run.path(f"report{suffix}.html"),
    }
    storage.write(results["report"], report.page(record, results, training["reports"], mistakes))
    run.write_json(f"metrics{suffix}.json", results)
    return results


def _predict(run: runs.Run, records: Records, labels: list[str]) -> tuple[Any, Any, list[Mistake]]:
    record, model = run.record, saving.read_model(run)
    ids = {label: number for number, label in enumerate(labels)}
    own_ids = np.array([ids.get(label, -1) for label in records.dataset.manifest.labels])
    true, predicted, mistakes = [], [], list[Mistake]()
    batches = batching.with_sources(records, Shape(*record.input_shape), record.image_options["fit"], BATCH_SIZE)
    with records.naming_damage():
        for images, numbers, sources in batches:
            probabilities = model.predict_on_batch(images)
            true.append(own_ids[numbers])
            predicted.append(probabilities.argmax(axis=1))
            mistakes += [
                Mistake(
                    float(probabilities[row].max()),
                    sources[row].decode(),
                    labels[true[-1][row]],
                    labels[predicted[-1][row]],
                    images[row].copy(),
                )
                for row in np.flatnonzero(true[-1] != predicted[-1])
            ]
            mistakes = heapq.nlargest(MISTAKES_SHOWN, mistakes, key=lambda mistake: mistake[:2])
    pictured = [mistake._replace(picture=pages.thumbnail(mistake.picture)) for mistake in mistakes]
    return np.concatenate(true), np.concatenate(predicted), pictured


def _warnings(run: runs.Run, dataset: Dataset, split: str, unknown: list[str]) -> list[str]:
    warnings = []
    if seen := overlap.count_seen(run, dataset, split):
        warnings.append(f"The model was trained on {seen:,} of these pictures, so this accuracy is too hopeful.")
    if unknown:
        warnings.append(f"The model has never learnt {some(unknown)}, so those records all count as mistakes.")
    trained_with = run.record.image_options
    if differing := [
        f"--{name}" for name in ImageOptions.names() if trained_with[name] != dataset.manifest.options[name]
    ]:
        warnings.append(
            f"This dataset was built with another {', '.join(differing)} than the one the model learnt from."
        )
    return warnings
