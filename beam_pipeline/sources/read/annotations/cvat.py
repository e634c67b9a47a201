"""CVAT for images: one XML file with the shapes of many images, in pixels."""

from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from beam_pipeline.sources import base, words
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.read.annotations import conventions, outlines
from beam_pipeline.sources.read.annotations.conventions import Document, Entry
from shardmill.errors import ShardmillError
from shardmill.targets.boxes import BoxAnnotation

_WITH_AREA = ("box", "polygon", "ellipse", "mask")


def read(tree: Tree, name: str, numbers: str | None, draws_masks: bool) -> Document:
    """Returns a file's classes and images. A shape covers those of a lower `z_order`. Its numbers leave no doubt."""
    root = _root(tree, name)
    if root.find("track") is not None:
        raise ShardmillError(f"{tree.path(name)} is CVAT's format for video. Export it as CVAT for images.")
    labels = (one for one in root.iterfind("meta//labels/label") if one.findtext("type") not in ("tag", "points"))
    drawn = sorted({shape.get("label", "") for shape in root.iterfind("image/*") if shape.tag in _WITH_AREA})
    names = (base.label_name(one.strip()) for one in [*(label.findtext("name", "") for label in labels), *drawn])
    return Document(list(dict.fromkeys(filter(None, names))), _entries(root, name, draws_masks))


def _entries(root: ElementTree.Element, document: str, draws_masks: bool) -> Iterator[Entry]:
    for image in root.iterfind("image"):
        try:
            shapes = [shape for shape in image if shape.tag in _WITH_AREA]
            shapes.sort(key=lambda shape: int(shape.get("z_order", 0)))
            polygons = list(map(_polygon, shapes))
            names = [base.label_name(shape.attrib["label"].strip()) for shape in shapes]
            drawn = [None if shape.tag == "mask" else [one] for shape, one in zip(shapes, polygons, strict=True)]
            size = conventions.stated_size(image.get("width"), image.get("height"))
            boxes = list(map(outlines.around, names, polygons))
            annotation = BoxAnnotation(boxes, size, outlines=drawn * draws_masks)
        except (ValueError, KeyError) as error:
            annotation = BoxAnnotation(problem=f"its shapes in {document} cannot be read ({error!r})")
        yield Entry(image.get("name", ""), annotation, words.subset(image.get("subset", "")))


def _polygon(shape: Any) -> outlines.Polygon:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    degrees = float(shape.get("rotation", 0))
    if shape.tag == "polygon":
        return list(map(float, shape.attrib["points"].replace(";", ",").split(",")))
    if shape.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        return outlines.ellipse(x, y, x_radius, y_radius, degrees)
    if shape.tag == "mask":  # Only the box of a painted mask is read.
        left, top, width, height = numbers("left", "top", "width", "height")
        return outlines.rectangle(left, top, left + width, top + height)
    left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
    return outlines.rectangle(left, top, right, bottom, degrees)


def _root(tree: Tree, name: str) -> ElementTree.Element:
    with tree.open(name) as file:
        try:
            return ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise ShardmillError(
                f"{tree.path(name)} cannot be read as CVAT's XML ({error}). Export it again."
            ) from None
