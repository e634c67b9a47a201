"""A user's own model: a `.keras` file, or `package.module:function`, which is given the shape and the class count."""

import contextlib
import dataclasses
import functools
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import xxhash

from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.images import user_code
from shardmill.images.shapes import Shape
from trainer.models import backbones, schedule
from trainer.models.recipe import Images, Recipe, Task
from trainer.options import TrainOptions

_FUNCTION = re.compile(r"([\w.]+):(\w+)")
_EPOCHS = {"quick": 4, "standard": 10, "long": 30, "large": 30, "wide": 45}
_FEWEST_STEPS_PER_EPOCH = 30
_TAKING_IN = "To take in a model that is trained already, give --epochs=0."
_SAVING_ADVICE = (
    "Give each layer or loss of your own a `get_config`, and register it with "
    "`keras.saving.register_keras_serializable` in a module that --model=package.module:function names. Replace each "
    "Lambda by such a layer."
)


def is_named(name: str) -> bool:
    """Whether a value of --model is of one of these two kinds."""
    return name.endswith(".keras") or _FUNCTION.fullmatch(name) is not None


def recipe(task: Task, options: TrainOptions) -> Recipe:
    """Returns the recipe. A file that was made for one shape is fed that shape."""
    if options.model.endswith(".keras") and not (options.image_size or options.init):
        fixed = getattr(_from_file(options.model, compile=False), "input_shape", None)
        if isinstance(fixed, tuple) and len(fixed) == 4 and fixed[3] in (1, 3):
            task = task._replace(shape=Shape(*(side or own for side, own in zip(fixed[1:], task.shape, strict=True))))
    epochs = _EPOCHS[options.preset]
    resolved = Recipe.resolve(
        task, options, batch_size=64, learning_rate=2e-3, epochs=epochs, fewest_steps=epochs * _FEWEST_STEPS_PER_EPOCH
    )
    if options.init or not resolved.steps or not (model := _model(resolved, compile=True)).compiled:
        return resolved
    noise = np.random.default_rng(0).integers(0, 256, (8, *task.shape), np.uint8)
    return dataclasses.replace(resolved, keeps_loss=True, activation=_missing_activation(model, resolved, noise))


def network(recipe: Recipe, sample: Images) -> keras.Model:
    """Returns the user's model, once it is known to fit the task and to survive saving.

    Logits get their activation, unless the model's own loss needs them as they are.
    """
    name, model = recipe.options.model, _model(recipe, compile=False)
    activation = _missing_activation(model, recipe, sample[:8])
    if recipe.steps and not model.trainable_weights:
        raise UsageError(f"--model={name} has no trainable weights, so it cannot learn. {_TAKING_IN}")
    if recipe.steps and type(model).train_step is not keras.Model.train_step:
        raise UsageError(f"--model={name} has a train_step of its own, which `train` would not call. {_TAKING_IN}")
    if model.compiled:  # Otherwise the run's model would need the user's loss in order to load.
        model = _saved_and_loaded(model, name)
    added = [keras.layers.Activation(activation, dtype="float32")] if activation else []
    added += recipe.task.objective.unit_layers() if recipe.steps else []
    pixels = keras.Input(tuple(recipe.task.shape))
    outputs = functools.reduce(lambda x, layer: layer(x), [] if recipe.keeps_loss else added, model(pixels))
    _saved_and_loaded(whole := keras.Model(pixels, outputs), name)
    return whole


def compile(model: keras.Model, recipe: Recipe, jit: bool) -> None:
    """Compiles with the model's own loss and optimizer, or else with AdamW, which suits most networks."""
    if not recipe.keeps_loss:
        optimizer = keras.optimizers.AdamW(schedule.WarmupLinearDecay(recipe, warmup_share=0.15))
        return recipe.compile(model, optimizer, 0.1, jit)
    name, rate, compiled = recipe.options.model, recipe.options.learning_rate, _model(recipe, compile=True)
    if not (compiled.compiled and compiled.loss and compiled.optimizer):
        raise UsageError(f"--model={name} must be compiled with both a loss and an optimizer, or not at all.")
    if recipe.options.balance:
        raise UsageError(f"--model={name} has a loss of its own, which --balance cannot weigh. Leave one out.")
    with _as_usage_error(
        f"The optimizer of --model={name} cannot be copied", "Give it and its schedule a `get_config`."
    ):
        settings = compiled.optimizer.get_config() | ({"learning_rate": rate} if rate else {})
        optimizer = type(compiled.optimizer).from_config(settings)
    with _as_usage_error(f"The loss of --model={name} does not fit the dataset's target"):
        loss = _with_its_targets(keras.losses.get(keras.tree.flatten(compiled.loss)[0]), recipe)
    recipe.compile_with(model, optimizer, loss, jit)


