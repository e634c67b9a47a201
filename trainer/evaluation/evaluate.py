"""`evaluate`: a finished run on one split, each record exactly once."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Dataset
from shardmill.images.options import ImageOptions
from shardmill.text import abbreviate
from trainer.evaluation import breakdown, calibration, metrics, predictions, report
from trainer.evaluation.predictions import Predictions
from trainer.input import thumbnails
from trainer.input.shards import Records
from trainer.run import runs

FIRST_SHOWN = 15
MISTAKES_SHOWN = 24


def evaluate(run: runs.Run, folder: str | None, split: str, by: str | None = None) -> dict[str, Any]:
    """Writes the metrics, the predictions and the report into the run's folder, and returns the metrics."""
    dataset = Dataset.open(folder) if folder else run.record.dataset()
    run.follow(dataset)
    record, manifest = run.record, dataset.manifest
    records, unknown = _checked(record, dataset, split)
    if by:
        breakdown.feature_for(dataset, by)
    labels, is_own = record.labels + unknown, record.is_of(manifest)
    suffix = "" if is_own and split == "eval" else f"-{split}" if is_own else f"-{split}-{manifest.fingerprint[:8]}"
    paths = {"predictions": run.path(f"predictions{suffix}.parquet"), "report": run.path(f"report{suffix}.html")}
    found = predictions.write(run, records, labels, paths["predictions"])

    training = run.read_json(runs.HISTORY)
    is_calibrated = training.get("temperature") is not None
    results = metrics.classification_metrics(found.true, found.predicted, labels) | paths
    results |= {
        "split": split,
        "data": dataset.folder,
        "fingerprint": manifest.fingerprint,
        "unseen": _unseen(found),
        "calibration": _calibration(found, is_calibrated, set_the_temperature=is_calibrated and not suffix),
        "first_true": [labels[number] for number in found.true[:FIRST_SHOWN]],
        "first_predicted": [labels[number] for number in found.predicted[:FIRST_SHOWN]],
        "training": {name: value for name, value in training.items() if name != "reports"},
    }
    if by:
        results["breakdown"] = {"by": by, "rows": breakdown.score_by(dataset, by, found)}
    results["warnings"] = list(_warnings(record, dataset, results, unknown))
    storage.write(
        results["report"], report.page(record, results, training["reports"], _mistakes(dataset, found, labels))
    )
    run.write_json(f"metrics{suffix}.json", results)
    return results


def _checked(record: runs.Record, dataset: Dataset, split: str) -> tuple[Records, list[str]]:
    """The split, and its labels that the model does not know."""
    if not dataset.manifest.has_images:
        raise ShardmillError(f"evaluate needs images, and {dataset.folder} is a plain table.")
    if not dataset.manifest.has_labels:
        raise ShardmillError(f"evaluate needs labels, and {dataset.folder} has none. Use predict on its images.")
    records = Records(dataset, split)
    present = [label for label, count in records.split.classes.items() if count]
    unknown = [label for label in present if label not in record.labels]
    if unknown == present:
        raise ShardmillError(
            f"The labels of {dataset.folder} ({abbreviate(present)}) are none of the model's "
            f"({abbreviate(record.labels)}). Labels are matched by name: check --data."
        )
    return records, unknown


def _unseen(found: Predictions) -> dict[str, Any]:
    right = found.right[~found.seen]
    if not len(right):
        return {"accuracy": None, "examples": 0}
    interval = metrics.wilson_interval(int(right.sum()), len(right))
    return {"accuracy": float(right.mean()), "examples": len(right), "confidence_interval": interval}


def _calibration(found: Predictions, is_calibrated: bool, set_the_temperature: bool) -> dict[str, Any]:
    sample = found.first_probabilities
    if set_the_temperature:
        error = calibration.error_across_halves(sample, found.true[: len(sample)])
    else:
        error = calibration.error(found.confidence, found.right)
    return {
        "is_calibrated": is_calibrated,
        "error": error,
        "thresholds": calibration.thresholds(found.confidence, found.right),
    }


def _mistakes(dataset: Dataset, found: Predictions, labels: list[str]) -> list[report.Mistake]:
    wrong = np.flatnonzero(~found.right)
    worst = wrong[np.argsort(-found.confidence[wrong], kind="stable")[:MISTAKES_SHOWN]]
    pictures = thumbnails.data_uris(dataset, found.rows, found.row[worst].tolist())
    return [
        report.Mistake(
            float(found.confidence[one]),
            found.rows["source"][found.row[one]].as_py(),
            labels[found.true[one]],
            labels[found.predicted[one]],
            pictures[found.row[one]],
        )
        for one in worst
    ]


def _warnings(record: runs.Record, dataset: Dataset, results: dict[str, Any], unknown: list[str]) -> Iterator[str]:
    if seen := results["examples"] - results["unseen"]["examples"]:
        yield _about_seen(seen, results)
    if unknown:
        yield f"The model has never learnt {abbreviate(unknown)}, so those records all count as mistakes."
    learnt = dataset.manifest.splits.get("train") if record.is_of(dataset.manifest) else None
    untested = [
        label
        for label, row in results["per_class"].items()
        if not row["examples"] and (not learnt or learnt.classes[label])
    ]
    if untested:
        yield f"These classes have no {results['split']} images, so the score leaves them out: {abbreviate(untested)}."
    options = dataset.manifest.options
    if differing := [f"--{name}" for name in ImageOptions.names() if record.image_options[name] != options[name]]:
        yield f"This dataset was built with another {', '.join(differing)} than the one the model learnt from."


def _about_seen(seen: int, results: dict[str, Any]) -> str:
    opening = f"The model was trained on {seen:,} of these pictures or on near-duplicates of them"
    unseen, accuracy = results["unseen"], results["accuracy"]
    if not unseen["examples"]:
        return f"{opening}. That is all of them, so this accuracy says nothing about new images."
    if unseen["confidence_interval"][1] < accuracy:
        return (
            f"THE ACCURACY OF {accuracy:.1%} IS TOO HOPEFUL. {opening}. On the other {unseen['examples']:,} it scores "
            f"{unseen['accuracy']:.1%}. For a split with no leaks, build with --split=70/30 --resplit."
        )
    return f"{opening}, so this accuracy may be too hopeful."
