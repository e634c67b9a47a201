"""YOLO: a text file for each image, with a line for each object, in shares of the picture."""

import dataclasses
import re

from beam_pipeline.sources.annotations import settings, sidecars
from beam_pipeline.sources.annotations.reader import AnnotationSet
from beam_pipeline.sources.annotations.scope import Scope
from shardmill.errors import Rejected
from shardmill.targets.annotated import Repair
from shardmill.targets.boxes import Box, BoxAnnotation

_NO_FILE = b"\0"
_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[0-9.]+([ \t,]+[-+0-9.eE]+){4,}\s*$", re.MULTILINE)


@dataclasses.dataclass
class Yolo(sidecars.SidecarReader):
    """A line is a class and then a centre and a size, or the points of a polygon."""

    has_keypoints: bool = False  # If so, the numbers after the fourth are no polygon.

    title, extensions, if_missing = "YOLO boxes", frozenset([".txt"]), _NO_FILE

    def settings(self) -> object:
        return super().settings(), self.has_keypoints

    def parse(self, data: bytes) -> BoxAnnotation:
        if data == _NO_FILE:
            return BoxAnnotation(repairs=Repair.no_annotation_file)
        boxes = []
        for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
            try:
                boxes += [self._box(*map(float, line.split()))] if line.strip() else []
            except ValueError as error:
                raise Rejected(f"line {number} of its label file cannot be read ({error})") from None
        return BoxAnnotation(boxes, is_relative=True)

    def _box(self, class_id: float, *numbers: float) -> Box:
        names = self.class_list
        if not (class_id.is_integer() and class_id >= 0) or (names and not any(names[int(class_id) :][:1])):
            raise ValueError(f"class {class_id:g} is not among the {len(names)} names, which count from 0")
        name = names[int(class_id)] if names else str(int(class_id))
        if len(numbers) in (4, 5) or (self.has_keypoints and len(numbers) > 4):  # A fifth is a confidence.
            x, y, width, height = numbers[:4]
            return Box(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        if len(numbers) < 6 or len(numbers) % 2:
            raise ValueError(f"{len(numbers)} numbers are neither a box nor a polygon")
        return Box(name, min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2]))


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the text files that have the names of images, and hold lines of numbers."""

    def fits(match: sidecars.Match) -> bool:
        contents = filter(bytes.strip, (scope.read(pair.file) for pair in match.pairs[:20]))
        first = next(contents, None)
        return "labels/" in match.folder if first is None else any(map(_LINE.match, (first, next(contents, b""))))

    if not (pairing := sidecars.pair_folders(scope, Yolo.extensions, fits)):
        return None

    def classes(folder: str) -> tuple[dict[int, str], bool]:
        configuration = settings.configuration(scope, folder)
        names = settings.configured_names(configuration) or settings.listed_names(scope, folder)
        return names, "kpt_shape" in configuration

    numbered, has_keypoints = settings.shared_classes(scope, pairing.sample, classes)
    names, warnings = settings.by_position(numbered)
    warnings += [] if names else ["No data.yaml or classes.txt names the classes, so they are named by their numbers."]
    return AnnotationSet(Yolo(pairing.patterns, has_keypoints, class_list=names), *pairing[1:], warnings)