def _with_its_targets(loss: Callable[[Any, Any], Any], recipe: Recipe) -> Callable[[Any, Any], Any]:
    """A loss gets targets in the form of the outputs, such as one-hot rows, unless it takes only class ids."""
    objective, classes = recipe.task.objective, recipe.task.classes

    def with_rows(targets: Any, outputs: Any) -> Any:
        return loss(objective.as_outputs(targets, classes), outputs)

    outputs = keras.ops.full((3 if classes == 2 else 2, classes), 1 / classes)  # Not square, which could broadcast.
    try:
        loss(outputs, outputs)
    except Exception:  # Each loss fails in a way of its own.
        if not objective.has_softmax:
            raise
        loss(keras.ops.zeros(len(outputs)), outputs)
        return lambda targets, outputs: loss(targets, outputs)
    return with_rows


def _model(recipe: Recipe, compile: bool) -> keras.Model:
    name, (shape, classes, *_) = recipe.options.model, recipe.task
    if name.endswith(".keras"):
        return _from_file(name, compile)
    with _as_usage_error(f"--model={name} failed when it was called with {tuple(shape)} and {classes}"):
        model = _function(name)(tuple(shape), classes)
    if not isinstance(model, keras.Model):
        raise UsageError(f"--model={name} gave a {type(model).__name__}. It must return a keras.Model.")
    return model


def _missing_activation(model: keras.Model, recipe: Recipe, images: Images) -> str | None:
    """Checks that the model takes these images and fits the target, and returns the activation that it lacks."""
    name, (shape, classes, *_) = recipe.options.model, recipe.task
    with _as_usage_error(
        f"--model={name} cannot take images of {tuple(shape)}", "Check its input, or give --image_size."
    ):
        is_single = keras.backend.is_keras_tensor(model(keras.Input(tuple(shape))))
        answers = model(images.astype(np.float32), training=False) if is_single else None
    if answers is None or tuple(answers.shape[1:]) != (classes,):
        found = "several outputs" if answers is None else f"outputs of {tuple(answers.shape[1:])}"
        raise UsageError(f"--model={name} gives {found}, and the dataset needs {classes}. End it in Dense({classes}).")
    with _as_usage_error(f"--model={name} does not fit the dataset's target"):
        return recipe.task.objective.missing_activation(answers)


def _saved_and_loaded(model: keras.Model, name: str) -> keras.Model:
    with (
        tempfile.TemporaryDirectory() as folder,
        _as_usage_error(f"--model={name} cannot be saved and loaded", _SAVING_ADVICE),
        warnings.catch_warnings(action="ignore"),  # They are about its loss, which is not loaded.
    ):
        model.save(f"{folder}/model.keras")
        return keras.saving.load_model(f"{folder}/model.keras", compile=False)


def code_hash(name: str) -> str | None:
    """Returns a hash of the file, or of the function with the user's code that it uses. None if it is not there."""
    with contextlib.suppress(ShardmillError, OSError):
        if name.endswith(".keras"):
            return xxhash.xxh3_64_hexdigest(storage.read(storage.normalise(name)))
        return user_code.Code(_function(name), opaque=keras.Layer).hash  # A layer's weights start at random.
    return None


def import_layers(name: str) -> None:
    """Imports what may define the model's layers. A model of Keras's own layers loads without it."""
    with contextlib.suppress(ShardmillError):
        _function(name) if _FUNCTION.fullmatch(name) else backbones.hub()


def _function(name: str) -> Any:
    with _as_usage_error(f"--model={name} cannot be imported", "Run the command in the folder that holds it."):
        return user_code.imported(name, [os.getcwd()])


def _from_file(name: str, compile: bool) -> keras.Model:
    path = storage.normalise(name)
    if not storage.at(path).stat(path):
        raise UsageError(f"--model={name} does not exist. Check the path.")
    import_layers(name)
    with (
        tempfile.TemporaryDirectory() as folder,
        _as_usage_error(f"--model={name} cannot be loaded", _SAVING_ADVICE),
        warnings.catch_warnings(action="ignore"),  # They are about its optimizer's state, which starts afresh.
    ):
        storage.write(f"{folder}/model.keras", storage.read(path))
        return keras.saving.load_model(f"{folder}/model.keras", compile=compile)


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
