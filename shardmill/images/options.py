"""The options that decide an image's stored bytes. `predict` applies the same ones as `build`."""

import dataclasses
import inspect
import os
import re
from collections.abc import Callable
from typing import Any

from shardmill.options import Options, image_size, one_of, option, whole_number


def _channels(text: str) -> int:
    return int(one_of("1", "3")(text))


def function_name(text: str) -> str:
    """Parses module:function or file.py:function. A file's path becomes absolute, since the recipe keeps it."""
    place, _, name = text.rpartition(":")
    if not (re.fullmatch(r"[\w.<>]+", name) and (place.endswith(".py") or re.fullmatch(r"[\w.]+", place))):
        raise ValueError("module:function or file.py:function, such as prepare:crop")
    return f"{os.path.abspath(place)}:{name}" if place.endswith(".py") else text


class NamedFunction(str):
    """The name of a function that was given from Python, together with that function."""

    function: Callable[..., Any]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "NamedFunction":
        """Takes any callable."""
        is_plain = inspect.isfunction(function)
        owner = function if is_plain else type(function)
        name = cls(f"{owner.__module__ or '__main__'}:{owner.__qualname__}{'' if is_plain else '.<object>'}")
        name.function = function
        return name


@dataclasses.dataclass(frozen=True)
class ImageOptions(Options):
    """A change to any of these makes the next build decode every image again."""

    size: str | None = option(None, image_size, "Resize to a side such as 224, or to WxH. By default sizes are kept.")
    fit: str = option("crop", one_of("crop", "pad", "stretch"), "How to reach the size: crop, pad or stretch.")
    channels: int | None = option(
        None, _channels, "1 for grey or 3 for colour. By default each image keeps its own.", rare=True
    )
    encoding: str = option(
        "auto", one_of("auto", "raw", "jpeg", "png"), "How images are stored: auto, raw, jpeg or png.", rare=True
    )
    quality: int = option(90, whole_number(1, 100), "JPEG quality, where an image is encoded again.", rare=True)
    bit_depth: int = option(
        16, whole_number(8, 16), "How many bits of a 16-bit image are in use, such as 12.", rare=True
    )
    transform: str | None = option(
        None, function_name, "Your own file.py:function, which gets each image and its fields before the resize."
    )
    transform_hash: str | None = option(None, str, "A hash of the transform's code. Each build sets it.", rare=True)

    @property
    def may_store_raw(self) -> bool:
        """Whether `auto` may store small images as bare pixels."""
        return True
