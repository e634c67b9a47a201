"""Training on boxes or masks: its time against that of `--model=photo`, and its score against torchvision's."""

import json
import os
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np

import shardmill
from benchmarks import measuring
from benchmarks.training import from_an_empty_cache

TORCH = Path(__file__).with_name("torch_dense.py")


def peer_score(data: Path, scratch: Path, cpu_seconds: float, torch_python: str) -> float:
    """Returns the test score of a torchvision model that has had so much CPU time."""
    for split in ("train", "test"):
        reader = shardmill.Reader(data, split, batch_size=1_000_000)
        ((images, targets),) = reader.batches(epoch=0)
        arrays = targets if isinstance(targets, dict) else {"masks": targets}
        np.savez(scratch / split, images=images, class_names=reader.class_names, **arrays)
    printed = subprocess.check_output([torch_python, TORCH, scratch, str(cpu_seconds)], text=True)
    return float(printed.split()[-1])


def compare(datasets: list[Path], photos: Path, scratch: Path, torch_python: str | None) -> None:
    """`datasets` are built ones of boxes or masks, each with a test split."""
    measuring.measure(
        "-m", "beam_pipeline", "build", f"--input={photos}", f"--output={scratch / 'photos'}", "--size=224"
    )
    photo = from_an_empty_cache(scratch / "photos", scratch / "photo", "--model=photo")
    print(f"  photo: {photo.wall:.0f} s", flush=True)
    for number, data in enumerate(datasets):
        cost = from_an_empty_cache(data, run := scratch / f"run-{number}")
        with mock.patch.dict(os.environ, SHARDMILL_CACHE=f"{run}-cache"):
            measuring.measure("-m", "trainer", "evaluate", f"--run={run}", "--split=test")
        metrics = json.loads((run / "metrics-test.json").read_text())
        name = "mean_iou" if "mean_iou" in metrics else "mean_average_precision_50"
        print(f"  {data}: {cost.wall:.0f} s, {cost.cpu:.0f} CPU s, {name} {metrics[name]:.3f}")
        measuring.against("its time over photo's", cost.wall / photo.wall, at_most=3)
        measuring.against("peak GB", cost.peak_mb / 1000, at_most=4)
        if torch_python:
            print(
                f"  torchvision in that CPU time: {peer_score(data, scratch, cost.cpu, torch_python):.3f}", flush=True
            )
