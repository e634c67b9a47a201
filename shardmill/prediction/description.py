"""What an export says about its model, in the JSON file beside it."""

import functools
from typing import Any, NotRequired, TypedDict

import msgspec
import numpy as np

from shardmill.errors import ShardmillError
from shardmill.images import shapes
from shardmill.images.geometry import Geometry
from shardmill.images.options import ImageOptions
from shardmill.targets import TARGETS
from shardmill.targets.base import Decoding

Outputs = dict[str, Any]  # A model's outputs for one image, by name.


class Input(TypedDict):
    """The model's input. The first number of its shape is that of the batch."""

    shape: tuple[int | None, int, int, int]
    layout: NotRequired[str]
    dtype: NotRequired[str]
    range: NotRequired[list[int]]


class Preparation(TypedDict):
    """How an image becomes an input. All follows from `build_options`, and the rest is for other programs."""

    build_options: dict[str, Any]
    fit: NotRequired[str]
    steps: NotRequired[list[str]]
    jpeg_quality: NotRequired[int | None]


class Description(msgspec.Struct, dict=True):
    """The fields that running the model needs. The first exports lack those with a default."""

    labels: list[str]
    input: Input
    preparation: Preparation
    target: str = "class"
    tag_thresholds: list[float] = []
    box_threshold: float | None = None
    outputs: dict[str, str] = msgspec.field(default_factory=lambda: {"probabilities": ""})  # In the model's order.

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            raise ValueError(f"its target {self.target!r} is none of {', '.join(TARGETS)}; is it from a later release?")
        needed = {"tags": len(self.labels), "boxes": 1}.get(self.target, 0)
        if len(self.thresholds) != needed:
            raise ValueError(f"it has {len(self.thresholds)} thresholds, and its target and labels need {needed}")

    @property
    def thresholds(self) -> list[float]:
        return self.tag_thresholds if self.box_threshold is None else [self.box_threshold]

    def check(self, outputs: Outputs) -> None:
        """Raises ValueError unless these are outputs of the model that it describes."""
        if not self.outputs or not self.outputs.keys() <= outputs.keys():
            raise ValueError(f"it names the outputs {list(self.outputs)}, and the model gives {list(outputs)}")
        width = outputs[next(iter(self.outputs))].shape[-1]
        if width != TARGETS[self.target].output_width(len(self.labels)):
            raise ValueError(f"it has {len(self.labels)} labels, and the model gives {width} values")

    @property
    def shape(self) -> shapes.Shape:
        return shapes.Shape(*self.input["shape"][1:])

    @functools.cached_property
    def image_options(self) -> ImageOptions:
        return ImageOptions.pick(self.preparation["build_options"])

    def answer(self, outputs: Outputs, geometry: Geometry, top: int, features: bool) -> dict[str, Any]:
        """Returns what the outputs say about an image that was prepared by `geometry`.

        `unfamiliar` is None if the model cannot tell.
        """
        if not all(np.isfinite(values).all() for values in outputs.values()):
            raise ShardmillError("The model gives outputs that are not finite, so it is damaged. Export it again.")
        in_input = Geometry(1, geometry.size, (self.shape.width, self.shape.height), self.image_options.fit).region
        decoding = Decoding(self.labels, self.thresholds, top, geometry.region.inside(in_input))
        answer = TARGETS[self.target].prediction(outputs[next(iter(self.outputs))], decoding)
        answer["unfamiliar"] = bool(outputs["unfamiliar"]) if "unfamiliar" in outputs else None
        return answer | ({"features": np.array(outputs["features"])} if features else {})
