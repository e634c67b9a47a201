"""YOLO: a text file for each image, with a line for each object, normalised to the picture's size."""

import dataclasses
import re

import numpy as np

from beam_pipeline.sources import base
from beam_pipeline.sources.advice import AmbiguousInput, Choice
from beam_pipeline.sources.annotations import conventions, folder_pairs, outlines, settings, sidecars
from beam_pipeline.sources.annotations.reader import AnnotationSet, Pair
from beam_pipeline.sources.annotations.scope import Scope
from shardmill.errors import Rejected
from shardmill.targets import number
from shardmill.targets.annotated import Repair
from shardmill.targets.boxes import Box, BoxAnnotation
from shardmill.targets.decoding import IGNORE

_NO_FILE = b"\0"
_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[0-9.]+([ \t]+[-+0-9.eE]+){4,}\s*$", re.MULTILINE)


@dataclasses.dataclass
class Yolo(sidecars.SidecarReader):
    """A line is a class and then a centre and a size, or the points of a polygon."""

    has_keypoints: bool = False  # If so, the numbers after the fourth are no polygon.

    title, extensions, if_missing = "YOLO boxes", frozenset([".txt"]), _NO_FILE
    supported_flags = (*sidecars.SidecarReader.supported_flags, "box_format")

    def settings(self) -> object:
        return super().settings(), self.has_keypoints

    def parse(self, data: bytes) -> BoxAnnotation:
        if data == _NO_FILE:
            return BoxAnnotation(repairs=Repair.no_annotation_file)
        annotation = BoxAnnotation([], is_relative=True, outlines=[])
        for row, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
            try:
                if line.strip():
                    box, polygon = self._object(*map(float, line.split()))
                    annotation.boxes.append(box)
                    annotation.outlines += [polygon and [polygon]] if self.draws_masks else []
            except ValueError as error:
                raise Rejected(f"line {row} of its label file cannot be read ({error})") from None
        return outlines.largest_first(annotation)

    def _object(self, class_id: float, *numbers: float) -> tuple[Box, outlines.Polygon]:
        names = self.class_list
        if not (class_id.is_integer() and class_id >= 0) or (names and not any(names[int(class_id) :][:1])):
            raise ValueError(f"class {class_id:g} is not among the {len(names)} names, which count from 0")
        name = names[int(class_id)] if names else str(int(class_id))
        if len(numbers) in (4, 5) or (self.has_keypoints and len(numbers) > 4):  # A fifth is a confidence.
            return conventions.box(name, numbers[:4], self.box_format), []
        if len(numbers) < 6 or len(numbers) % 2:
            raise ValueError(f"{len(numbers)} numbers are neither a box nor a polygon")
        return outlines.around(name, list(numbers)), list(numbers)


def _may_be_keypoints(lines: list[list[float]]) -> bool:
    """Whether the lines, less their classes, are equally long, and each could be a box and then points within it."""

    def fits(numbers: list[float], step: int) -> bool:
        x, y, width, height = numbers[:4]
        points = [point for point in zip(numbers[4::step], numbers[5::step], strict=False) if any(point)]
        inside = [abs(across - x) <= 0.6 * width and abs(down - y) <= 0.6 * height for across, down in points]
        is_in_picture = width / 2 <= min(x, 1 - x) + 0.02 and height / 2 <= min(y, 1 - y) + 0.02
        is_turned_box = len(numbers) == 8 and np.allclose(
            np.add(numbers[:2], numbers[4:6]), np.add(numbers[2:4], numbers[6:]), atol=0.005
        )
        return len(numbers[4:]) % step == 0 and is_in_picture and sum(inside) >= 0.8 * len(inside) and not is_turned_box

    if len({len(numbers) for numbers in lines}) != 1 or len(lines[0]) < 6:
        return False
    return any(sum(fits(numbers, step) for numbers in lines) >= 0.9 * len(lines) for step in (2, 3))


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the text files that have the names of images, and hold lines of numbers."""

    def fits(match: folder_pairs.Match) -> bool:
        contents = filter(bytes.strip, (scope.read(pair.file) for pair in match.pairs[:20]))
        first = next(contents, None)
        return "labels/" in match.folder if first is None else any(map(_LINE.match, (first, next(contents, b""))))

    if not (pairing := folder_pairs.pair_folders(scope, Yolo.extensions, fits)):
        return None

    def classes(folder: str) -> tuple[dict[int, str], bool]:
        configuration = settings.configuration(scope, folder)
        names = settings.configured_names(configuration) or settings.listed_names(scope, folder)
        return names, "kpt_shape" in configuration

    numbered, has_keypoints = settings.shared_classes(scope, pairing.sample, classes)
    names, warnings = settings.by_position(numbered)
    warnings += [] if names else ["No data.yaml or classes.txt names the classes, so they are named by their numbers."]
    options, lines = scope.sample.options, _sampled_lines(scope, pairing.sample)
    has_keypoints |= options.box_format in conventions.FORMATS and len({len(line) for line in lines}) == 1
    if not (has_keypoints or options.box_format or scope.draws_masks) and _may_be_keypoints(
        [line[1:] for line in lines]
    ):
        raise AmbiguousInput(
            f"The lines of files such as {pairing.sample[0].file} could be polygons, or boxes that are followed by "
            "keypoints. No data.yaml has the kpt_shape that would say so.",
            [
                Choice("--box_format=cxcywh", "takes the first four numbers as the box"),
                Choice("--box_format=polygon", "takes the box around all the points"),
            ],
        )
    if scope.draws_masks:
        if has_keypoints or all(len(line) < 7 for line in lines):
            return None
        names = names or tuple(map(str, range(int(min(max(line[0] for line in lines), IGNORE)) + 1)))
    box_format = conventions.chosen(scope.sample, "cxcywh")
    reader = Yolo(
        pairing.patterns, has_keypoints, class_list=names, box_format=box_format, draws_masks=scope.draws_masks
    )
    return AnnotationSet(reader, *pairing[1:], warnings)


def _sampled_lines(scope: Scope, sample: list[Pair]) -> list[list[float]]:
    texts = (scope.sample.start_of(pair.file) for pair in base.sample_evenly(sample, sidecars.FILES_SAMPLED))
    lines = (line.split() for text in texts for line in text.splitlines())
    return [list(map(float, cells)) for cells in lines if cells and all(map(number.is_plain, cells))]
