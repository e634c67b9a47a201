"""Refuses a condition that could be evaluated, but would select other items than the user means."""

import itertools
from collections.abc import Sequence
from typing import Any

from beam_pipeline.sources.read import conditions
from beam_pipeline.sources.read.reader import Reader
from shardmill.errors import UsageError
from shardmill.format.manifest import Column


def check(reader: Reader[Any], known: Sequence[Column]) -> None:
    """Takes the reader of one input, and the fields of all the inputs."""
    _check_compares_times(reader, known)
    _check_has_the_compared_fields(reader, known)


def _check_compares_times(reader: Reader[Any], known: Sequence[Column]) -> None:
    """Raises if a condition would compare dates letter by letter."""
    texts = [column.name for column in known if column.kind == "text" and column.name in reader.survey.times]
    for name, condition in itertools.product(texts, filter(None, [reader.options.where, reader.options.holdout])):
        if conditions.may_name(condition, name):
            odd = reader.survey.times[name].odd_time
            fix = f"Correct or empty its value {odd!r}" if odd else "Take it out of the recipe's as_text"
            raise UsageError(f"The field {name!r} is read as text, so a condition cannot compare its dates. {fix}.")


def _check_has_the_compared_fields(reader: Reader[Any], known: Sequence[Column]) -> None:
    """Raises if a condition names a field that one of several inputs lacks, and does not say what that means."""
    own = {"source", "label", *(column.name.lower() for column in reader.survey.known_fields)}
    lacking = [column.name for column in known if column.name.lower() not in own and not reader.borrows_fields]
    for name, condition in itertools.product(lacking, filter(None, [reader.options.where, reader.options.holdout])):
        if conditions.may_name(condition, name) and not conditions.may_name(condition, "null"):
            raise UsageError(
                f"The condition {condition} names the field {name!r}, which {reader.root} does not have. Add it there, "
                f'or say what becomes of such items, as in: "{name}" IS NULL OR ...'
            )
