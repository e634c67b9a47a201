"""Times `build` against the usual ways and a tuned script, and checks that all of them wrote the same images."""

import json
import os
import shutil
import statistics
from pathlib import Path

import numpy as np

from benchmarks import inputs, measuring
from shardmill.format import examples, tfrecord
from shardmill.images import decoding, pictures

PEERS, TUNED = Path(__file__).with_name("peers.py"), Path(__file__).with_name("tuned_script.py")
_THUMBNAIL_SIDE = 4


def _sketches(folder: Path) -> dict[int, np.ndarray]:
    """For each label, every image reduced to a few pixels."""
    found: dict[int, list[np.ndarray]] = {}
    for path in folder.rglob("*.tfrecord*"):
        for features in map(examples.decode, tfrecord.read(str(path))):
            payload = features["image"][0]
            shape = [features[side][0] for side in ("height", "width") if side in features]
            if shape and len(payload) == shape[0] * shape[1] * 3:
                pixels = np.frombuffer(payload, np.uint8).reshape(*shape, 3)
            else:
                pixels = decoding.decode_jpeg(payload, decoding.jpeg_header(payload)).pixels
            thumbnail = pictures.with_channels(pictures.fit(pixels, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE, "stretch"), 3)
            found.setdefault(int(features["label"][0]), []).append(thumbnail.ravel())
    return {label: np.array(thumbnails, np.float32) for label, thumbnails in found.items()}


def _check_same_images(ours: dict[int, np.ndarray], theirs: dict[int, np.ndarray], peer: str) -> None:
    """Resizers and JPEG encoders differ a little, so each image must have a close twin rather than an equal."""
    if {label: len(images) for label, images in ours.items()} != {
        label: len(images) for label, images in theirs.items()
    }:
        raise SystemExit(f"{peer} wrote other counts per label.")
    for label, images in ours.items():
        others = theirs[label]
        squares = (images**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * images @ others.T
        worst = np.sqrt(max(0, squares.min(axis=0).max(), squares.min(axis=1).max()) / images.shape[1])
        if worst > 4:
            raise SystemExit(f"{peer} wrote other images: one of label {label} is {worst:.1f} levels from any twin.")


def _img2dataset(images: Path, output: Path, side: int | None) -> measuring.Cost:
    """It writes JPEGs in tar files, so its own counts stand in for the check of the images."""
    files, urls = inputs.jpegs_in(images), output.with_suffix(".txt")
    urls.write_text("\n".join(path.resolve().as_uri() for path in files))
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # It would ask the internet for a newer version.
    size = [f"--image_size={side}", "--resize_mode=center_crop"] if side else ["--resize_mode=no"]
    flags = ["--output_format=webdataset", f"--processes_count={os.cpu_count()}", "--thread_count=4", *size]
    cost = measuring.measure(
        urls, f"--output_folder={output}", "--number_sample_per_shard=1250", *flags, program="img2dataset"
    )
    if sum(json.loads(path.read_text())["successes"] for path in output.glob("*_stats.json")) != len(files):
        raise SystemExit("img2dataset did not write every image.")
    return cost


def _run(name: str, images: Path, output: Path, side: int | None) -> measuring.Cost:
    shutil.rmtree(output, ignore_errors=True)
    if name == "shardmill":
        return measuring.build(images, output, *([f"--size={side}", "--fit=stretch"] if side else []))
    if name == "img2dataset":
        return _img2dataset(images, output, side)
    return measuring.measure(*([TUNED] if name == "tuned" else [PEERS, name]), images, output, side or 0)


def compare(images: Path, scratch: Path, side: int | None, repeats: int, targets: dict[str, float]) -> None:
    """`targets` says how many times as fast as each peer we should be, and for `tuned` how many times as slow."""
    scratch.mkdir()
    names = ["shardmill", *targets, *(["img2dataset"] if shutil.which("img2dataset") else [])]
    costs: dict[str, list[measuring.Cost]] = {name: [] for name in names}
    for _ in range(repeats):  # In turn, so that a slow minute of the machine hits all alike.
        for name, runs in costs.items():
            runs.append(_run(name, images, scratch / name, side))

    medians = {name: measuring.Cost(*map(statistics.median, zip(*runs, strict=True))) for name, runs in costs.items()}
    print(f"  {'':12}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'output MB':>11}  each run")
    for name, cost in medians.items():
        size = sum(path.stat().st_size for path in (scratch / name).rglob("*.t[fa]r*")) / 1e6
        each = " ".join(f"{run.wall:.1f}" for run in costs[name])
        print(f"  {name:12}{cost.wall:8.1f}{cost.cpu:8.1f}{cost.peak_mb:9.0f}{size:11.0f}  {each}", flush=True)
    ours = _sketches(scratch / "shardmill")
    for peer, target in targets.items():
        _check_same_images(ours, _sketches(scratch / peer), peer)
        ratio = medians[peer].wall / medians["shardmill"].wall
        if peer == "tuned":
            measuring.against("times as long as the tuned script", 1 / ratio, at_most=target)
        else:
            measuring.against(f"times as fast as {peer}", ratio, at_least=target)
    print("  All the TFRecord outputs hold the same images.")
