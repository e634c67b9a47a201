"""`--model=photo` against another checkout and against PyTorch, and the training loop against Keras's `fit`."""

import contextlib
import json
import os
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import measuring

TORCH = Path(__file__).with_name("torch_features.py")


def from_an_empty_cache(data: Path, run: Path, *flags: str) -> measuring.Cost:
    """Times the whole `train` command."""
    with mock.patch.dict(os.environ, SHARDMILL_CACHE=f"{run}-cache"):
        return measuring.measure("-m", "trainer", "train", f"--data={data}", f"--run={run}", *flags)


def photo(photos: Path, scratch: Path, earlier: Path | None, torch_python: str | None) -> None:
    """Times the whole `train` command from an empty cache. `earlier` is a checkout of another release."""
    data = scratch / "data"
    measuring.measure(
        "-m", "beam_pipeline", "build", f"--input={photos}", f"--output={data}", "--size=224", "--fit=crop"
    )
    costs = {}
    for name, checkout in {"today": Path.cwd(), **({"earlier": earlier} if earlier else {})}.items():
        run = scratch / f"run-{name}"
        with contextlib.chdir(checkout):
            costs[name] = from_an_empty_cache(data, run, "--model=photo")
        accuracy = json.loads((run / "metrics.json").read_text())["accuracy"]
        print(f"  {name}: {costs[name].wall:.0f} s, {costs[name].peak_mb:,.0f} MB, accuracy {accuracy:.2%}", flush=True)
    if earlier:
        measuring.against("share of the earlier time", costs["today"].wall / costs["earlier"].wall, at_most=0.6)
    if torch_python:
        cost = measuring.measure(TORCH, photos, program=torch_python)
        print(f"  PyTorch, the features alone: {cost.wall:.0f} s, {cost.peak_mb:,.0f} MB")
        print(f"  its time over today's: {cost.wall / costs['today'].wall:.2f}")


def loop_against_fit(steps: int = 320, batch_size: int = 128) -> None:
    """Trains the same networks on random 32x32 images in both ways, without augmentation, after a first pass."""
    from trainer import startup

    startup.load_tensorflow(verbose=False)
    import tensorflow as tf

    from shardmill.images.shapes import Shape
    from trainer.models import default, own
    from trainer.models.recipe import Task
    from trainer.options import TrainOptions
    from trainer.training import feeding, loop, tf_steps

    random, count = np.random.default_rng(0), steps * batch_size
    data = feeding.LabelledArrays(random.integers(0, 256, (count, 32, 32, 3), np.uint8), random.integers(0, 10, count))
    for name, architecture in (("benchmarks.reading:trivial", own), ("default", default)):
        options = TrainOptions(model=name, preset="quick", epochs=2, batch_size=batch_size, augment="none")
        recipe = architecture.recipe(Task(Shape(32, 32, 3), 10, count), options)
        ours, theirs = (architecture.network(recipe, data.inputs[:1000]) for _ in range(2))
        for model in (ours, theirs):
            architecture.compile(model, recipe, jit=False)
        feed = feeding.from_arrays(data, recipe, 0, feeding.shuffled(recipe, 0))
        *_, last = loop.train(ours, recipe, tf_steps.TfSteps(ours, recipe, tf.distribute.get_strategy()), feed)
        theirs.steps_per_execution = loop.MOST_STEPS_PER_CALL
        theirs.fit(*data, batch_size, verbose=0)
        began = time.perf_counter()
        theirs.fit(*data, batch_size, verbose=0)
        fitted, rate = count / (time.perf_counter() - began), last.images / last.seconds
        print(f"  {name}: our loop {rate:,.0f} images/s, fit {fitted:,.0f}, ratio {rate / fitted:.2f}", flush=True)
