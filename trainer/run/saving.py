"""Checkpoints and the finished model. Each is one file that appears whole."""

import io
import tempfile
import zipfile

import keras
import numpy as np

from shardmill import storage
from shardmill.errors import ShardmillError
from trainer import models
from trainer.models import pretrained
from trainer.models.recipe import Recipe
from trainer.run import runs
from trainer.run.history import Report


def _state(model: keras.Model) -> list[keras.Variable]:
    """The optimizer's variables include its step, and so the place in the schedule."""
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    return [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]


def write_checkpoint(run: runs.Run, model: keras.Model, history: list[Report]) -> None:
    """Stores all that is needed to resume."""
    with storage.at(run.folder).create(run.path(runs.CHECKPOINT)) as file:
        np.savez(file, *(variable.numpy() for variable in _state(model)), history=np.array(history, np.float64))


def resume(run: runs.Run, model: keras.Model) -> list[Report]:
    """Loads the checkpoint into the model, if there is one, and gives the reports up to it."""
    if not run.has(runs.CHECKPOINT):
        return []
    try:
        with np.load(io.BytesIO(storage.read(run.path(runs.CHECKPOINT)))) as saved:
            for number, variable in enumerate(_state(model)):
                variable.assign(saved[f"arr_{number}"])
            rows = saved["history"].tolist()
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise ShardmillError(
            f"{run.path(runs.CHECKPOINT)} is damaged, or is from another kind of device ({error}). "
            "Delete it to start this run again from its first step."
        ) from None
    return [Report(int(step), loss, accuracy, int(images), *times) for step, loss, accuracy, images, *times in rows]


def write_model(run: runs.Run, model: keras.Model, recipe: Recipe) -> None:
    """Saves the model without the optimizer, and in float32, so that plain Keras loads it on any machine."""

    def in_float32(config: object) -> object:
        if isinstance(config, dict):
            if config.get("class_name") == "DTypePolicy":
                return "float32"
            return {key: in_float32(value) for key, value in config.items()}
        return type(config)(map(in_float32, config)) if isinstance(config, list | tuple) else config

    keras.mixed_precision.set_global_policy("float32")
    plain = type(model).from_config(in_float32(model.get_config()))
    plain.set_weights(model.get_weights())
    with tempfile.TemporaryDirectory() as folder:
        models.for_prediction(plain, recipe).save(f"{folder}/{runs.MODEL}")
        runs.copy_files(folder, run.folder)


def read_model(run: runs.Run) -> keras.Model:
    """The finished model, from pixels to probabilities."""
    record = run.record
    if not run.has(runs.MODEL):
        raise ShardmillError(f"{run.folder} has not finished training. Repeat its `train` command to resume it.")
    if record.options["model"] not in models.BUILT_IN:
        pretrained.hub()
    with run.local_copy(runs.MODEL) as path:
        try:
            return keras.saving.load_model(path, compile=False)
        except (ValueError, zipfile.BadZipFile) as error:
            raise ShardmillError(f"{run.path(runs.MODEL)} is damaged ({error}). Restore it, or train again.") from None
