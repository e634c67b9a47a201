"""CVAT for images: one XML file with the shapes of many images, in pixels."""

from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from beam_pipeline.sources import base, words
from beam_pipeline.sources.annotations import conventions, documents, outlines
from beam_pipeline.sources.annotations.documents import Entry
from beam_pipeline.sources.annotations.reader import AnnotationSet
from beam_pipeline.sources.annotations.scope import Scope
from beam_pipeline.sources.files.tree import Tree
from shardmill.errors import ShardmillError
from shardmill.targets.boxes import BoxAnnotation

_WITH_AREA = ("box", "polygon", "ellipse", "mask")


class Cvat(documents.DocumentReader):
    """Points, lines and tags enclose nothing, and are not objects. A shape covers those of a lower `z_order`."""

    title = "CVAT boxes"

    def entries(self, tree: Tree, document: str) -> Iterator[Entry]:
        for image in _root(tree, document).iterfind("image"):
            try:
                shapes = [shape for shape in image if shape.tag in _WITH_AREA]
                shapes.sort(key=lambda shape: int(shape.get("z_order", 0)))
                polygons = list(map(_polygon, shapes))
                names = [base.label_name(shape.attrib["label"].strip()) for shape in shapes]
                drawn = [None if shape.tag == "mask" else [one] for shape, one in zip(shapes, polygons, strict=True)]
                size = conventions.stated_size(image.get("width"), image.get("height"))
                boxes = list(map(outlines.around, names, polygons))
                annotation = BoxAnnotation(boxes, size, outlines=drawn * self.draws_masks)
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


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the XML files whose root is `annotations`."""
    found, classes = [], dict[str, None]()

    def is_cvat(name: str) -> bool:
        return b"<annotations" in scope.read(name)[:1000]

    for name in filter(is_cvat, scope.documents((".xml",), is_cvat)):
        root = _root(scope.sample.tree, name)
        if root.find("track") is not None:
            raise ShardmillError(
                f"{scope.sample.tree.path(name)} is CVAT's format for video. Export it as CVAT for images."
            )
        subsets = {image.get("name", ""): words.subset(image.get("subset", "")) for image in root.iterfind("image")}
        if document := documents.located(scope, name, subsets):
            found.append(document)
            labels = (
                one for one in root.iterfind("meta//labels/label") if one.findtext("type") not in ("tag", "points")
            )
            drawn = sorted({shape.get("label", "") for shape in root.iterfind("image/*") if shape.tag in _WITH_AREA})
            classes |= dict.fromkeys([*(label.findtext("name", "") for label in labels), *drawn])
    class_list = tuple(dict.fromkeys(base.label_name(name.strip()) for name in classes if name.strip()))
    return documents.chosen(found, Cvat({}, class_list=class_list, draws_masks=scope.draws_masks))
