"""`restore --layout yolo|coco`: a dataset of boxes as Ultralytics or pycocotools takes it."""

import abc
import json
import posixpath
import re
from typing import Any

import yaml

from shardmill.format.examples import Features
from shardmill.images import image_names
from shardmill.targets import annotated, boxes

_FOLDERS = {"eval": "val", "all": "train"}  # As those tools call the splits.
_UNSAFE = re.compile(r"[/\\#:\x00-\x1f]|^\.")
_MOST_NAME_BYTES = 200


class DetectorLayout(abc.ABC):
    """Each record is added once. The files that describe them all come last."""

    def __init__(self, class_names: list[str]) -> None:
        self._ids = {name: number for number, name in enumerate(class_names)}
        self._taken: set[tuple[str, str]] = set()

    def add(self, split: str, features: Features, extension: str) -> tuple[str, dict[str, bytes]]:
        """Returns the name of a record's image, and any further files that belong to it."""
        folder, source = _FOLDERS.get(split, split), features["source"][0].decode()
        path, own_extension = source, image_names.extension(source)
        if own_extension in image_names.IMAGE_EXTENSIONS:
            path = source[: -len(own_extension)]
            is_alike = {own_extension, f".{extension}"} <= {".jpg", ".jpeg"} or own_extension == f".{extension}"
            extension = source[len(path) + 1 :] if is_alike else extension
        # The original's name, or its whole path where two have one name. Many disks do not tell `A` from `a`.
        stems = [_safe(posixpath.basename(path)), _safe(path), f"{_safe(path)}_{len(self._taken)}"]
        stem = next(one for one in stems if (folder, one.casefold()) not in self._taken)
        self._taken.add((folder, stem.casefold()))
        return f"images/{folder}/{stem}.{extension}", self._annotate(folder, stem, extension, features)

    @abc.abstractmethod
    def _annotate(self, folder: str, stem: str, extension: str, features: Features) -> dict[str, bytes]: ...

    @abc.abstractmethod
    def closing_files(self) -> dict[str, bytes]:
        """Returns the files that describe all the records."""


def _safe(name: str) -> str:
    return _UNSAFE.sub("_", name).encode()[-_MOST_NAME_BYTES:].decode(errors="ignore") or "_"


class Yolo(DetectorLayout):
    """The format cannot mark a crowd, so that becomes an ordinary box."""

    def _annotate(self, folder: str, stem: str, extension: str, features: Features) -> dict[str, bytes]:
        lines = []
        for name, left, top, right, bottom, *_ in boxes.stored_boxes(features):
            numbers = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            lines.append(f"{self._ids[name]} {' '.join(f'{number:.8f}' for number in numbers)}\n")
        return {f"labels/{folder}/{stem}.txt": "".join(lines).encode()}

    def closing_files(self) -> dict[str, bytes]:
        folders = {folder: f"images/{folder}" for folder in sorted({folder for folder, _ in self._taken})}
        # Ultralytics insists on both. With no `path`, it starts from the folder of this file.
        required = dict.fromkeys(["train", "val"], folders.get("train") or next(iter(folders.values()), ""))
        settings = required | folders | {"names": dict(enumerate(self._ids))}
        return {"data.yaml": yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode()}


class Coco(DetectorLayout):
    """It holds the boxes of the whole dataset in memory, as whatever reads the files will."""

    def __init__(self, class_names: list[str]) -> None:
        super().__init__(class_names)
        self._documents: dict[str, dict[str, list[Any]]] = {}

    def _annotate(self, folder: str, stem: str, extension: str, features: Features) -> dict[str, bytes]:
        document = self._documents.setdefault(folder, {"images": [], "annotations": []})
        number, (width, height) = len(self._taken), annotated.stored_size(features)
        document["images"].append({"id": number, "file_name": f"{stem}.{extension}", "width": width, "height": height})
        for box in boxes.stored_boxes(features):
            sized = box.xmin * width, box.ymin * height, (box.xmax - box.xmin) * width, (box.ymax - box.ymin) * height
            about = {"id": len(document["annotations"]) + 1, "image_id": number, "category_id": self._ids[box.name] + 1}
            shape = {"bbox": [round(side, 4) for side in sized], "area": round(sized[2] * sized[3], 4)}
            document["annotations"].append(about | shape | {"iscrowd": int(box.is_crowd)})
        return {}

    def closing_files(self) -> dict[str, bytes]:
        shared = {"info": {}, "categories": [{"id": number + 1, "name": name} for name, number in self._ids.items()]}
        return {
            f"annotations/instances_{folder}.json": json.dumps(shared | document).encode()
            for folder, document in self._documents.items()
        }


LAYOUTS: dict[str, type[DetectorLayout]] = {"yolo": Yolo, "coco": Coco}
