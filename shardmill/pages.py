"""Self-contained HTML reports. Jinja escapes every value, so users' text stays text."""

import base64
import functools
from typing import Any

import jinja2

from shardmill.images import pictures
from shardmill.images.decoding import Pixels
from shardmill.text import percent, size_text

THUMBNAIL_SIDE = 96
LARGE_SIDE = 200  # For images that a person is to judge.
GALLERY_SIDE = 330  # For the samples of a dataset that is not shown class by class.


def thumbnail(pixels: Pixels, side: int) -> str:
    """Returns a data URI. Small images keep their exact pixels, so that the page shows what the model sees."""
    height, width = pixels.shape[:2]
    scale = min(1, side / max(height, width))
    small = pictures.fit(pixels, max(1, round(width * scale)), max(1, round(height * scale)), "stretch")
    encoding = "png" if height * width <= 32 * 32 else "jpeg"
    return f"data:image/{encoding};base64,{base64.b64encode(pictures.encode(small, encoding, 80)).decode()}"


def render(package: str, template: str, **values: Any) -> bytes:
    """Fills a template that lies in `package`. It may use those of `shardmill` and of its top package."""
    return _environment(package).get_template(template).render(values).encode()


@functools.cache  # It keeps the compiled templates.
def _environment(package: str) -> jinja2.Environment:
    packages = (package, package.partition(".")[0], "shardmill")
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name, "") for name in packages])
    pages = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {"number": "{:,}".format, "percent": percent, "size": size_text}
    return pages
