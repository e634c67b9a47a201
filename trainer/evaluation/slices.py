"""`evaluate --by`: the score for each value of a field, or for each group, folder or predefined split."""

import collections
import datetime
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.errors import UsageError
from shardmill.format import columns, examples, fields, record_lookup
from shardmill.format.manifest import Dataset
from shardmill.targets import TARGETS
from trainer.objectives.base import Objective
from trainer.objectives.scoring import Score

if TYPE_CHECKING:  # It loads TensorFlow, which `compare` does not need.
    from trainer.evaluation.predictions import Predictions

_FEW_PERIODS, _MOST_PERIODS, _RECORDS_A_PERIOD = 6, 12, 20
_PERIODS: list[Callable[[datetime.datetime], str]] = [
    "{:%Y-%m-%d %H}:00".format,
    "{:%Y-%m-%d}".format,
    lambda time: f"week of {time - datetime.timedelta(time.weekday()):%Y-%m-%d}",
    "{:%Y-%m}".format,
    lambda time: f"{time.year} Q{(time.month + 2) // 3}",
    "{:%Y}".format,
    lambda time: f"{time.year // 10}0s",
]
_MOST_NUMBERS, _RANGES = 12, 5  # A column with more distinct numbers is cut into ranges of about equal counts.
_NO_VALUE = "(none)"
_OF_THE_SOURCE = ("folder", "part")
_PART = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id|idation)?|eval|dev)(?![a-z])", re.IGNORECASE)


def _folders(source: str) -> list[str]:
    """Returns the folders above an image. A file of records counts as one."""
    return re.sub(r"#[0-9]+$", "/", source).split("/")[:-1]


def top_folders(sources: list[str]) -> list[str]:
    """Returns the first folder or file of records in which the sources differ."""
    places = list(map(_folders, sources))
    shared = len(posixpath.commonprefix(places))
    return [(place[shared:] or place[-1:] or [_NO_VALUE])[0] for place in places]


def _parts(sources: list[str], labels: list[str]) -> list[str]:
    """Returns the folder or file of records that names a predefined split, such as `Training`."""
    places = map(_folders, sources)
    # A class may be called `train` too.
    above_class = (place[:-1] if place[-1:] == [label] else place for place, label in zip(places, labels, strict=True))
    names = [next(filter(_PART.search, reversed(place)), _NO_VALUE) for place in above_class]
    if set(names) == {_NO_VALUE}:
        raise UsageError("--by=part needs folders or files with names such as train and test. Try --by=folder.")
    return names


def feature_for(dataset: Dataset, by: str) -> str | None:
    """Returns the feature that --by names, or None if the index has its values."""
    manifest = dataset.manifest
    if by == "group" and by not in manifest.schema:
        if not manifest.source_info.grouped:
            raise UsageError(f"--by=group needs groups, and {dataset.folder} was built without --group.")
        return None
    if by == TARGETS[manifest.target].key or (by in _OF_THE_SOURCE and by not in manifest.schema):
        return None
    return columns.chosen(manifest, by)[by]


def score_by(dataset: Dataset, by: str, found: "Predictions", objective: Objective) -> dict[str, Score]:
    """Returns the score for each value, starting with those whose score is most surely poor."""
    feature = feature_for(dataset, by)
    if feature is None and by in _OF_THE_SOURCE:
        sources = found.rows["source"].to_pylist()
        names = _parts(sources, found.rows["label"].to_pylist()) if by == "part" else top_folders(sources)
    elif feature is None and by == "group":
        names = [group or _NO_VALUE for group in found.rows["group"].to_pylist()]
    elif feature is None:
        names = list(map(TARGETS[dataset.manifest.target].describe, found.rows["label"].to_pylist()))
    else:
        column = next((column for column in dataset.manifest.columns if column.feature == feature), None)
        stored = (examples.decode(record).get(feature) for record in record_lookup.read(dataset, found.rows))
        names = as_names([fields.from_feature(one, column) if column else np.array(one).tolist() for one in stored])
    members = collections.defaultdict(list)
    for row, name in enumerate(names):
        members[name].append(row)
    scores = {name: found.score(objective, rows) for name, rows in sorted(members.items())}

    def best_case(score: Score) -> tuple[float, float]:
        value = objective.direction * (score.value or 0)
        return max((objective.direction * end for end in score.confidence_interval or []), default=value), value

    return dict(sorted(scores.items(), key=lambda entry: best_case(entry[1])))


def as_names(values: Sequence[Any]) -> list[str]:
    """Returns the slice of each value of a field. Times are named by their period, and many numbers by their range."""
    cells = [[] if value is None else value if isinstance(value, list) else [value] for value in values]
    if times := {value for value in values if isinstance(value, datetime.datetime)}:
        period = _period(times, min(_MOST_PERIODS, max(_FEW_PERIODS, len(values) // _RECORDS_A_PERIOD)))
        return [period(value) if value else _NO_VALUE for value in values]
    numbers = [cell[0] for cell in cells if len(cell) == 1 and isinstance(cell[0], int | float)]
    edges = (
        np.unique(np.nanquantile(numbers, np.linspace(0, 1, _RANGES + 1), method="nearest"))
        if len(set(numbers)) > _MOST_NUMBERS
        else None
    )

    def name(value: Any) -> str:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if edges is None:
            return _number(value) if isinstance(value, float) else str(value)
        upper = max(1, int(np.searchsorted(edges[:-1], value)))
        return f"{'over ' if upper > 1 else ''}{_number(edges[upper - 1])} to {_number(edges[upper])}"

    return [", ".join(map(name, cell)) or _NO_VALUE for cell in cells]


def _period(times: set[datetime.datetime], most: int) -> Callable[[datetime.datetime], str]:
    """Returns what names the shortest periods of which these times fill at most so many."""
    are_dates = all(time.time() == datetime.time() for time in times)
    fitting = (period for period in _PERIODS[are_dates:] if len(set(map(period, times))) <= most)
    return next(fitting, _PERIODS[-1])


def _number(value: Any) -> str:
    """Formats a stored number with all its digits, so that two values never get one name."""
    return str(int(value)) if float(value).is_integer() else str(np.float32(value))
