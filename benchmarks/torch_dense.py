"""A torchvision detector or segmenter, trained for a given CPU time: python torch_dense.py ARRAYS CPU_SECONDS

ARRAYS is a folder that `benchmarks.dense` wrote. The last line printed is the score on its test split.
It needs an environment with torch, torchvision and pycocotools. The models start from random weights.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models import detection, segmentation

BATCH, LEARNING_RATE, IGNORE = 8, 2e-3, 255
Arrays = dict[str, Any]


def pixels(images: Any) -> torch.Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def objects(data: Arrays, row: int) -> dict[str, torch.Tensor]:
    """Returns the boxes of one image in pixels, without the padding."""
    kept = data["classes"][row] > 0
    corners = data["boxes"][row][kept] * np.float32(data["images"].shape[2:0:-1] * 2)
    return {"boxes": torch.from_numpy(corners), "labels": torch.from_numpy(data["classes"][row][kept]).long()}


def loss(model: torch.nn.Module, data: Arrays, rows: Any) -> torch.Tensor:
    if "masks" not in data:
        return sum(model(pixels(data["images"][rows]), [objects(data, row) for row in rows]).values())
    scores, masks = model(pixels(data["images"][rows]))["out"], torch.from_numpy(data["masks"][rows]).long()
    return torch.nn.functional.cross_entropy(scores, masks, ignore_index=IGNORE)


def train(model: torch.nn.Module, data: Arrays, cpu_seconds: float) -> None:
    """The learning rate rises for a tenth of the time, and then falls to zero."""
    optimizer, random = torch.optim.AdamW(model.parameters()), np.random.default_rng(0)
    while (done := time.process_time() / cpu_seconds) < 1:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(done / 0.1, (1 - done) / 0.9)
        optimizer.zero_grad()
        loss(model, data, random.choice(len(data["images"]), BATCH, replace=False)).backward()
        optimizer.step()


def mean_iou(model: torch.nn.Module, data: Arrays, classes: int) -> float:
    confusion = np.zeros((classes, classes))
    for image, mask in zip(data["images"], data["masks"], strict=True):
        found = model(pixels(image[None]))["out"][0].argmax(0).numpy()
        np.add.at(confusion, (mask[mask != IGNORE], found[mask != IGNORE]), 1)
    true, shared = confusion.sum(1), confusion.diagonal()
    return float(np.mean((shared / np.maximum(true + confusion.sum(0) - shared, 1))[true > 0]))


def average_precision_50(model: torch.nn.Module, data: Arrays, classes: int) -> float:
    def annotations(row: int, found: dict[str, torch.Tensor]) -> list[dict[str, Any]]:
        boxes = torch.cat([found["boxes"][:, :2], found["boxes"][:, 2:] - found["boxes"][:, :2]], 1).tolist()
        scores = found.get("scores", torch.ones(len(boxes))).tolist()
        return [
            {"image_id": row, "category_id": label, "bbox": box, "area": box[2] * box[3], "score": score, "iscrowd": 0}
            for box, label, score in zip(boxes, found["labels"].tolist(), scores, strict=True)
        ]

    rows, truth = range(len(data["images"])), COCO()
    true = [one for row in rows for one in annotations(row, objects(data, row))]
    truth.dataset = {
        "images": [{"id": row} for row in rows],
        "categories": [{"id": number + 1} for number in range(classes)],
        "annotations": [one | {"id": number + 1} for number, one in enumerate(true)],
    }
    truth.createIndex()
    found = [one for row in rows for one in annotations(row, model(pixels(data["images"][[row]]))[0])]
    judge = COCOeval(truth, truth.loadRes(found), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    return float(judge.stats[1])


def main(folder: Path, cpu_seconds: float) -> None:
    learnt, tested = (dict(np.load(folder / f"{split}.npz")) for split in ("train", "test"))
    classes = len(learnt["class_names"])
    torch.manual_seed(0)
    if "masks" in learnt:
        model = segmentation.lraspp_mobilenet_v3_large(num_classes=classes, weights_backbone=None)
    else:
        model = detection.ssdlite320_mobilenet_v3_large(num_classes=classes + 1, weights_backbone=None)
    train(model, learnt, cpu_seconds)
    with torch.inference_mode():
        print((mean_iou if "masks" in learnt else average_precision_50)(model.eval(), tested, classes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
