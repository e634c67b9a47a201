"""Trains the default model from arrays, on whichever Keras backend and device is present.

    KERAS_BACKEND=jax python -m benchmarks.train_arrays TRAIN.npz EVAL.npz [--preset=wide --augment=flip]

Each file holds `images` (uint8, NHWC) and `labels`. It needs only Keras and NumPy.
"""

import argparse
import dataclasses
import time

import keras
import numpy as np

from shardmill.cli import Parser
from shardmill.images.shapes import Shape
from trainer import models
from trainer.models.recipe import Recipe, Task
from trainer.options import TrainOptions
from trainer.training import feeding, loop


def gpu_name() -> str | None:
    if keras.backend.backend() == "jax":
        import jax

        return next((device.device_kind for device in jax.devices() if device.platform == "gpu"), None)
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return next((detail["device_name"] for detail in details), None)


def steps_for(model: keras.Model, recipe: Recipe) -> loop.Steps:
    if keras.backend.backend() == "jax":
        from benchmarks.jax_steps import JaxSteps

        return JaxSteps(model, recipe)
    import tensorflow as tf

    from trainer.training.tf_steps import TfSteps

    return TfSteps(model, recipe, tf.distribute.get_strategy())


def main() -> None:
    parser = Parser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("eval")
    parser.add_options(TrainOptions)
    arguments = parser.parse_args()
    options = TrainOptions.pick(vars(arguments))
    train, held_out = dict(np.load(arguments.train)), dict(np.load(arguments.eval))
    images, labels = train["images"], train["labels"]

    began = time.perf_counter()
    gpu = gpu_name()
    keras.mixed_precision.set_global_policy("mixed_bfloat16" if gpu else "float32")
    keras.utils.set_random_seed(options.seed)
    architecture = models.FAMILIES["class"].architecture(options)
    recipe = architecture.recipe(
        Task(Shape(*images.shape[1:]), int(labels.max()) + 1, len(images), tuple(np.bincount(labels).tolist())), options
    )
    model = architecture.network(recipe, images[:1000])
    architecture.compile(model, recipe, jit=bool(gpu) or keras.backend.backend() == "jax")
    feed = feeding.from_arrays(feeding.LabelledArrays(images, labels), recipe, 0, feeding.shuffled(recipe, 0))
    reports = list(loop.train(model, recipe, steps_for(model, recipe), feed))
    seconds = time.perf_counter() - began

    probabilities = (
        models.FAMILIES["class"]
        .saved_as(options, recipe.augment)
        .for_prediction(model, recipe)
        .predict(held_out["images"], 1000, verbose=0)
    )
    accuracy = (probabilities.argmax(axis=1) == held_out["labels"]).mean()
    last = reports[-1]
    print(f"{keras.backend.backend()} on {gpu or 'CPU'}, {keras.mixed_precision.global_policy().name}")
    print({name: value for name, value in dataclasses.asdict(options).items() if value is not None})
    print(f"{seconds:.1f} s for {recipe.steps:,} steps, with compilation; {last.images / last.seconds:,.0f} images/s")
    print(f"the device waited for input {sum(report.input_seconds for report in reports) / seconds:.1%} of the time")
    print(f"accuracy {accuracy:.2%} on {len(held_out['labels']):,}")


if __name__ == "__main__":
    main()
