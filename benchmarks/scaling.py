"""How `build` scales: with a night's additions, with cores, with files and with pixels."""

import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks import inputs, measuring
from shardmill.format.manifest import Dataset


def _on_disk(folder: Path) -> int:
    """Counts a file once, however many versions link to it."""
    return sum({path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()}.values())


def nightly(images: Path, scratch: Path, *flags: str) -> None:
    """Thirty nights that each add 1%. On every third, a second build finds nothing changed."""
    files, dataset = inputs.jpegs_in(images), scratch / "dataset"
    copy, each = inputs.linked(images, scratch / "copy"), len(files) // 100
    full, one_version = measuring.fresh_build(copy, scratch, *flags).wall, _on_disk(dataset)
    mixing, ratios, pairs = [], [], []
    for night in range(1, 31):
        # Far along, so that they differ from any variants that the images are themselves.
        inputs.variants(files, copy, each, first=50 * len(files) + night * each)
        wall = measuring.build(copy, dataset, *flags).wall
        added = [shard.records for shard in Dataset.open(dataset).manifest.shards if shard.addition == night + 1]
        if sum(added) != each:
            mixing.append(f"night {night} {wall:.1f} s")
        elif night % 3 == 0:
            pairs.append((wall, measuring.build(copy, dataset, *flags).wall))
            ratios.append(wall / pairs[-1][1])
        if night in (10, 30):
            measuring.against(
                f"disk after {night} nights", _on_disk(dataset) / one_version, at_most={10: 3, 30: 7}[night]
            )
    added, unchanged = map(statistics.median, zip(*pairs, strict=True))
    print(f"  full {full:.1f} s, 1% added {added:.1f} s, unchanged {unchanged:.1f} s; merging: {', '.join(mixing)}")
    measuring.against("times as long as finding nothing changed", statistics.median(ratios), at_most=1.5)


def search(images: Path, scratch: Path, repeats: int, target: float, *flags: str) -> None:
    runs = [
        [measuring.fresh_build(images, scratch, f"--near_duplicates={on}", *flags).wall for on in (True, False)]
        for _ in range(repeats)
    ]
    with_it, without = map(statistics.median, zip(*runs, strict=True))
    print(f"  with the search for near-duplicates {with_it:.1f} s, without {without:.1f} s")
    measuring.against("times as long", with_it / without, at_most=target)


def cores(images: Path, scratch: Path, *flags: str) -> None:
    one, two = (measuring.fresh_build(images, scratch, f"--workers={workers}", *flags).wall for workers in (1, 2))
    held, busy = (_samples(images, scratch, only, *flags) for only in (["--gil"], []))
    print(f"  1 worker {one:.1f} s, 2 workers {two:.1f} s; {held / busy:.0%} of the steps' work holds the GIL")
    shutil.rmtree(scratch / "dataset")
    words = measuring.build_words(images, scratch / "dataset", *flags)[2:]
    timed = subprocess.run([sys.executable, "-m", "benchmarks.millions", *words], capture_output=True, check=True)
    print(timed.stdout.decode().splitlines()[-1])


def _samples(images: Path, scratch: Path, only: list[str], *flags: str) -> int:
    """How often py-spy finds a one-process build at work in one of the pipeline's steps."""
    shutil.rmtree(scratch / "dataset", ignore_errors=True)
    spy = [Path(sys.executable).with_name("py-spy"), "record", *only, "--format=raw", f"--output={scratch}/stacks"]
    build = measuring.build_words(images, scratch / "dataset", "--workers=1", *flags)
    # py-spy's exit status is unreliable, so the dataset shows whether the build worked.
    done = subprocess.run([*spy, "--", sys.executable, *build], capture_output=True, text=True)
    if not (scratch / "dataset/manifest.json").exists():
        sys.exit(f"py-spy failed. On macOS it needs sudo.\n{done.stderr}")
    stacks = (line.rpartition(" ") for line in (scratch / "stacks").read_text().splitlines())
    return sum(int(count) for stack, _, count in stacks if "transforms.py" in stack and "importlib" not in stack)


def growth(images: Path, scratch: Path) -> None:
    files = inputs.jpegs_in(images)
    folders = [inputs.variants(files, scratch / f"times{times}", times * len(files)) for times in (1, 10)]
    few, many = (measuring.fresh_build(inputs.settled(folder), scratch) for folder in folders)
    print(f"  {len(files):,} files {few.wall:.1f} s, ten times as many {many.wall:.1f} s")
    measuring.against("times as long", many.wall / few.wall, at_most=12)
    measuring.against("peak MB", many.peak_mb, at_most=1000)


def memory(scratch: Path) -> None:
    """12-megapixel photos stored as raw pixels, 36 MB each."""
    photos = inputs.jpegs_in(inputs.made_up(scratch / "large", 4, 4000, 3000))
    few, many = (
        measuring.fresh_build(
            inputs.variants(photos, scratch / f"large{count}", count), scratch, "--encoding=raw", "--workers=2"
        )
        for count in (4, 42)
    )
    print(f"  peak {few.peak_mb:.0f} MB at 0.15 GB of pixels, {many.peak_mb:.0f} MB at 1.5 GB")
    measuring.against("times as much", many.peak_mb / few.peak_mb, at_most=1.5)
    measuring.against("peak MB", many.peak_mb, at_most=1000)
