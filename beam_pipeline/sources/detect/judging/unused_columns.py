"""A column that a recipe gives no role may be a group, or may tell two classes apart."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from beam_pipeline.sources import words
from beam_pipeline.sources.detect.judging.trial import Trial
from beam_pipeline.sources.detect.proposals import Doubt, offer
from beam_pipeline.sources.detect.tables import group_hints
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.tables import column_types, columns
from shardmill.options import as_list
from shardmill.text import abbreviate

_CLASS_IDS = ("classid", "labelid", "categoryid", "synset", "wnid")
_MOST_JUDGED = 20


class _Column(NamedTuple):
    """The values that some images have in a column, and their labels."""

    name: str
    values: list[str]
    labels: list[str]


def _unused(trial: Trial) -> Iterator[_Column]:
    part, roles, items = trial.parts[0], trial.reader.roles[0], trial.reader.sampled_fields(0)
    if part.is_annotated and part.table:  # An image has a row for each of its boxes.
        images = fields.paths(items, as_list(part.image)[0])
        items = items.take(sorted({image: row for row, image in enumerate(images)}.values()))
    used = {*part.fields_in(items.schema.names), *part.label_columns, "unnamed"}
    used |= {*part.boxes.columns, *part.boxes.size, part.boxes.crowd or ""} if part.boxes else set()
    of_paths = filter(group_hints.is_named_as_group, fields.names(items))
    names = [name for name in dict.fromkeys([*fields.columns(items), *of_paths]) if name not in used]
    has_labels = names and part.has_labels and not part.is_annotated
    labels = ["/".join(row) for row in roles.values(items)] if has_labels else [""] * len(items)
    for name in sorted(names, key=lambda name: not group_hints.is_named_as_group(name))[:_MOST_JUDGED]:
        yield _Column(name, fields.texts(items, name if column_types.could_be_names(items[name]) else ""), labels)


def _likely_groups(trial: Trial) -> list[_Column]:
    """Those that are named as groups come first, and then the one with most values: a house, not its street."""
    options, reader = trial.sample.options, trial.reader
    is_split = options.split != "none" and (reader.has_images or reader.has_labels or options.split)
    if reader.has_groups or not (is_split and options.may_group):
        return []
    possible = (one for one in _unused(trial) if reader.has_images or group_hints.is_named_as_group(one.name))
    found = (one for one in possible if group_hints.looks_like_group(*one, reader.target.name != "number"))
    return sorted(found, key=lambda one: (not group_hints.is_named_as_group(one.name), -len(set(one.values))))


def plain_group(trial: Trial) -> str | None:
    """Returns the column that is named as a group is, and has repeated values."""
    names = [one.name for one in _likely_groups(trial) if group_hints.is_named_as_group(one.name)]
    # A lesion lies within a patient, so the widest of several keeps them all together.
    return names[-1] if names else None


def possible_group(trial: Trial) -> Iterator[Doubt]:
    """Yields a doubt if only the values of a column suggest a group."""
    for name, values, _ in [] if trial.keeps_own_split else _likely_groups(trial)[:1]:
        yield Doubt(
            f"{_repeated(values):,} values of the column {name!r} have several rows, which a split may part.",
            [offer("keeps the rows of each together", group=name), offer("splits them one by one", group="none")],
        )


def crossing_groups(trial: Trial) -> Iterator[Doubt]:
    """Yields a doubt if the input's own split divides what looks like a group."""
    for name, *_ in _likely_groups(trial)[:1] if trial.keeps_own_split else ():
        places = set[tuple[str, str]]()
        for number, roles in enumerate(trial.reader.roles):
            items = trial.reader.sampled_fields(number)
            places.update(zip(fields.texts(items, name), map(words.subset, roles.split_names(items)), strict=False))
        if crossing := _repeated([value for value, _ in places]):
            problem = f"{crossing:,} values of the column {name!r} lie in two of the predefined splits."
            yield Doubt(
                problem, [offer("drops the held-out ones from train", group=name), offer("keeps them", group="none")]
            )


def _repeated(values: Sequence[str]) -> int:
    return sum(count > 1 for count in collections.Counter(filter(None, values)).values())


def shared_names(trial: Trial) -> Iterator[Doubt]:
    """Yields a doubt if two classes have one name, and differ in their id."""
    for name, values, labels in _unused(trial) if trial.reader.target.is_one_class and trial.parts[0].image else ():
        pairs = sorted({pair for pair in zip(labels, values, strict=True) if all(pair)})
        for label, count in collections.Counter(label for label, _ in pairs).most_common(1):
            if count > 1 and columns.usual([name], _CLASS_IDS):
                problem = f"The label {label!r} has several values of {name!r}, and would be one class."
                yield Doubt(problem, [offer("keeps them apart", label_column=name)])


def not_stored(trial: Trial) -> Iterator[Doubt]:
    """Yields a warning about the further columns of a table that has a row for each box."""
    unused = _unused(trial) if trial.parts[0].is_annotated and trial.reader.kind != "tfrecord" else ()
    usual = {"width", "height", "image_id", *(column.name for column in trial.reader.survey.columns)}
    if names := [one.name for one in unused if one.name not in usual]:
        yield Doubt(f"These columns are not stored: {abbreviate(names)}. A recipe can list them under `store`.")
