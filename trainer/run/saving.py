"""Checkpoints and the finished model. Each is one file that appears whole."""

import io
import math
import tempfile
import zipfile
from typing import Any

import keras
import numpy as np

from shardmill import storage
from shardmill.errors import ShardmillError
from trainer import models
from trainer.models import saved
from trainer.progress import say
from trainer.run import provenance, runs
from trainer.run.history import LogEntry
from trainer.statistics.familiarity import Familiarity


def _state(model: keras.Model) -> list[keras.Variable]:
    """Returns the variables that a checkpoint holds. The optimizer's include its step, and so its schedule."""
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    return [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]


def write_checkpoint(run: runs.Run, model: keras.Model, history: list[LogEntry], best_weights: list[Any]) -> None:
    """Stores all that is needed to resume."""
    with storage.at(run.folder).create(run.path(runs.CHECKPOINT)) as file:
        state = [*(variable.numpy() for variable in _state(model)), *best_weights]
        np.savez(file, *state, history=np.array(history, np.float64))


def resume(run: runs.Run, model: keras.Model) -> tuple[list[LogEntry], list[Any]]:
    """Loads the checkpoint into the model, if there is one. Returns the reports up to it, and their best weights."""
    if not run.has(runs.CHECKPOINT):
        return [], []
    try:
        with np.load(io.BytesIO(storage.read(run.path(runs.CHECKPOINT)))) as stored:
            for number, variable in enumerate(_state(model)):
                variable.assign(stored[f"arr_{number}"])
            rows, further = stored["history"].tolist(), range(len(_state(model)), len(stored) - 1)
            best_weights = [stored[f"arr_{number}"] for number in further if run.record.options["patience"]]
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise ShardmillError(
            f"{run.path(runs.CHECKPOINT)} is damaged, or is from another kind of device ({error}). "
            "Delete it to start this run again from its first step."
        ) from None
    reports = (LogEntry(*(None if math.isnan(value) else value for value in row)) for row in rows)  # type: ignore[arg-type]
    return [report._replace(step=int(report.step), images=int(report.images)) for report in reports], best_weights


def write_model(run: runs.Run, model: keras.Model) -> None:
    """Saves the finished model."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/{runs.MODEL}")
        runs.copy_files(folder, run.folder)


def read_model(run: runs.Run) -> saved.EndToEnd:
    """Returns the finished model, in the form that it was saved in."""
    record = run.record
    run.check_is_finished()
    models.import_layers(record.options["model"])
    if provenance.has_other_code(record.provenance, record.options):
        say(
            f"Warning: {record.options['model']} has changed since {run.folder} was trained. The run has the old model."
        )
    form = models.FAMILIES[record.target].saved_as(record.train_options, record.recipe["augment"])
    with run.local_copy(runs.MODEL) as path:
        try:
            return form(keras.saving.load_model(path, compile=False))
        except TypeError:
            raise ShardmillError(
                f"{run.path(runs.MODEL)} has layers that Keras does not know. Run the command where "
                f"{record.options['model']} can be imported."
            ) from None
        except (ValueError, zipfile.BadZipFile) as error:
            raise ShardmillError(f"{run.path(runs.MODEL)} is damaged ({error}). Restore it, or train again.") from None


def write_familiarity(run: runs.Run, fitted: Familiarity) -> None:
    """Stores what tells an unfamiliar image."""
    with storage.at(run.folder).create(run.path(runs.FAMILIARITY)) as file:
        np.savez(file, **fitted._asdict())


def read_familiarity(run: runs.Run) -> Familiarity | None:
    """Returns what tells an unfamiliar image, if the run can."""
    if not run.has(runs.FAMILIARITY):
        return None
    with run.reading(runs.FAMILIARITY) as data, np.load(io.BytesIO(data)) as stored:
        return Familiarity(stored["means"], float(stored["threshold"]))
