"""What an export says about its model, in the JSON file beside it."""

from typing import Any

import msgspec
import numpy as np

from shardmill.images import shapes
from shardmill.images.options import ImageOptions
from shardmill.targets import TARGETS

Outputs = dict[str, Any]  # A model's outputs for one image, by name.


class Description(msgspec.Struct):
    """The fields that running the model needs. The first exports lack those with a default."""

    labels: list[str]
    input: dict[str, Any]
    preparation: dict[str, Any]
    target: str = "class"
    tag_thresholds: list[float] = []
    outputs: dict[str, str] = msgspec.field(default_factory=lambda: {"probabilities": ""})  # In the model's order.

    @property
    def shape(self) -> shapes.Shape:
        return shapes.Shape(*self.input["shape"][1:])

    @property
    def image_options(self) -> ImageOptions:
        return ImageOptions.pick(self.preparation["build_options"])

    def answer(self, outputs: Outputs, top: int, features: bool) -> dict[str, Any]:
        """Returns what the outputs say. `unfamiliar` is None if the model cannot tell."""
        main = outputs[next(iter(self.outputs))]
        answer = TARGETS[self.target].prediction(main, self.labels, self.tag_thresholds, top)
        answer["unfamiliar"] = bool(outputs["unfamiliar"]) if "unfamiliar" in outputs else None
        return answer | ({"features": np.array(outputs["features"])} if features else {})
