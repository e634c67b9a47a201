"""`shardmill predict` against a bare loop over the same runtime and decoding, and its memory at ten times the images.

As a program it is that loop: python -m benchmarks.predicting MODEL IMAGES
"""

import concurrent.futures
import functools
import json
import os
import statistics
import sys
from pathlib import Path

import numpy as np

from benchmarks import inputs, measuring
from shardmill.images import pictures
from shardmill.images.options import ImageOptions
from shardmill.prediction import runtimes


@functools.cache
def _loaded(model: str) -> tuple[runtimes.Runtime, ImageOptions, list[int]]:
    about = json.loads(Path(f"{model}.json").read_text())
    options = ImageOptions(**about["preparation"]["build_options"])
    return runtimes.runtime_for(model)(Path(model).read_bytes()), options, about["input"]["shape"][1:]


def _best_class(model: str, file: Path) -> int:
    run, options, (height, width, channels) = _loaded(model)
    pixels = pictures.fit(pictures.prepare(file.read_bytes(), options).pixels(), width, height, options.fit)
    return int(run(pictures.with_channels(pixels, channels).astype(np.float32))["probabilities"].argmax())


def _predict(model: Path, images: Path, output: Path) -> measuring.Cost:
    return measuring.measure(
        "-m", "beam_pipeline", "predict", f"--model={model}", f"--input={images}", f"--output={output}"
    )


def compare(model: Path, images: Path, scratch: Path, repeats: int) -> float:
    """Times both whole commands in turn, and returns the seconds of ours. `model` is a classifier's export."""
    files = inputs.jpegs_in(images)
    (scratch / "tenth").mkdir()
    for number, file in enumerate(files[::10]):
        (scratch / f"tenth/{number}.jpg").symlink_to(file.resolve())
    ratios, seconds = [], []
    for repeat in range(repeats):
        loop, ours = measuring.measure("-m", __name__, model, images), _predict(model, images, scratch / str(repeat))
        ratios.append(loop.wall / ours.wall)
        seconds.append(ours.wall)
        for name, cost in (("bare loop", loop), ("predict", ours)):
            print(f"  {name}: {len(files) / cost.wall:,.1f} images/s, {cost.peak_mb:,.0f} MB", flush=True)
    print(f"  predict on a tenth: {_predict(model, scratch / 'tenth', scratch / 'few').peak_mb:,.0f} MB")
    measuring.against("share of the loop's speed", statistics.median(ratios), at_least=0.85)
    return statistics.median(seconds)


def update(model: Path, images: Path, scratch: Path) -> None:
    """Times a first run, and a second one into the same folder after a hundredth more photos have come."""
    files, costs = inputs.jpegs_in(images), []
    (folder := scratch / "growing").mkdir()
    for numbers in np.split(np.arange(len(files)), [len(files) * 100 // 101]):
        for number in numbers:
            (folder / f"{number}.jpg").symlink_to(files[number].resolve())
        costs.append(_predict(model, folder, scratch / "updated"))
    measuring.against("share of the first run's time with 1% more", costs[1].wall / costs[0].wall, at_most=0.1)


if __name__ == "__main__":
    with concurrent.futures.ProcessPoolExecutor(os.cpu_count()) as pool:
        print(
            sum(pool.map(functools.partial(_best_class, sys.argv[1]), inputs.jpegs_in(Path(sys.argv[2])), chunksize=32))
        )
