"""Measures building, reading, training and predicting, and prints each figure against its target."""

import argparse
import compileall
import tempfile
from pathlib import Path

import beam_pipeline
import shardmill
from benchmarks import (
    boxes,
    dense,
    distributed,
    inputs,
    measuring,
    millions,
    predicting,
    scaling,
    side_by_side,
    training,
)

PARTS = "peers reading nightly cores search memory growth millions boxes photo dense loop predict s3 runners".split()


def run(part: str, small: Path, photos: Path, scratch: Path, arguments: argparse.Namespace) -> None:
    repeats = arguments.repeats
    if part == "peers":
        side_by_side.compare(small, scratch / "small", None, repeats, {"tuned": 2, "loop": 3.5, "beam": 5, "tfds": 2})
        side_by_side.compare(
            photos, scratch / "photos", 224, repeats, {"tuned": 1.3, "loop": 2.5, "beam": 3, "tfds": 2}
        )
    elif part == "reading":
        measuring.build(small, scratch / "small")
        measuring.build(photos, scratch / "photos", "--size=224")
        from benchmarks import reading

        reading.against_record_by_record(scratch / "small")
        reading.against_original_files(scratch / "photos", photos)
        reading.against_training(scratch / "small")
    elif part == "nightly":
        scaling.nightly(small, scratch / "small")
        scaling.nightly(photos, scratch / "photos", "--size=224")
    elif part == "cores":
        scaling.cores(small, scratch)
        scaling.cores(photos, scratch, "--size=224")
    elif part == "search":
        scaling.search(small, scratch, repeats, 1.15)
        scaling.search(photos, scratch, repeats, 1.05, "--size=224")
    elif part == "boxes":
        boxes.compare(photos, scratch, repeats)
        boxes.coco_memory(scratch)
    elif part == "photo":
        training.photo(photos, scratch, arguments.earlier, arguments.torch_python)
    elif part == "predict":
        seconds = []
        for model in arguments.models:
            own = Path(tempfile.mkdtemp(dir=scratch))
            seconds.append(predicting.compare(model, photos, own, repeats))
            print(f"  {model.name} is {seconds[0] / seconds[-1]:.2f} times as fast as the first model")
            predicting.update(model, photos, own)
    elif part == "dense":
        if arguments.annotated:
            dense.compare(arguments.annotated, photos, scratch, arguments.torch_python)
    elif part == "s3":
        for images, side in ((small, 0), (photos, 224)) if arguments.bucket else ():
            distributed.on_s3(images, arguments.bucket, side, repeats)
    elif part == "runners":
        distributed.on_runners(photos, scratch, arguments.runner_flags)
    elif part == "millions":
        if arguments.images:
            millions.compare(scratch, arguments.images)
    elif part == "loop":
        training.loop_against_fit()
    elif part == "memory":
        scaling.memory(scratch)
    else:
        scaling.growth(small, scratch)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--small", type=Path, help="Label folders of 32x32 JPEGs. By default 60,000 are made up.")
    parser.add_argument("--photos", type=Path, help="Label folders of JPEG photos. By default 5,000 are made up.")
    parser.add_argument("--vary", type=Path, help="Instead of --photos: make 5,000 distinct ones from these JPEGs.")
    parser.add_argument("--repeats", type=int, default=3, help="Of the comparisons (default: 3).")
    parser.add_argument("--earlier", type=Path, help="A checkout of another release, for the part `photo`.")
    parser.add_argument("--torch_python", help="A Python with PyTorch, for the parts `photo` and `dense`.")
    parser.add_argument("--annotated", nargs="+", type=Path, help="Datasets of boxes or masks, for the part `dense`.")
    parser.add_argument("--models", nargs="+", type=Path, default=[], help="Exports, for the part `predict`.")
    parser.add_argument("--bucket", help="A bucket on the server at AWS_ENDPOINT_URL, for the part `s3`.")
    parser.add_argument("--runner_flags", action="append", default=[], help="One runner's, for the part `runners`.")
    parser.add_argument("--images", type=int, help="How many to make up for the part `millions`, at 10 kB each.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    for package in (beam_pipeline, shardmill):  # As installing does, also where Python may not write bytecode.
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as made:
        small = arguments.small or inputs.made_up(Path(made, "small"), 60_000, 32, 32)
        photos = arguments.photos
        if arguments.vary:
            photos = inputs.variants(inputs.jpegs_in(arguments.vary), Path(made, "photos"), 5000)
        photos = photos or inputs.made_up(Path(made, "photos"), 5000, 500, 375)
        for part in arguments.only:
            print(f"{part} (small images first, then photos)" if part in PARTS[:5] else part, flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                run(part, inputs.settled(small), inputs.settled(photos), Path(scratch), arguments)


if __name__ == "__main__":
    main()
