"""A run's folder: what was asked for, the latest checkpoint, and the results. It may be in a bucket."""

import contextlib
import dataclasses
import functools
import json
import os
import re
import shutil
import tempfile
import tokenize
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import MANIFEST, Dataset, Manifest
from shardmill.images.shapes import Shape
from shardmill.storage.local import UNFINISHED_FILE, locked
from shardmill.targets import TARGETS
from shardmill.text import abbreviate
from trainer.objectives import OBJECTIVES, Objective
from trainer.objectives.head import Calibration
from trainer.options import TrainOptions
from trainer.run import upgrade

RECORD, CHECKPOINT, MODEL = "run.json", "checkpoint.npz", "model.keras"
HISTORY, DIGESTS, PERCEPTUAL_HASHES, LOCK = "history.json", "trained_on.npy", "trained_on_likenesses.npy", ".lock"
GROUPS, CROSS_VALIDATION, FAMILIARITY = "trained_on_groups.npy", "cross_validation.json", "familiarity.npz"


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """`run.json`, written before the first step. A new field needs a default, which older runs then get."""

    data: str
    version: int
    fingerprint: str
    labels: list[str]
    image_options: dict[str, Any]
    input_shape: list[int]
    options: dict[str, Any]
    recipe: dict[str, Any]
    target: str = "class"
    feature_precision: str = "float32"  # Of the frozen backbone, while its head is trained.
    unlearnt_labels: list[str] | None = None  # Those with no training records. Earlier releases did not note them.
    validation_records: int = 0  # Of the train split, which it did not learn from.
    provenance: dict[str, Any] = dataclasses.field(default_factory=dict)
    as_first_released: bool = False  # Only upgrade.py reads it.
    format_version: int = 1

    @property
    def shape(self) -> Shape:
        """The shape of the model's input."""
        return Shape(*self.input_shape)

    @property
    def fit(self) -> str:
        """How an image of other proportions is brought to that shape."""
        return self.image_options["fit"]

    @property
    def train_options(self) -> TrainOptions:
        return TrainOptions.pick(self.options)

    def learnt_labels(self) -> list[str]:
        """Returns the classes that it had training records of."""
        unlearnt = upgrade.unlearnt_labels(self) if self.unlearnt_labels is None else self.unlearnt_labels
        return [label for label in self.labels if label not in unlearnt]

    def own_version(self, root: str | None = None) -> Dataset | None:
        """Returns the version that the run was started on, if its dataset still has it, or the dataset at `root`."""
        with contextlib.suppress(ShardmillError):
            dataset = Dataset.open(storage.join(root or self.data, f"v{self.version}"))
            return dataset if self.is_of(dataset.manifest) else None
        return None

    def is_of(self, manifest: Manifest) -> bool:
        """Whether the run was started on this data. The fingerprint alone would miss a label with no records."""
        return (manifest.fingerprint, manifest.labels) == (self.fingerprint, self.labels)

    def has_the_transform_of(self, manifest: Manifest) -> bool:
        """Whether a dataset's images went through the same code as those that the model learnt from."""
        return self.image_options["transform_hash"] == manifest.options["transform_hash"]

    def results_suffix(self, manifest: Manifest, split: str) -> str:
        """Returns what follows `metrics`, `predictions` and `report` in the names of the results on this split."""
        if not self.is_of(manifest):
            return f"-{split}-{manifest.fingerprint[:8]}"
        return "" if split == "eval" else f"-{split}"

    def dataset(self) -> Dataset:
        """Returns the version that the run was started on."""
        if not storage.at(self.data).stat(storage.join(self.data, MANIFEST)) and not self.own_version():
            raise ShardmillError(
                f"The run's dataset is no longer at {self.data}. If it has moved, name it with --data."
            )
        folder = storage.join(self.data, f"v{self.version}")
        if not storage.at(folder).stat(storage.join(folder, MANIFEST)):
            raise ShardmillError(
                f"{folder} has been pruned or deleted, as a build with --keep does to old versions. A finished run can "
                f"be evaluated with --data={self.data}. An unfinished one cannot go on, so train in a new --run."
            )
        dataset = Dataset.open(folder)
        if not self.is_of(dataset.manifest):
            raise ShardmillError(
                f"{dataset.folder} is not the data that this run was trained on: it has been replaced since. "
                "Name a dataset with --data to evaluate on it, or train in a new --run."
            )
        return dataset


