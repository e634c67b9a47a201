"""How often `build` finds an edited copy of a photo: python -m benchmarks.recall FOLDER_OF_JPEGS [--resaved]"""

import argparse
import math
import random
import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import beam_pipeline
from benchmarks import inputs

Edit = Callable[[Image.Image], Image.Image]
_DRAW = random.Random(0)


def _cropped(image: Image.Image, least_area: float = 0.7) -> Image.Image:
    width, height = (round(side * math.sqrt(_DRAW.uniform(least_area, 0.95))) for side in image.size)
    left, top = _DRAW.randint(0, image.width - width), _DRAW.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


def _tilted(image: Image.Image) -> Image.Image:
    return image.rotate(_DRAW.choice((-1, 1)) * _DRAW.uniform(3, 20), Image.BILINEAR)


def _shifted(image: Image.Image) -> Image.Image:
    return image.rotate(0, translate=[round(side * _DRAW.uniform(-0.12, 0.12)) for side in image.size])


def _watermarked(image: Image.Image) -> Image.Image:
    marked = image.copy()
    ImageDraw.Draw(marked).text(
        (image.width * 0.6, image.height * 0.9), "watermark", "white", font_size=image.width / 16
    )
    return marked


RESAVED: dict[str, Edit] = {
    "half size": lambda image: image.resize((image.width // 2, image.height // 2)),
    "quarter size": lambda image: image.resize((image.width // 4, image.height // 4)),
    "squashed to 224x224": lambda image: image.resize((224, 224)),
    "JPEG quality 30": lambda image: image,
    "grey": lambda image: image.convert("L"),
    "20% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": ImageOps.mirror,
    "quarter turn": lambda image: image.rotate(90, expand=True),
    "watermark": _watermarked,
}
ALTERED: dict[str, Edit] = {
    "cropped": _cropped,
    "cropped to a square": lambda image: ImageOps.fit(image, (224, 224)),
    "tilted": _tilted,
    "shifted": _shifted,
    "zoomed": lambda image: _cropped(image).resize(image.size),
    "tilted, cropped and mirrored": lambda image: ImageOps.mirror(_cropped(_tilted(image), 0.75)),
}


def measure(files: list[Path], edits: dict[str, Edit]) -> None:
    """Builds the photos beside a copy of each, which take the edits in turn, and prints what was found."""
    names = [list(edits)[number % len(edits)] for number in range(len(files))]
    with tempfile.TemporaryDirectory() as scratch:
        images = Path(scratch, "images")
        images.mkdir()
        for number, (path, name) in enumerate(zip(files, names, strict=True)):
            (images / f"{number}.jpg").symlink_to(path.resolve())
            copy = edits[name](ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
            copy.save(images / f"{number}.copy.jpg", quality=30 if "quality" in name else 90)
        beam_pipeline.build(images, f"{scratch}/dataset", labels="none", size=224)
        index = pd.read_parquet(f"{scratch}/dataset/v1/index")
    index["photo"] = index["source"].str.partition(".")[0].astype(int)
    is_found = index.groupby("photo")["cluster"].nunique() == 1
    for name, share in is_found.groupby(names).mean().items():
        print(f"{name:30}{share:7.1%}")
    joined = (index.groupby("cluster")["photo"].nunique() > 1).sum()
    print(f"{'found':30}{is_found.mean():7.1%}; {joined} clusters hold several of the originals", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--resaved", action="store_true", help="Try the edits that keep the whole picture.")
    arguments = parser.parse_args()
    measure(inputs.jpegs_in(arguments.folder), RESAVED if arguments.resaved else ALTERED)
