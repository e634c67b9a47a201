"""From images to answers. `Predictor`, the pipeline and the trainer's `predict` differ only in what runs the model."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shardmill.errors import Rejected, Skip, UsageError
from shardmill.images.pictures import Picture
from shardmill.images.transforms import Transform
from shardmill.prediction import inputs
from shardmill.prediction.description import Description, Outputs
from shardmill.targets import TARGETS, AnnotatedTarget

Model = Callable[[list[Picture]], Iterable[Outputs]]  # Takes images as a build would store them.
Fields = Mapping[str, Any]


class Question(NamedTuple):
    """An image in any of the forms that `inputs` takes, what to call it in a message, and its fields."""

    image: Any
    name: str
    fields: Fields


def questions(images: Sequence[Any], fields: Fields | Sequence[Fields] | None) -> list[Question]:
    """Takes images, and either the fields of all of them or a list with those of each."""
    each = [fields or {}] * len(images) if fields is None or isinstance(fields, Mapping) else fields
    if len(each) != len(images):
        raise UsageError(f"There are {len(images):,} images and fields for {len(each):,}. Give a dict for each.")
    names = (os.fspath(one) if isinstance(one, str | os.PathLike) else f"image {n}" for n, one in enumerate(images))
    return list(map(Question, images, names, each))


def _picture(description: Description, transform: Transform | None, question: Question) -> Picture:
    if not transform:
        return inputs.picture_of(question.image, description.image_options)
    keeps_size = isinstance(TARGETS[description.target], AnnotatedTarget)
    return transform.prepare(
        inputs.content_of(question.image), description.image_options, question.name, question.fields, keeps_size
    )


def answers(
    description: Description,
    model: Model,
    transform: Transform | None,
    asked: Sequence[Question],
    top: int,
    features: bool = False,
) -> list[dict[str, Any]]:
    """Returns the answer for each of a few images, or the `error` that says why it was unreadable or skipped."""
    results: list[dict[str, Any]] = []
    readable = []
    for question in asked:
        results.append({"path": question.name} if isinstance(question.image, str | os.PathLike) else {})
        try:
            readable.append((results[-1], _picture(description, transform, question)))
        except (Rejected, Skip) as reason:
            results[-1]["error"] = str(reason)
    found = model([picture for _, picture in readable]) if readable else ()
    for (result, picture), outputs in zip(readable, found, strict=True):
        result |= description.answer(outputs, picture.geometry, top, features) | {"digest": picture.digest}
    return results
