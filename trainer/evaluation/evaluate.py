"""`evaluate`: a finished run on one split, each record exactly once."""

import functools
import json
from collections.abc import Iterator, Sequence

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Dataset
from shardmill.images.options import ImageOptions
from shardmill.text import abbreviate
from trainer.evaluation import mistakes, neighbours, predictions, report, slices
from trainer.evaluation.results import Evaluation
from trainer.input.shards import SplitReader
from trainer.models import saved
from trainer.objectives.scoring import FEWEST_TO_JUDGE, Predicted
from trainer.progress import Progress
from trainer.run import runs, saving
from trainer.run.history import Training


def evaluate(
    run: runs.Run, folder: str | None, split: str, by: Sequence[str] = (), model: saved.EndToEnd | None = None
) -> Evaluation:
    """Writes the metrics, the predictions and the report into the run's folder, and returns the result.

    `model` is the run's own, if it is in memory already.
    """
    dataset = Dataset.open(folder) if folder else run.record.dataset()
    run.follow(dataset)
    record, manifest = run.record, dataset.manifest
    records, unknown = _checked(record, dataset, split)
    for name in by:
        slices.feature_for(dataset, name)
    run.check_is_finished()
    objective, suffix = run.objective(unknown), record.results_suffix(manifest, split)
    path = run.path(f"predictions{suffix}.parquet")
    with Progress("Loading the model"):
        model = model or saving.read_model(run)
    found = predictions.write(run, records, objective, path, model)
    scored = found.scored()
    training = run.read_json(runs.HISTORY, Training)
    with run.reading(runs.HISTORY) as data:
        reports = json.loads(data)["reports"]
    result = Evaluation(
        objective,
        score=scored.score(objective),
        with_seen=found.score(objective),
        unseen=found.score(objective, ~found.seen),
        metrics=objective.metrics(Predicted(scored.targets, scored.answers, scored.first_outputs, not suffix)),
        split=split,
        data=dataset.folder,
        fingerprint=manifest.fingerprint,
        predictions=path,
        report=run.path(f"report{suffix}.html"),
        training=training,
        cross_validation=run.cross_validation(),
        failure=objective.failure(scored.targets, scored.answers) if len(scored.targets) >= FEWEST_TO_JUDGE else None,
        slices={name: slices.score_by(dataset, name, scored, objective) for name in by},
    )
    result.warnings = list(_warnings(record, dataset, result, unknown))
    nearest = functools.partial(neighbours.nearest, record, model, dataset)
    shown = mistakes.collect(dataset, found, objective, result.metrics.mistake_kinds(), path, nearest)
    storage.write(result.report, report.page(record, result, reports, shown))
    run.write_json(f"metrics{suffix}.json", result.as_json())
    return result


def _checked(record: runs.RunConfig, dataset: Dataset, split: str) -> tuple[SplitReader, list[str]]:
    """Returns the split, and its labels that the model does not know."""
    if not dataset.manifest.has_images:
        raise ShardmillError(f"evaluate needs images, and {dataset.folder} is a plain table.")
    if not dataset.manifest.has_labels:
        raise ShardmillError(f"evaluate needs labels, and {dataset.folder} has none. Use predict on its images.")
    if dataset.manifest.target != record.target:
        raise ShardmillError(
            f"The model learnt the target {record.target}, and {dataset.folder} has "
            f"{dataset.manifest.target}. Check --data."
        )
    if not record.has_the_transform_of(dataset.manifest):
        own, other = (options["transform"] or "none" for options in (record.image_options, dataset.manifest.options))
        raise ShardmillError(
            f"The model learnt from images with the transform {own}, and {dataset.folder} has "
            f"{'other code for it' if own == other else other}. Build that with the model's transform."
        )
    records = SplitReader(dataset, split)
    present = [label for label, count in records.split.classes.items() if count]
    unknown = [label for label in present if label not in record.labels]
    if present and unknown == present:
        raise ShardmillError(
            f"The labels of {dataset.folder} ({abbreviate(present)}) are none of the model's "
            f"({abbreviate(record.labels)}). Labels are matched by name: check --data."
        )
    return records, unknown


def _warnings(record: runs.RunConfig, dataset: Dataset, result: Evaluation, unknown: list[str]) -> Iterator[str]:
    if result.failure:
        yield f"{result.failure} Check the labels in the dataset's report, or try more epochs or another learning rate."
    if not result.unseen.examples:
        yield (
            "The model was trained on all of these images, their near-duplicates or their groups, so this "
            f"{result.objective.title} says nothing about new images."
        )
    if unknown:
        yield f"The model has never learnt {abbreviate(unknown)}, so those records all count as mistakes."
    learnt = dataset.manifest.splits.get("train") if record.is_of(dataset.manifest) else None
    tested = dataset.manifest.splits[result.split].classes
    untested = [label for label in record.labels if not tested.get(label) and (not learnt or learnt.classes[label])]
    if untested:
        yield f"These classes have no {result.split} images, so the score leaves them out: {abbreviate(untested)}."
    options = dataset.manifest.options
    if differing := [
        f"--{name}"
        for name in ImageOptions.names()
        if name != "transform" and record.image_options[name] != options[name]
    ]:
        yield f"This dataset was built with another {', '.join(differing)} than the one the model learnt from."
