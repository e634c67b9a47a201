"""Checks on some boxes what their numbers mean."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from beam_pipeline.sources.detect.proposals import Doubt, offer
from beam_pipeline.sources.read.annotations import conventions
from beam_pipeline.sources.read.annotations.conventions import FORMATS
from shardmill.targets import number
from shardmill.targets.boxes import Box, BoxAnnotation

_FEWEST_MISFITS, _SLACK = 3, 0.02


def check(
    where: str, found: Iterable[tuple[BoxAnnotation, Callable[[], bytes]]], numbers: str, is_declared: bool
) -> None:
    """Raises Doubt if the sampled boxes, which were read as `numbers`, may well be meant otherwise.

    Each annotation comes with what opens its image. `is_declared` says that a standard or a header speaks for
    `numbers`. Otherwise it is suspect enough that every box could be two corners.
    """
    sized = ((annotation, _size(annotation, image)) for annotation, image in found)
    boxes = [(_numbers(one, numbers), size) for annotation, size in sized for one in annotation.boxes]
    fits = {other: sum(_fits(conventions.box("", own, other), size) for own, size in boxes) for other in FORMATS}
    misfits, nearly_all = len(boxes) - fits[numbers], [one for one in FORMATS if fits[one] >= 0.97 * len(boxes) > 0]
    if misfits >= max(_FEWEST_MISFITS, 0.15 * len(boxes)) and nearly_all:
        problem = f"{misfits} of {len(boxes)} sampled boxes would reach past their images or have no area"
    elif not is_declared and "xyxy" in nearly_all and numbers != "xyxy":
        problem = "they might fit, but so they do as two corners"
    else:
        return
    raise Doubt(
        f"If the boxes of {where} are read as {FORMATS[numbers]}, {problem}.",
        [offer(f"reads them as {FORMATS[one]}", box_format=one) for one in dict.fromkeys([*nearly_all, numbers])],
    )


def _size(annotation: BoxAnnotation, image: Callable[[], bytes]) -> tuple[float, float]:
    if annotation.is_relative:
        return 1, 1
    size = annotation.stated_size if all(annotation.stated_size) else conventions.size_of(image())
    return size if all(size) else (math.inf, math.inf)


def _numbers(one: Box, numbers: str) -> tuple[float, ...]:
    """Returns the numbers from which a box was made."""
    width, height = one.xmax - one.xmin, one.ymax - one.ymin
    if numbers == "cxcywh":
        return one.xmin + width / 2, one.ymin + height / 2, width, height
    return one[1:5] if numbers == "xyxy" else (one.xmin, one.ymin, width, height)


def _fits(one: Box, size: tuple[float, float]) -> bool:
    slack = np.nan_to_num(np.multiply(size, _SLACK), posinf=2)
    sides = zip(one[1:3], one[3:5], size, slack, strict=True)
    return all(-gap <= low < high <= side + gap for low, high, side, gap in sides)


def yolo_lines(texts: Iterable[str]) -> list[list[float]]:
    """Returns the numbers of each line of some YOLO files, less its class."""
    lines = (line.split() for text in texts for line in text.splitlines())
    return [list(map(float, cells[1:])) for cells in lines if cells and all(map(number.is_plain, cells))]


def refuse_keypoints(where: str, lines: list[list[float]]) -> None:
    """Raises Doubt if each of some equally long lines could be a box and then points within it."""

    def fits(numbers: list[float], step: int) -> bool:
        x, y, width, height = numbers[:4]
        points = [point for point in zip(numbers[4::step], numbers[5::step], strict=False) if any(point)]
        inside = [abs(across - x) <= 0.6 * width and abs(down - y) <= 0.6 * height for across, down in points]
        is_in_image = width / 2 <= min(x, 1 - x) + 0.02 and height / 2 <= min(y, 1 - y) + 0.02
        is_turned_box = len(numbers) == 8 and np.allclose(
            np.add(numbers[:2], numbers[4:6]), np.add(numbers[2:4], numbers[6:]), atol=0.005
        )
        return len(numbers[4:]) % step == 0 and is_in_image and sum(inside) >= 0.8 * len(inside) and not is_turned_box

    if any(sum(fits(numbers, step) for numbers in lines) >= 0.9 * len(lines) for step in (2, 3)):
        raise Doubt(
            f"The lines of the YOLO files of {where} could be polygons, or boxes that are followed by keypoints. No "
            "data.yaml has the kpt_shape that would say so.",
            [
                offer("takes the first four numbers as the box", box_format="cxcywh"),
                offer("takes the box around all the points", box_format="polygon"),
            ],
        )
