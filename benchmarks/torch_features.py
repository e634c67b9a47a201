"""The features that `--model=photo` computes, by PyTorch: python torch_features.py PHOTOS

It needs an environment with torch, transformers and pillow.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoModel

SIDE, BATCH = 196, 8
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def pixels(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        image.draft("RGB", (SIDE, SIDE))
        return np.asarray(ImageOps.fit(image.convert("RGB"), (SIDE, SIDE), Image.BILINEAR))


def main(photos: Path) -> None:
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    paths = [path for path in sorted(photos.rglob("*.jpg")) if "test" not in path.relative_to(photos).parts]
    found = []
    with torch.inference_mode():
        for start in range(0, len(paths), BATCH):
            batch = torch.from_numpy(np.stack([pixels(path) for path in paths[start : start + BATCH]]))
            tokens = model(((batch / 255 - MEAN) / STD).permute(0, 3, 1, 2)).last_hidden_state
            found.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    print(torch.cat(found).shape)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
