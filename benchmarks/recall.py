"""How often `build` finds an edited copy of a photo: python -m benchmarks.recall FOLDER_OF_JPEGS"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import beam_pipeline
from benchmarks import inputs


def _cropped(image: Image.Image, share: float) -> Image.Image:
    x, y = (round(side * share) for side in image.size)
    return image.crop((x, y, image.width - x, image.height - y))


def _watermarked(image: Image.Image) -> Image.Image:
    marked = image.copy()
    ImageDraw.Draw(marked).text(
        (image.width * 0.6, image.height * 0.9), "watermark", "white", font_size=image.width / 16
    )
    return marked


EDITS = {
    "half size": lambda image: image.resize((image.width // 2, image.height // 2)),
    "quarter size": lambda image: image.resize((image.width // 4, image.height // 4)),
    "squashed to 224x224": lambda image: image.resize((224, 224)),
    "JPEG quality 30": lambda image: image,
    "grey": lambda image: image.convert("L"),
    "20% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": ImageOps.mirror,
    "quarter turn": lambda image: image.rotate(90, expand=True),
    "watermark": _watermarked,
    "1% cropped from each edge": lambda image: _cropped(image, 0.01),
    "3% cropped from each edge": lambda image: _cropped(image, 0.03),
    "turned by 5 degrees": lambda image: image.rotate(5, Image.BILINEAR),
}


def main(folder: Path) -> None:
    files = inputs.jpegs_in(folder)
    for name, edit in EDITS.items():
        with tempfile.TemporaryDirectory() as scratch:
            images = Path(scratch, "images")
            images.mkdir()
            for number, path in enumerate(files):
                (images / f"{number}.jpg").symlink_to(path.resolve())
                copy = edit(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
                copy.save(images / f"{number}.copy.jpg", quality=30 if "quality" in name else 90)
            beam_pipeline.build(images, f"{scratch}/dataset", labels="none", size=32)
            index = pd.read_parquet(f"{scratch}/dataset/v1/index")
        photos = index[index["set"] != ""].assign(photo=index["source"].str.partition(".")[0])
        found = (photos.groupby(["set", "photo"]).size() == 2).sum()
        joined = (photos.groupby("set")["photo"].nunique() > 1).sum()
        print(f"{name:28}{found / len(files):7.1%} found; {joined} sets hold different photos", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
