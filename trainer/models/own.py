"""A user's own model: a `.keras` file, or `package.module:function`, which is given the shape and the class count."""

import contextlib
import importlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.images.shapes import Shape
from trainer.models import backbones, schedule
from trainer.models.recipe import Images, Recipe, Task
from trainer.options import TrainOptions

_FUNCTION = re.compile(r"([\w.]+):(\w+)")
_EPOCHS = {"quick": 4, "standard": 10, "long": 30, "large": 30, "wide": 45}
_FEWEST_STEPS_PER_EPOCH = 30
_SAVING_ADVICE = (
    "Give each layer of your own a `get_config`, and register it with `keras.saving.register_keras_serializable` in a "
    "module that --model=package.module:function names. Replace each Lambda by such a layer."
)


def is_named(name: str) -> bool:
    """Whether a value of --model is of one of these two kinds."""
    return name.endswith(".keras") or _FUNCTION.fullmatch(name) is not None


def recipe(task: Task, options: TrainOptions) -> Recipe:
    """Returns the recipe. A file that was made for one shape is fed that shape."""
    if options.model.endswith(".keras") and not (options.image_size or options.init):
        fixed = getattr(_from_file(options.model), "input_shape", None)
        if isinstance(fixed, tuple) and len(fixed) == 4 and fixed[3] in (1, 3):
            task = task._replace(shape=Shape(*(side or own for side, own in zip(fixed[1:], task.shape, strict=True))))
    epochs = _EPOCHS[options.preset]
    return Recipe.resolve(
        task, options, batch_size=64, learning_rate=2e-3, epochs=epochs, fewest_steps=epochs * _FEWEST_STEPS_PER_EPOCH
    )


def network(recipe: Recipe, sample: Images) -> keras.Model:
    """Returns the user's model, once it is known to fit the task and to survive saving. Logits get their activation."""
    name, (shape, classes, *_) = recipe.options.model, recipe.task
    if name.endswith(".keras"):
        model = _from_file(name)
    else:
        with _as_usage_error(f"--model={name} failed when it was called with {tuple(shape)} and {classes}"):
            model = _function(name)(tuple(shape), classes)
    if not isinstance(model, keras.Model):
        raise UsageError(f"--model={name} gave a {type(model).__name__}. It must return a keras.Model.")

    pixels, batch = keras.Input(tuple(shape)), sample[:8].astype(np.float32)
    with _as_usage_error(
        f"--model={name} cannot take images of {tuple(shape)}", "Check its input, or give --image_size."
    ):
        outputs = model(pixels)
        answers = model(batch, training=False) if keras.backend.is_keras_tensor(outputs) else None
    if answers is None or tuple(answers.shape[1:]) != (classes,):
        found = "several outputs" if answers is None else f"outputs of {tuple(answers.shape[1:])}"
        raise UsageError(f"--model={name} gives {found}, and the dataset needs {classes}. End it in Dense({classes}).")
    if not model.trainable_weights:
        raise UsageError(f"--model={name} has no trainable weights, so it cannot learn.")
    with _as_usage_error(f"--model={name} does not fit the dataset's target"):
        for layer in recipe.task.objective.missing_layers(answers):
            outputs = layer(outputs)
    whole = keras.Model(pixels, outputs)
    with (
        tempfile.TemporaryDirectory() as folder,
        _as_usage_error(f"--model={name} cannot be saved and loaded", _SAVING_ADVICE),
    ):
        whole.save(f"{folder}/model.keras")
        keras.saving.load_model(f"{folder}/model.keras", compile=False)
    return whole


def compile(model: keras.Model, recipe: Recipe, jit: bool) -> None:
    """Compiles with AdamW, which suits most networks."""
    recipe.compile(model, keras.optimizers.AdamW(schedule.WarmupLinearDecay(recipe, warmup_share=0.15)), 0.1, jit)


def import_layers(name: str) -> None:
    """Imports what may define the model's layers. A model of Keras's own layers loads without it."""
    with contextlib.suppress(ShardmillError):
        _function(name) if _FUNCTION.fullmatch(name) else backbones.hub()


def _function(name: str) -> Any:
    module, _, function = name.partition(":")
    sys.path.append(os.getcwd())  # `python -m` looks there, and an installed command does not.
    try:
        with _as_usage_error(f"--model={name} cannot be imported", "Run the command in the folder that holds it."):
            return getattr(importlib.import_module(module), function)
    finally:
        sys.path.pop()


def _from_file(name: str) -> keras.Model:
    path = storage.normalise(name)
    if not storage.at(path).stat(path):
        raise UsageError(f"--model={name} does not exist. Check the path.")
    import_layers(name)
    with tempfile.TemporaryDirectory() as folder, _as_usage_error(f"--model={name} cannot be loaded", _SAVING_ADVICE):
        storage.write(f"{folder}/model.keras", storage.read(path))
        return keras.saving.load_model(f"{folder}/model.keras", compile=False)


@contextlib.contextmanager
def _as_usage_error(what: str, advice: str = "") -> Iterator[None]:
    """Turns whatever the user's code raises into a UsageError."""
    try:
        yield
    except ShardmillError:
        raise
    except Exception as error:
        cause = re.sub(r"\x1b\[[0-9]m|\s*(Full object config|Arguments received by).*", "", str(error), flags=re.DOTALL)
        raise UsageError(f"{what}. {type(error).__name__}: {' '.join(cause.split())[:400]} {advice}".strip()) from None
