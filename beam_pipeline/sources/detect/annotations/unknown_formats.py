"""Recognises boxes and masks in formats that are not read, so that they are not lost to a dataset of classes."""

import collections
import re

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect.sample import NOT_DATA, Sample
from shardmill.images import image_names

_ADVICE = (
    "A recipe can state where Pascal VOC, YOLO, COCO, LabelMe or CVAT files lie. "
    "Boxes of any format can be turned into a CSV file with the header path,label,xmin,ymin,xmax,ymax and a row such "
    "as images/1.jpg,cat,48,20,195,171 for each box, and outlines into a PNG mask for each image. The page on "
    "annotations shows how."
)
_NUMBER, _NAME = r"-?[0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?", r"[^\W\d][\w -]{0,60}?"
# The first that fits names the format.
_IN_ANY_FILE = {
    "run lengths, in a column EncodedPixels": r"\A.{0,200}\bEncodedPixels\b",
    "Supervisely's format": r'"exterior"\s*:',
    "the format of the VGG Image Annotator": r"shape_attributes",
    "Label Studio's format": r'"(rectangle|polygon|brush)labels"',
    "BDD100K's format": r'"(box2d|poly2d)"',
    "Create ML's format": r'"coordinates"\s*:\s*\{\s*"(x|y|width|height)"',
    "VoTT's format": r'"tags"\s*:\s*\[[^\]]{0,500}\]\s*,\s*"boundingBox"',
    "the format of YOLO for Keras": r"\A.{1,300}\.(?:jpe?g|png) (?:[0-9]+,){4}[0-9]+\s",
    "a table without a header": r"\A[^,;\n]{1,300}\.(?:jpe?g|png|ppm)(?:[,;][0-9]+){2}(?:[,;][0-9]{2,}){2}[,;]",
    "WIDER FACE's format": r"\A\S+\.jpg\s+[0-9]+\s+(?:[0-9]+ ){9}[0-9]",
}
_FOR_EACH_IMAGE = {
    "KITTI's format": rf"(?m)^{_NAME}(?: {_NUMBER}){{14,15}}\s*$",
    "DOTA's format": rf"(?m)^(?:{_NUMBER} ){{8}}{_NAME}(?: [012])?\s*$",
    "the format of the OIDv4 toolkit": rf"(?m)^{_NAME}(?: {_NUMBER}){{4}}\s*$",
    "": rf"(?m)^\s?(?:{_NUMBER}[ ,\t]{{1,3}}){{3}}{_NUMBER}"
    r"|[\"<](?i:b?box(es)?|bndbox|bounding_?box|x_?min|polygons?)[\">]",
}
_FILES_OPENED, _SIDECARS_OPENED = 20, 6
_FEWEST_NUMEROUS = 10


def problem(sample: Sample) -> str:
    """Returns a sentence that names the input's annotations and says how to convert them, or nothing."""
    for paths in _numerous(sample):
        found = [
            (path, _format(sample, path, _IN_ANY_FILE | _FOR_EACH_IMAGE))
            for path in base.sample_evenly(paths, _SIDECARS_OPENED)
        ]
        for path, name in found:
            if name is not None or (path.endswith((".mat", ".npy", ".npz")) and words.tokens(path) & words.MASKS):
                return _sentence(f"Files such as {path} seem", name)
    documents = [path for path in sample.documents if path.lower().endswith((".json", ".jsonl", ".csv", ".txt"))]
    for path in [path for path in documents if not NOT_DATA.search(path)][:_FILES_OPENED]:
        if name := _format(sample, path, _IN_ANY_FILE):
            return _sentence(f"{path} seems", name)
    return ""


def _numerous(sample: Sample) -> list[list[str]]:
    """Returns the files of each extension that may have one for each image, whatever their names."""
    by_extension = collections.defaultdict(list)
    for path in sample.other_paths:
        by_extension[image_names.extension(path)].append(path)
    fewest = max(_FEWEST_NUMEROUS, sum(len(folder.images) for folder in sample.top.walk()) / 4)
    numerous = {extension: paths for extension, paths in sorted(by_extension.items()) if len(paths) >= fewest}
    return list((numerous | sample.sidecars).values())


def _format(sample: Sample, path: str, signatures: dict[str, str]) -> str | None:
    text = sample.start_of(path)
    return next((name for name, signature in signatures.items() if re.search(signature, text)), None)


def _sentence(subject: str, name: str | None) -> str:
    form = f"{name}, which" if name else "a format that"
    return f"{subject} to hold boxes or masks in {form} cannot be read as it is. {_ADVICE}"
