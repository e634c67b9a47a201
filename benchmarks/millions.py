"""Builds from a table and from sidecar boxes at two sizes, and the share of a build that cannot run in parallel."""

import collections
import concurrent.futures
import heapq
import sys
import time
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

from benchmarks import measuring

_PER_FOLDER, _SIDE, _CORES = 5000, 16, 16


def _fill(home: Path, folder: int) -> str:
    """Writes one folder of images and one of their boxes, and returns their rows of the table."""
    images, labels = (home / name / f"{folder:04}" for name in ("table/images", "boxes/labels"))
    images.mkdir(parents=True)
    labels.mkdir(parents=True)
    pixels, rows = np.random.default_rng(folder).integers(0, 256, (_PER_FOLDER, _SIDE, _SIDE, 3), np.uint8), []
    for number, image in enumerate(pixels, folder * _PER_FOLDER):
        (images / f"{number}.jpg").write_bytes(cv2.imencode(".jpg", image)[1])
        (labels / f"{number}.txt").write_text(f"{number % 10} 0.5 0.5 0.4 0.6\n{number % 7} 0.3 0.3 0.2 0.2\n")
        rows.append(f"images/{folder:04}/{number}.jpg,class{number % 10},site{number % 13}\n")
    return "".join(rows)


def grow(home: Path, count: int) -> None:
    """Adds images until the inputs `table` and `boxes`, which share them, have so many."""
    first = len(list(home.glob("table/images/*")))
    if not first:
        (home / "table").mkdir(parents=True)
        (home / "boxes").mkdir()
        (home / "table/labels.csv").write_text("path,label,site\n")
        (home / "boxes/classes.txt").write_text("".join(f"class{number}\n" for number in range(10)))
        (home / "boxes/images").symlink_to(home / "table/images")
    folders = range(first, count // _PER_FOLDER)
    with concurrent.futures.ProcessPoolExecutor() as pool, open(home / "table/labels.csv", "a") as table:
        table.writelines(pool.map(_fill, [home] * len(folders), folders))


def compare(scratch: Path, count: int) -> None:
    costs = collections.defaultdict(list)
    for images in (count // 10, count):
        grow(scratch, images)
        for kind, flag in (("table", "--label_column=label"), ("boxes", "--target=boxes")):
            cost = measuring.fresh_build(scratch / kind, scratch, flag)
            costs[kind].append(cost)
            print(f"  {images:,} from {kind}: {cost.wall:.0f} s, {cost.peak_mb:,.0f} MB, ", end="")
            print(f"{cost.own_cpu / cost.cpu:.1%} of {cost.cpu:.0f} CPU s in the command's own process", flush=True)
    for kind, (few, many) in costs.items():
        measuring.against(f"times as long, from {kind}", many.wall / few.wall, at_most=12)
        measuring.against("peak MB", many.peak_mb, at_most=1500)


def serial_share(words: list[str]) -> None:
    """Runs a command of Shardmill in this process, times each task, and shares those out among 16 cores."""
    began = time.perf_counter()
    from beam_pipeline import cli
    from beam_pipeline.engine.pool import TaskQueue

    submit, seconds = TaskQueue.submit, collections.defaultdict(list)

    def timed(queue, job, task):
        start, results = time.perf_counter(), list(submit(queue, job, task))
        seconds[queue].append(time.perf_counter() - start)
        return results

    with mock.patch.object(TaskQueue, "submit", timed):
        if cli.main([*words, "--workers=1"]):
            sys.exit(1)
    total = time.perf_counter() - began
    outside = total - sum(map(sum, seconds.values()))
    serial = outside + sum(map(max, seconds.values()))  # A step takes at least as long as its longest task.
    on_many = outside + sum(map(_makespan, seconds.values()))
    for queue, tasks in seconds.items():
        print(f"    {queue._step.__name__}: {len(tasks)} tasks, {sum(tasks):.2f} s", file=sys.stderr)
    print(f"  {total:.1f} s on one core, of which {serial / total:.0%} is serial; {on_many:.1f} s on {_CORES} cores")


def _makespan(tasks: list[float]) -> float:
    cores = [0.0] * _CORES
    for seconds in tasks:
        heapq.heapreplace(cores, cores[0] + seconds)
    return max(cores)


if __name__ == "__main__":
    serial_share(sys.argv[1:])