class Run:
    """A run's folder, which need not exist yet."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = storage.normalise(folder)
        self._store = storage.at(self.folder)

    def path(self, name: str) -> str:
        """Returns the full path of a file in the run."""
        return storage.join(self.folder, name)

    def has(self, name: str) -> bool:
        """Whether the run has this file."""
        return self._store.stat(self.path(name)) is not None

    def write_json(self, name: str, value: Any) -> None:
        """Writes a file that appears whole."""
        storage.write(self.path(name), json.dumps(value, indent=1).encode())

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[bytes]:
        """Yields a file's content. If the block cannot make sense of it, the error names the file."""
        try:
            yield storage.read(self.path(name))
        except (
            ValueError,
            LookupError,
            TypeError,
            EOFError,
            OSError,
            SyntaxError,
            tokenize.TokenError,
            zipfile.BadZipFile,
        ) as error:
            is_result = name.startswith(("metrics", "predictions"))
            fix = "Run `evaluate` to write it again" if is_result else "Restore it, or train a new --run"
            raise ShardmillError(f"{self.path(name)} is damaged or missing ({error!r:.200}). {fix}.") from None

    def read_json(self, name: str, kind: Any = dict) -> Any:
        """Returns the content of one of the run's JSON files, as this type."""
        with self.reading(name) as data:
            return msgspec.convert(json.loads(data), kind)

    def objective(self, more_names: Sequence[str] = ()) -> Objective:
        """Returns the objective of a finished run, with its calibration. `more_names` are classes that it lacks."""
        return OBJECTIVES[self.record.target]([*self.record.labels, *more_names], self.read_json(HISTORY, Calibration))

    def objective_for(self, labels: pa.ChunkedArray) -> Objective:
        """Returns the objective, with those classes of these labels that the run lacks."""
        target = TARGETS[self.record.target]
        classes = {name for label in labels.unique().to_pylist() for name in target.classes(label)}
        return self.objective(sorted(classes.difference(self.record.labels)))

    def cross_validation(self) -> dict[str, Any] | None:
        """Returns the result of `train --folds`, if there is one."""
        return self.read_json(CROSS_VALIDATION) if self.has(CROSS_VALIDATION) else None

    @functools.cached_property
    def record(self) -> RunConfig:
        """What the run was started with, whichever release started it."""
        if not self.has(RECORD):
            raise ShardmillError(f"There is no run at {self.folder}: it has no {RECORD}. Give the --run of a `train`.")
        try:
            return msgspec.convert(upgrade.record_fields(self.read_json(RECORD), self.path(RECORD)), RunConfig)
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise ShardmillError(
                f"{self.path(RECORD)} is damaged or is from another program ({error!r}). Check --run."
            ) from None

    def follow(self, named: Dataset) -> None:
        """Notes the new place of the run's dataset, if it has moved to where this one is."""
        record = self.record
        if named.root != record.data and record.own_version(named.root) and not record.own_version():
            self.write_json(RECORD, self.read_json(RECORD) | {"data": named.root})
            del self.record

    def refusal(self, why: str) -> UsageError:
        """Returns an error that says why this folder cannot be used, and names one that can."""
        stem, number = re.sub(r"-[0-9]+$", "", self.folder), 2
        while any(self._store.children(f"{stem}-{number}")):
            number += 1
        return UsageError(f"{self.folder} {why}. Start a new run, such as --run={stem}-{number}.")

    def check_is_ours(self) -> None:
        """Refuses a folder that holds other things than a run."""
        names = sorted(entry.name for entry in self._store.children(self.folder) if not entry.name.startswith("."))
        if names and RECORD not in names:
            raise self.refusal(f"holds other things ({abbreviate(names)})")

    def check_is_finished(self) -> None:
        """Refuses a run that has no model yet."""
        if not self.has(MODEL):
            raise ShardmillError(f"{self.folder} has not finished training. Repeat its `train` command to resume it.")

    @contextlib.contextmanager
    def exclusively(self) -> Iterator[None]:
        """Keeps other trainers out of a local run, and clears the files that a killed one left unfinished."""
        if storage.is_remote(self.folder):
            yield
            return
        with locked(self.path(LOCK), if_held=f"Another trainer is using {self.folder}. Wait, or use a new --run."):
            self._store.delete_within(self.folder, UNFINISHED_FILE.fullmatch)
            yield

    @contextlib.contextmanager
    def local_copy(self, name: str) -> Iterator[str]:
        """Yields a temporary copy of a file, for libraries that take only a path on this machine."""
        with tempfile.TemporaryDirectory() as folder:
            with self._store.open(self.path(name)) as source, open(f"{folder}/{name}", "wb") as copy:
                shutil.copyfileobj(source, copy)
            yield f"{folder}/{name}"


def copy_files(folder: str, target: str, last: str = "") -> None:
    """Copies what a library wrote on this machine. Each file appears whole, and `last` after all the others."""
    for entry in sorted(storage.at(folder).walk(folder), key=lambda entry: entry.name == last):
        with (
            open(f"{folder}/{entry.name}", "rb") as source,
            storage.at(target).create(f"{target}/{entry.name}") as copy,
        ):
            shutil.copyfileobj(source, copy)
