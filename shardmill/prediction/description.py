"""What an export says about its model, in the JSON file beside it."""

import functools
from typing import Any

import msgspec
import numpy as np

from shardmill.images import shapes
from shardmill.images.geometry import Geometry
from shardmill.images.options import ImageOptions
from shardmill.targets import TARGETS
from shardmill.targets.base import Decoding

Outputs = dict[str, Any]  # A model's outputs for one image, by name.


class Description(msgspec.Struct, dict=True):
    """The fields that running the model needs. The first exports lack those with a default."""

    labels: list[str]
    input: dict[str, Any]
    preparation: dict[str, Any]
    target: str = "class"
    tag_thresholds: list[float] = []
    box_threshold: float | None = None
    outputs: dict[str, str] = msgspec.field(default_factory=lambda: {"probabilities": ""})  # In the model's order.

    @property
    def shape(self) -> shapes.Shape:
        return shapes.Shape(*self.input["shape"][1:])

    @functools.cached_property
    def image_options(self) -> ImageOptions:
        return ImageOptions.pick(self.preparation["build_options"])

    def answer(self, outputs: Outputs, geometry: Geometry, top: int, features: bool) -> dict[str, Any]:
        """Returns what the outputs say about a picture that was prepared by `geometry`.

        `unfamiliar` is None if the model cannot tell.
        """
        in_input = Geometry(1, geometry.size, (self.shape.width, self.shape.height), self.image_options.fit).region
        thresholds = self.tag_thresholds if self.box_threshold is None else [self.box_threshold]
        decoding = Decoding(self.labels, thresholds, top, geometry.region.inside(in_input))
        answer = TARGETS[self.target].prediction(outputs[next(iter(self.outputs))], decoding)
        answer["unfamiliar"] = bool(outputs["unfamiliar"]) if "unfamiliar" in outputs else None
        return answer | ({"features": np.array(outputs["features"])} if features else {})
