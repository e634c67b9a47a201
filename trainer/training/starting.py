"""Decides whether a run starts, resumes or is refused, and on which version of the data."""

import collections
import dataclasses

import pyarrow as pa

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format import index
from shardmill.format.manifest import Dataset, Manifest
from shardmill.images import shapes
from shardmill.images.options import ImageOptions
from shardmill.options import width_and_height
from shardmill.targets import TARGETS
from trainer.input.shards import SplitReader
from trainer.models.recipe import Recipe, Task
from trainer.objectives import OBJECTIVES
from trainer.options import TrainOptions
from trainer.run import runs, upgrade

COLUMNS = ["label", "annotation_counts"]  # Of the index.


def dataset_for(run: runs.Run, folder: str, options: TrainOptions) -> Dataset:
    """Returns the version to train on. An unfinished run keeps the one that it began on."""
    run.check_is_ours()
    named = Dataset.open(folder)
    if not run.has(runs.RECORD):
        return named
    for name, value in dataclasses.asdict(options).items():
        if (before := run.record.options.get(name)) != value and (before or value or name != "freeze"):
            raise run.refusal(f"was started with {_flag(name, before)}, not {_flag(name, value)}")
    run.follow(named)
    record = run.record
    if record.is_of(named.manifest):
        return named
    own = record.version_in(named.root)
    if run.has(runs.MODEL) or storage.normalise(folder) != named.root or not (own or named.root == record.data):
        raise run.refusal(f"was trained on {record.data}/v{record.version}, and {named.folder} holds other data")
    return own or record.dataset()


def _flag(name: str, value: object) -> str:
    return f"no --{name}" if value is None or value is False else f"--{name}={value}"


def check_is_labelled(dataset: Dataset, command: str, balance: bool = False) -> None:
    """Refuses a dataset from which no model can be learnt."""
    manifest = dataset.manifest
    if not manifest.has_images:
        raise ShardmillError(
            f"{command} needs images, and {dataset.folder} is a plain table. Read it with trainer.load, or build it "
            "again with --path_column if a column holds image paths."
        )
    if not manifest.has_labels:
        raise ShardmillError(
            f"{command} needs labels, and {dataset.folder} was built without any. Read its images with trainer.load, "
            "or build it again with --labels=auto."
        )
    if problem := OBJECTIVES[manifest.target](manifest.labels).problem(balance):
        raise ShardmillError(f"{dataset.folder} {problem}.")


def task_of(records: SplitReader, options: TrainOptions) -> Task:
    """Returns what there is to learn from in a split."""
    manifest = records.dataset.manifest
    rows = index.split_rows(records.dataset, records.name, COLUMNS)
    return task_for(manifest, rows, shape_for(manifest, options.image_size))


def shape_for(manifest: Manifest, image_size: str | None) -> shapes.Shape:
    """Returns the shape of the images, from which a model chooses its own. For boxes and masks it is the commonest."""
    if not OBJECTIVES[manifest.target].is_dense:
        return shapes.for_training(manifest.shape_range, image_size)
    usual = shapes.Shape(*map(int, next(iter(manifest.shapes)).split("x")))
    width, height = width_and_height(image_size) if image_size else usual[1::-1]
    # One side asks for so many pixels, in the pictures' own proportions.
    return (
        shapes.scaled(usual, width) if image_size and width == height else shapes.Shape(height, width, usual.channels)
    )


def task_for(manifest: Manifest, rows: pa.Table, shape: shapes.Shape) -> Task:
    """Returns what there is to learn from the records that have these rows in the index."""
    labels = rows["label"]
    counts = TARGETS[manifest.target].count_classes(collections.Counter(labels.to_pylist()))
    objective = OBJECTIVES[manifest.target](manifest.labels).fitted_to(labels, rows["annotation_counts"].to_pylist())
    return Task(shape, objective.outputs, len(labels), tuple(counts[name] for name in manifest.labels), objective)


def record_of(dataset: Dataset, recipe: Recipe, feature_precision: str) -> runs.RunConfig:
    """Returns what `run.json` is to hold."""
    manifest = dataset.manifest
    return runs.RunConfig(
        data=dataset.root,
        version=manifest.version,
        fingerprint=manifest.fingerprint,
        labels=manifest.labels,
        image_options={name: manifest.options[name] for name in ImageOptions.names()},
        input_shape=list(recipe.task.shape),
        options=dataclasses.asdict(recipe.options),
        recipe={name: getattr(recipe, name) for name in ("steps", "batch_size", "learning_rate", "augment")},
        target=manifest.target,
        feature_precision=feature_precision,
        unlearnt_labels=[manifest.labels[number] for number in recipe.task.absent],
        format_version=upgrade.FORMAT.version,
    )
