"""Decides between classes and the boxes or masks of an input, when no flag says which are meant."""

from collections.abc import Callable
from typing import Any

from beam_pipeline.sources import advice
from beam_pipeline.sources.advice import AmbiguousInput, Choice
from beam_pipeline.sources.annotations import discovery, unknown_formats
from beam_pipeline.sources.base import Source
from beam_pipeline.sources.containers import hub_parquet, tfrecords
from beam_pipeline.sources.input_sample import InputSample
from shardmill.errors import ShardmillError
from shardmill.images import image_names

_AS_CLASSES = Choice("--target=class", "leaves the annotations unused")
_IN_RECORDS: list[Callable[[InputSample], Source[Any] | None]] = [hub_parquet.find, tfrecords.find_annotated]


def annotated(sample: InputSample, may_be_files: bool = True) -> Source[Any] | None:
    """Returns the source for an input's boxes or masks, if it has any that can be read.

    The search for annotation files also looks in the folder above. It is skipped unless the images `may_be_files`.
    """
    finders = [*_IN_RECORDS, discovery.find] if may_be_files else _IN_RECORDS
    return next(filter(None, (finder(sample) for finder in finders)), None)


def without_classes(sample: InputSample, error: ShardmillError) -> Source[Any]:
    """Returns the source for an input that `error` keeps from being read as classes. Raises if it has no other."""
    if source := annotated(sample):
        return source
    if problem := unknown_formats.problem(sample):
        choices = error.choices if isinstance(error, AmbiguousInput) else []
        raise AmbiguousInput(f"{sample.path} cannot be read as it is. {problem}", choices)
    raise error


def with_classes(sample: InputSample, classes: Source[Any]) -> Source[Any]:
    """Returns the source for an input that can be read as `classes`. Raises if that would leave annotations unused."""
    if not (classes.has_images and discovery.may_have_any(sample)):
        return classes
    try:
        source = annotated(sample, classes.images_are_files)
    except AmbiguousInput as error:
        raise AmbiguousInput(error.problem, [*error.choices, _AS_CLASSES]) from None
    except ShardmillError as error:
        raise AmbiguousInput(str(error), [_AS_CLASSES]) from None
    if source is None:
        if problem := unknown_formats.problem(sample):
            raise AmbiguousInput(
                f"{sample.path} can be read as classes, but has more than those. {problem}", [_AS_CLASSES]
            )
        return classes
    sampled = classes.sampled_classes()
    are_files = any(image_names.has_image_extension(name) for name in sampled)
    if len(sampled) < 2 or are_files or advice.are_all_different(sampled):
        return source
    problem = f"{sample.path} can be read as classes, and also as {source.description}."
    choices = [Choice(f"--target={source.target.name}")]
    # Sets of records such as ImageNet's are meant for classification, and so is a table whose label was named.
    if sample.options.label_column or classes.kind not in ("folder", "table") or not classes.images_are_files:
        classes.warn(f"{problem} The classes were read.", choices=choices)
        return classes
    raise AmbiguousInput(problem, [*choices, _AS_CLASSES])
