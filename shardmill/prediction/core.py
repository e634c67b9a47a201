"""From images to answers. `Predictor`, the pipeline and the trainer's `predict` differ only in what runs the model."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from shardmill.errors import Rejected
from shardmill.images.pictures import Picture
from shardmill.prediction import inputs
from shardmill.prediction.description import Description, Outputs

Model = Callable[[list[Picture]], Iterable[Outputs]]  # Takes pictures as a build would store them.


def answers(
    description: Description, model: Model, images: Sequence[Any], top: int, features: bool = False
) -> list[dict[str, Any]]:
    """Returns the answer for each of a few images, or the `error` that made it unreadable."""
    results: list[dict[str, Any]] = []
    readable = []
    for image in images:
        results.append({"path": os.fspath(image)} if isinstance(image, str | os.PathLike) else {})
        try:
            readable.append((results[-1], inputs.picture_of(image, description.image_options)))
        except Rejected as reason:
            results[-1]["error"] = str(reason)
    found = model([picture for _, picture in readable]) if readable else ()
    for (result, picture), outputs in zip(readable, found, strict=True):
        result |= description.answer(outputs, picture.geometry, top, features) | {"digest": picture.digest}
    return results
