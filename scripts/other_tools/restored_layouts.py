"""Has Ultralytics and pycocotools read what `restore --layout` wrote. Takes the dataset and the two folders."""

import json
import sys
from pathlib import Path

from pycocotools.coco import COCO
from ultralytics.data import YOLODataset
from ultralytics.data.utils import check_det_dataset

dataset, yolo, coco = map(Path, sys.argv[1:])
manifest = json.loads((dataset / "manifest.json").read_text())
settings, objects = check_det_dataset(str(yolo / "data.yaml"), autodownload=False), [0, 0]
assert list(settings["names"].values()) == manifest["labels"]
for split, about in manifest["splits"].items():
    name = "val" if split == "eval" else split
    labels = YOLODataset(settings[name], data=settings, augment=False).labels
    document = COCO(coco / f"annotations/instances_{name}.json")
    assert len(labels) == len(document.imgs) == about["records"], split
    assert all((coco / "images" / name / image["file_name"]).exists() for image in document.imgs.values())
    objects = [objects[0] + sum(len(one["bboxes"]) for one in labels), objects[1] + len(document.anns)]
stored = sum(manifest["histograms"]["objects"].values())
print(f"Of {stored} boxes, Ultralytics reads {objects[0]} and pycocotools {objects[1]}.")
assert objects[1] == stored and 0 <= stored - objects[0] <= manifest["repairs"].get("doubled_boxes", 0)
