"""Label folders of JPEG files for the benchmarks: made up, or cut from real photos."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 10
_UNEVEN_STEPS = 0.7549, 0.5698  # Their multiples spread evenly over a square, and never repeat.


def jpegs_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


def settled(folder: Path) -> Path:
    """On disk and in the file cache, so that no run pays for the one before it."""
    os.sync()
    for path in jpegs_in(folder):
        path.read_bytes()
    return folder


def _place(folder: Path, number: int) -> Path:
    label = folder / f"class{number % CLASSES}"
    label.mkdir(parents=True, exist_ok=True)
    return label / f"{number}.jpg"


def made_up(folder: Path, count: int, width: int, height: int) -> Path:
    """Smooth colour with grain, which compresses about as photos do."""
    random = np.random.default_rng(0)
    grain = random.integers(0, 24, (height, width, 3), np.uint8)
    for number in range(count):
        colours = Image.fromarray(random.integers(0, 232, (6, 6, 3), np.uint8)).resize((width, height), Image.BILINEAR)
        Image.fromarray(np.asarray(colours) + grain).save(_place(folder, number), quality=85)
    return folder


def variants(files: list[Path], folder: Path, count: int, first: int = 0) -> Path:
    """Distinct pictures from fewer files. Each round through them shifts a picture further, wrapping at its edges."""

    def save(number: int) -> None:
        rounds, place = divmod(number, len(files))
        pixels = np.asarray(Image.open(files[place]).convert("RGB"))
        shifts = [int(side * (rounds * step % 1)) for side, step in zip(pixels.shape, _UNEVEN_STEPS, strict=False)]
        Image.fromarray(np.roll(pixels, shifts, (0, 1))).save(_place(folder, number), quality=90)

    with ThreadPoolExecutor() as threads:
        list(threads.map(save, range(first, first + count)))
    return folder


def linked(images: Path, folder: Path) -> Path:
    """A copy that can be added to without touching the original."""
    for number, path in enumerate(jpegs_in(images)):
        try:
            os.link(path, _place(folder, number))
        except OSError:
            shutil.copy2(path, _place(folder, number))
    return folder
