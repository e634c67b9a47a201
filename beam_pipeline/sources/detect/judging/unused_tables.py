"""A table that a recipe does not read may give the images their groups."""

import contextlib
import itertools
import re
from collections.abc import Iterator

from beam_pipeline.sources.detect.judging.trial import Trial
from beam_pipeline.sources.detect.sample import NOT_DATA, Sample
from beam_pipeline.sources.detect.tables import group_hints
from beam_pipeline.sources.read import fields, opening
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import Join, Part, one_or_list
from beam_pipeline.sources.tables import column_types, table_files
from shardmill.errors import ShardmillError

_TABLES_OPENED, _COLUMNS_TRIED = 5, 8
_LEAST_FOUND = 0.9  # The share of the sampled images that must have a row.
_ANY_FILE = re.compile(r"(?<![^/])\*$")


def joined_for_groups(trial: Trial) -> list[Part]:
    """Returns the parts joined to a table that has a row for each image and a column such as `patient_id`, if any."""
    sample, options, reader = trial.sample, trial.sample.options, trial.reader
    may_join = reader.images_are_files and not (sample.file or trial.parts[0].saved_labels or reader.has_groups)
    if not (may_join and options.may_group and options.split != "none"):
        return []
    used = {*reader.matching_files(), *reader.side_files}
    names = [name for name in sample.documents if table_files.is_table(name) and not name.lower().endswith(".txt")]
    for name in [name for name in names if name not in used and not NOT_DATA.search(name)][:_TABLES_OPENED]:
        with contextlib.suppress(ShardmillError):  # It is named among the unused files.
            if found := next(_joins(trial, name), None):
                return found
    return []


def _joins(trial: Trial, name: str) -> Iterator[list[Part]]:
    sample = trial.sample
    first = table_files.first_chunk(sample.tree, name, sample.dialect)
    cells = {
        one: column_types.names_in(first, one) for one in first.column_names if column_types.could_be_names(first[one])
    }
    named = (one for one in cells if group_hints.is_named_as_group(one))
    groups = [one for one in named if group_hints.looks_like_group(one, cells[one], [""] * len(first), False)]
    if not groups:
        return
    group = min(groups, key=lambda one: len(set(cells[one])))
    distinct = [one for one in cells if len(set(cells[one])) == len(first)][:_COLUMNS_TRIED]
    possible = [(parts, _possible_keys(sample, parts)) for parts in _with_file_names(trial)]
    wanted = {value for _, keys in possible for values in keys.values() for value in values}
    found = {column: set[str]() for column in distinct}  # Only the sample's values, as the table may be huge.
    for chunk in table_files.read(sample.tree, name, sample.dialect):
        for column in distinct:
            found[column] |= wanted.intersection(column_types.names_in(chunk, column))
    for parts, keys in possible:
        for (field, values), column in itertools.product(keys.items(), distinct):
            if values and sum(one in found[column] for one in values) >= _LEAST_FOUND * len(values):
                join = Join(name.removeprefix(sample.files.within), field, None if column == field else column)
                yield [part.but(join=[*part.join, join], group=templates.of_field(group)) for part in parts]


def _possible_keys(sample: Sample, parts: list[Part]) -> dict[str, list[str]]:
    """Returns the sampled values of each field that is neither the label nor the split."""
    items = opening.unprepared(sample.files, parts, sample.options.for_any_target).sampled_fields(0)
    own = [one for one in fields.names(items) if column_types.could_be_names(items[one])]
    of_a_class = parts[0].fields_in(own, "label", "split")
    return {one: fields.texts(items, one) for one in own if one not in of_a_class}


def _with_file_names(trial: Trial) -> Iterator[list[Part]]:
    """Yields the parts as they are, and then capturing each image's name with and without its extension."""
    yield list(trial.parts)
    if all(part.files and all(map(_ANY_FILE.search, part.patterns)) for part in trial.parts):
        for last in ("{file}", "{name}.*"):
            yield [
                part.but(files=one_or_list(_ANY_FILE.sub(last, one) for one in part.patterns)) for part in trial.parts
            ]
