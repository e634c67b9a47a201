"""Boxes with a file for each image: Pascal VOC, YOLO and LabelMe."""

import re
from collections.abc import Callable, Iterator

from beam_pipeline.sources.detect.annotations import folder_pairs
from beam_pipeline.sources.detect.annotations.scope import Found, Scope
from beam_pipeline.sources.recipe.describing import FORMATS
from beam_pipeline.sources.recipe.parts import Boxes

_YOLO_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[0-9.]+([ \t]+[-+0-9.eE]+){4,}\s*$", re.MULTILINE)


def _find(scope: Scope, boxes: Boxes, extension: str, fits: Callable[[Iterator[bytes], str], bool]) -> Found | None:
    """`fits` takes the contents of a few files of one folder, and that folder."""
    matches = folder_pairs.matches(scope, frozenset([extension]))
    fitting = [one for one in matches if fits((scope.read(pair.file) for pair in one.pairs[:20]), one.folder)]
    return folder_pairs.paired(scope, FORMATS[boxes.format], fitting, boxes)


def voc(scope: Scope) -> Found | None:
    """Returns the XML files that have the names of images."""
    return _find(
        scope, Boxes("voc"), ".xml", lambda texts, _: any(b"<annotation" in one.replace(b"\0", b"") for one in texts)
    )


def labelme(scope: Scope) -> Found | None:
    """Returns the JSON files that have the names of images, and hold shapes."""

    def fits(texts: Iterator[bytes], folder: str) -> bool:
        return any(b'"shapes"' in text and (b'"imagePath"' in text or b'"shape_type"' in text) for text in texts)

    return _find(scope, Boxes("labelme"), ".json", fits)


def yolo(scope: Scope) -> Found | None:
    """Returns the text files that have the names of images, and hold lines of numbers."""

    def fits(texts: Iterator[bytes], folder: str) -> bool:
        filled = filter(bytes.strip, texts)
        first = next(filled, None)
        return "labels/" in folder if first is None else any(map(_YOLO_LINE.match, (first, next(filled, b""))))

    return _find(scope, Boxes("yolo"), ".txt", fits)
