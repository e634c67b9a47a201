"""Pascal VOC: an XML file for each image, with corners in pixels."""

from typing import Any
from xml.etree import ElementTree

from beam_pipeline.sources import base
from beam_pipeline.sources.read.annotations import conventions, outlines
from shardmill.errors import Rejected
from shardmill.targets.boxes import SIDES, Box, BoxAnnotation


def parse(data: bytes) -> BoxAnnotation:
    """Returns the objects of a file. Deleted ones and `part` elements, such as hands, do not count. Raises Rejected."""
    try:
        # Expat bounds the expansion of entities, and ElementTree fetches no external ones.
        root = ElementTree.fromstring(data.lstrip())
        if root.tag != "annotation":
            raise ValueError(f"it begins with <{root.tag}>")
        boxes = [_box(one) for one in root.findall("object") if _text(one, "deleted") != "1"]
        size = conventions.stated_size(_text(root, "size/width"), _text(root, "size/height"))
        return BoxAnnotation(boxes, size, conventions.are_normalised(boxes))
    except (ElementTree.ParseError, ValueError, LookupError, OverflowError) as error:
        raise Rejected(f"its XML file cannot be read as Pascal VOC ({error})") from None


def _text(element: Any, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _box(element: Any) -> Box:
    name = base.label_name(_text(element, "name"))
    if (box := element.find("bndbox")) is not None:
        left, top, right, bottom = (float(_text(box, side)) for side in SIDES)
        found = Box(name, left, top, right, bottom)
        if degrees := float(_text(element, "attributes/attribute[name='rotation']/value") or 0):  # As CVAT writes it.
            found = outlines.around(name, outlines.rectangle(left, top, right, bottom, degrees))
    else:
        points = [one for one in element.findall("polygon//*") if one.tag.rstrip("0123456789") in ("x", "y")]
        if not points:
            raise ValueError("an object has neither a bndbox nor a polygon")
        xs, ys = ([float(one.text or "") for one in points if one.tag[0] == axis] for axis in "xy")
        found = Box(name, min(xs), min(ys), max(xs), max(ys))
    return found._replace(is_difficult=_text(element, "difficult").lower() in ("1", "true"))
