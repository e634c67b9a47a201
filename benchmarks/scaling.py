"""How `build` scales: with a night's additions, with cores, with files and with pixels."""

import shutil
import statistics
from pathlib import Path

from benchmarks import inputs, measuring


def _fresh(images: Path, scratch: Path, *flags: str) -> measuring.Cost:
    shutil.rmtree(scratch / "dataset", ignore_errors=True)
    return measuring.build(images, scratch / "dataset", *flags)


def nightly(images: Path, scratch: Path, target: float | None, *flags: str) -> None:
    files = inputs.jpegs_in(images)
    start_up = _fresh(inputs.variants(files, scratch / "tiny", 10), scratch, *flags).wall
    copy = inputs.linked(images, scratch / "copy")
    full = _fresh(copy, scratch, *flags).wall
    nights = []
    for night in range(1, 4):
        inputs.variants(files, copy, len(files) // 100, first=night * len(files))
        nights.append(measuring.build(copy, scratch / "dataset", *flags).wall)
    added, unchanged = statistics.median(nights), measuring.build(copy, scratch / "dataset", *flags).wall
    print(f"  start-up {start_up:.1f} s, full {full:.1f} s, 1% added {added:.1f} s, unchanged {unchanged:.1f} s")
    share = (added - start_up) / (full - start_up)
    if target:
        measuring.against("share of a full build, past start-up", share, at_most=target)
    else:
        print(f"  share of a full build, past start-up: {share:.2f}")


def cores(images: Path, scratch: Path, *flags: str) -> None:
    one, two = (_fresh(images, scratch, f"--workers={workers}", *flags).wall for workers in (1, 2))
    print(f"  1 worker {one:.1f} s, 2 workers {two:.1f} s")


def growth(images: Path, scratch: Path) -> None:
    files = inputs.jpegs_in(images)
    few, many = (
        _fresh(inputs.variants(files, scratch / f"times{times}", times * len(files)), scratch) for times in (1, 10)
    )
    print(f"  {len(files):,} files {few.wall:.1f} s, ten times as many {many.wall:.1f} s")
    measuring.against("times as long", many.wall / few.wall, at_most=11)
    measuring.against("peak MB", many.peak_mb, at_most=1000)


def memory(scratch: Path) -> None:
    """12-megapixel photos stored as raw pixels, 36 MB each."""
    photos = inputs.jpegs_in(inputs.made_up(scratch / "large", 4, 4000, 3000))
    few, many = (
        _fresh(inputs.variants(photos, scratch / f"large{count}", count), scratch, "--encoding=raw", "--workers=2")
        for count in (4, 42)
    )
    print(f"  peak {few.peak_mb:.0f} MB at 0.15 GB of pixels, {many.peak_mb:.0f} MB at 1.5 GB")
    measuring.against("times as much", many.peak_mb / few.peak_mb, at_most=1.5)
    measuring.against("peak MB", many.peak_mb, at_most=1000)
