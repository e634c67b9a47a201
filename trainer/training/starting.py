"""Decides whether a run starts, resumes or is refused, and on which version of the data."""

import collections
import dataclasses

import numpy as np
import pyarrow as pa

from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format import index
from shardmill.format.manifest import Dataset, Manifest
from shardmill.images import shapes
from shardmill.images.options import ImageOptions
from shardmill.targets import TARGETS
from trainer import models
from trainer.input.shards import SplitReader
from trainer.models.recipe import Recipe, Task
from trainer.objectives import OBJECTIVES
from trainer.options import TrainOptions
from trainer.run import overlap, provenance, runs, upgrade
from trainer.training import validation

COLUMNS = ["label", "annotation_counts"]  # Of the index.
_RECORDED = ("steps", "batch_size", "learning_rate", "augment", "keeps_loss", "activation")


def dataset_for(run: runs.Run, folder: str, options: TrainOptions) -> Dataset:
    """Returns the version to train on. An unfinished run keeps the one that it began on."""
    run.check_is_ours()
    named = Dataset.open(folder)
    if not run.has(runs.RECORD):
        return named
    for name, value in dataclasses.asdict(options).items():
        if (before := run.record.options.get(name)) != value and (before or value or name != "freeze"):
            raise run.refusal(f"was started with {_flag(name, before)}, not {_flag(name, value)}")
    if provenance.has_other_code(run.record.provenance, run.record.options):
        raise run.refusal(f"was started with --model={options.model}, which has changed since")
    run.follow(named)
    record = run.record
    if record.is_of(named.manifest):
        return named
    own = record.own_version(named.root)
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


def validation_slice(
    dataset: Dataset, split: str, options: TrainOptions, run: runs.Run, earlier: runs.Run | None
) -> validation.Slice | None:
    """Returns the slice of the train split that this run validates on, if it needs one and can spare one."""
    target = dataset.manifest.target
    is_needed = options.patience or (OBJECTIVES[target].needs_validation and options.epochs != 0)
    if not (run.record.validation_records if run.has(runs.RECORD) else is_needed):
        return None
    rows = index.split_rows(dataset, split, list({*validation.COLUMNS, *overlap.COLUMNS}))
    is_seen = overlap.seen(earlier, dataset, rows) if earlier else np.zeros(len(rows), bool)
    found = validation.choose(rows, TARGETS[target], OBJECTIVES[target].budget.sample, is_seen)
    if options.patience and not found:
        raise UsageError(
            f"--patience needs a validation slice, and the {len(rows):,} training records of {dataset.folder} cannot "
            f"spare one. That takes at least {validation.FEWEST_RECORDS} records, in several groups. Leave it out."
        )
    return found


def task_of(records: SplitReader, options: TrainOptions) -> Task:
    """Returns what there is to learn from in a split."""
    manifest, rows = records.dataset.manifest, records.rows(COLUMNS)
    return task_for(manifest, rows, models.FAMILIES[manifest.target].shape(manifest, options.image_size))


def task_for(manifest: Manifest, rows: pa.Table, shape: shapes.Shape) -> Task:
    """Returns what there is to learn from the records that have these rows in the index."""
    labels = rows["label"]
    counts = TARGETS[manifest.target].count_classes(collections.Counter(labels.to_pylist()))
    objective = OBJECTIVES[manifest.target](manifest.labels).fitted_to(labels, rows["annotation_counts"].to_pylist())
    return Task(shape, objective.outputs, len(labels), tuple(counts[name] for name in manifest.labels), objective)


def record_of(dataset: Dataset, recipe: Recipe, feature_precision: str, validation_records: int) -> runs.RunConfig:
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
        recipe={name: getattr(recipe, name) for name in _RECORDED},
        target=manifest.target,
        feature_precision=feature_precision,
        unlearnt_labels=[manifest.labels[number] for number in recipe.task.absent],
        validation_records=validation_records,
        provenance=provenance.of(
            dataset, recipe.options, runs.Run(init).record.provenance if (init := recipe.options.init) else {}
        ),
        format_version=upgrade.FORMAT.version,
    )
