"""An image with its boxes or its mask, as SVG, whose lines and names stay sharp when it is enlarged."""

import colorsys
import urllib.parse
from collections.abc import Sequence
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from shardmill import pages
from shardmill.images import pictures
from shardmill.images.decoding import Pixels
from shardmill.targets.boxes import Box
from shardmill.targets.decoding import IGNORE
from shardmill.targets.mask import Ids

Annotation = list[Box] | Ids  # The corners of a box are shares of the image.
Corners = tuple[float, float, float, float]
SIDE, CROP_SIDE = 480, 160
WHOLE = (0.0, 0.0, 1.0, 1.0)
_GOLDEN = 0.381966  # Of the circle of hues. Steps of this size keep any number of them far apart.
_SHADES = ((0.95, 0.9), (0.95, 0.55), (0.5, 1.0))
_MOST_IN_LEGEND, _LONGEST_NAME, _MARK_GAP = 12, 24, 7


def colour(class_id: int) -> tuple[int, ...]:
    """Returns the colour in which a class is drawn."""
    return tuple(
        round(255 * share) for share in colorsys.hsv_to_rgb(class_id * _GOLDEN % 1, *_SHADES[class_id // 5 % 3])
    )


def around(corners: Sequence[float]) -> Corners:
    """Returns the part of an image that shows a small object with its surroundings, or all of it for a large one."""
    left, top, right, bottom = corners
    side = min(1.0, max(0.12, 2.5 * max(right - left, bottom - top)))
    x, y = (min(max((low + high - side) / 2, 0.0), 1 - side) for low, high in ((left, right), (top, bottom)))
    return x, y, x + side, y + side


def around_class(annotation: Annotation, name: str, class_names: Sequence[str]) -> Corners:
    """Returns the part of an image that shows one object of a class, or the pixels of that class."""
    if isinstance(annotation, list):
        return next((around(box[1:5]) for box in annotation if box.name == name), WHOLE)
    rows, columns = np.nonzero(annotation == class_names.index(name))
    edges = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) if len(rows) else None
    return around(np.divide(edges, annotation.shape[::-1] * 2).tolist()) if edges else WHOLE


def thumbnail(
    pixels: Pixels,
    annotation: Annotation,
    class_names: Sequence[str],
    marks: Sequence[Box] = (),
    part: Corners = WHOLE,
    side: int = SIDE,
) -> str:
    """Returns a data URI of a `part` of the image. The `marks` are dashed boxes that point at something."""
    height, width = pixels.shape[:2]
    left, top, right, bottom = np.round(np.multiply(part, (width, height) * 2)).astype(int).tolist()
    right, bottom = max(right, left + 1), max(bottom, top + 1)
    shown, scale = pictures.with_channels(pixels[top:bottom, left:right], 3), side / max(right - left, bottom - top)
    across, down, font = (right - left) * scale, (bottom - top) * scale, max(side / 34, 11)

    def placed(box: Box) -> list[float]:
        return ((np.multiply(box[1:5], (width, height) * 2) - (left, top) * 2) * scale).tolist()

    if isinstance(annotation, list):
        ids = {name: number for number, name in enumerate(class_names)}
        boxes = [(placed(box), box.name, _hex(ids.get(box.name, len(ids)))) for box in annotation]
        shapes = [_rectangle(corners, ink) for corners, _, ink in boxes]
        shapes += [_label(corners, name, ink, font, across) for corners, name, ink in boxes]
    else:
        mask = np.asarray(Image.fromarray(annotation).resize((width, height), Image.Resampling.NEAREST))
        shown, shapes = (
            _tinted(shown, mask[top:bottom, left:right]),
            _legend(mask[top:bottom, left:right], class_names, font),
        )
    # A mark stands off from what it points at, beneath the boxes and their names, with its own name below it.
    rings = [((np.add(placed(box), np.multiply((-1, -1, 1, 1), _MARK_GAP))).tolist(), box.name) for box in marks]
    under = [_rectangle(ring, *style) for ring, _ in rings for style in (("#000", 3.5), ("#fff", 2, "7 5"))]
    for (ring_left, _, _, ring_bottom), name in rings:
        x, y = _start_of_name(ring_left, name, font, across), min(ring_bottom + font + 2, down - 3)
        under.append(_text(x, y, name, "#000", font))
    shapes = under + shapes
    photo = pages.thumbnail(np.ascontiguousarray(shown), side)
    svg = (
        f"<svg xmlns='http://www.w3.org/2000/svg' width='{across:.0f}' height='{down:.0f}' viewBox='0 0 {across:.0f} "
        f"{down:.0f}' font-family='sans-serif' font-weight='bold'><image href='{photo}' width='{across:.0f}' "
        f"height='{down:.0f}' preserveAspectRatio='none'/>{''.join(shapes)}</svg>"
    )
    return "data:image/svg+xml," + urllib.parse.quote(svg, safe="/+=:;, ")


def _hex(class_id: int) -> str:
    return f"#{bytes(colour(class_id)).hex()}"


def _rectangle(corners: list[float], ink: str, thickness: float = 1.8, dashes: str = "none") -> str:
    left, top, right, bottom = corners
    place = f"x='{left:.1f}' y='{top:.1f}' width='{right - left:.1f}' height='{bottom - top:.1f}'"
    return f"<rect {place} fill='none' stroke='{ink}' stroke-width='{thickness}' stroke-dasharray='{dashes}'/>"


def _label(corners: list[float], name: str, ink: str, font: float, across: float) -> str:
    """A name stands outside its box, so that it hides no small object."""
    left, top, right, bottom = corners
    if right <= 0 or left >= across:
        return ""
    x = _start_of_name(left, name, font, across)
    return _text(x, top - 3 if top > font + 3 else bottom + font, name, ink, font)


def _start_of_name(left: float, name: str, font: float, across: float) -> float:
    """Moves a name to the left if it would reach past the image's edge."""
    return max(0, min(left, across - 0.62 * font * len(name[:_LONGEST_NAME])))


def _text(x: float, y: float, name: str, ink: str, font: float) -> str:
    text = escape("".join(filter(str.isprintable, name[:_LONGEST_NAME])))
    outline = f"stroke='#fff' stroke-width='{font / 5:.1f}' paint-order='stroke'"
    return f"<text x='{x:.1f}' y='{y:.1f}' font-size='{font:.1f}' fill='{ink}' {outline}>{text}</text>"


def _tinted(pixels: Pixels, ids: Ids) -> Pixels:
    tints = np.array(list(map(colour, range(IGNORE + 1))), np.uint8)[ids]
    return np.where((ids == IGNORE)[..., None], pixels, pixels * 0.55 + tints * 0.45).astype(np.uint8)


def _legend(ids: Ids, class_names: Sequence[str], font: float) -> list[str]:
    counts = np.bincount(ids.ravel(), minlength=IGNORE + 1)[: len(class_names)]
    shown = sorted(np.argsort(-counts, kind="stable")[: min(_MOST_IN_LEGEND, np.count_nonzero(counts))].tolist())
    return [_text(4, (line + 1) * font * 1.15, f"■ {class_names[n]}", _hex(n), font) for line, n in enumerate(shown)]
