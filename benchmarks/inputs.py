"""Label folders of JPEG files for the benchmarks: made up, or cut from real photos."""

import os
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 10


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


def crops(photos: Path, folder: Path, each: int = 5) -> Path:
    for number, path in enumerate(jpegs_in(photos)):
        photo = Image.open(path).convert("RGB")
        for crop in range(each):
            box = (crop, crop, photo.width - each + crop, photo.height - each + crop)
            photo.crop(box).save(_place(folder, number * each + crop), quality=90)
    return folder


def variants(files: list[Path], folder: Path, count: int, first: int = 0) -> Path:
    """New pictures at little cost: a JPEG is known by its bytes, and decoders ignore what follows its end."""
    for number in range(first, first + count):
        _place(folder, number).write_bytes(files[number % len(files)].read_bytes() + str(number).encode())
    return folder


def linked(images: Path, folder: Path) -> Path:
    """A copy that can be added to without touching the original."""
    for number, path in enumerate(jpegs_in(images)):
        try:
            os.link(path, _place(folder, number))
        except OSError:
            shutil.copy2(path, _place(folder, number))
    return folder
