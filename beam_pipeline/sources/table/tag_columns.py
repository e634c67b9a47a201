"""Works out how a table gives its tags: in one cell with some separator, as a list, or with a column for each."""

import collections
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa

from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.table import column_types, roles
from beam_pipeline.sources.table.source import Table, TableSource
from shardmill.errors import ShardmillError
from shardmill.targets import tags


def complete(source: TableSource, sample: InputSample) -> None:
    """Gives a source of tags its list of classes and its separator. It may add a warning."""
    main, kept = source.tables[0], sample.spec.tag_separator  # One new comma must not change what every space means.
    if len(main.roles.labels) > 1:
        _check_yes_or_no(source, sample)
        source.class_list, source.tag_separator = main.roles.labels, ""
    else:
        chosen = source.chosen_separator = _separator(source, sample) if kept is None else kept
        source.class_list, source.tag_separator = main.class_names, tags.PUNCTUATION if chosen is None else chosen


def _chunks(source: TableSource, sample: InputSample) -> Iterator[tuple[Table, pa.Table]]:
    chunks = ((table, chunk) for table in source.tables for file in table.files for chunk in source.chunks(table, file))
    return itertools.islice(chunks, 1 if sample.trees.is_trial else None)


def _separator(source: TableSource, sample: InputSample) -> str | None:
    """Returns the separator of the tags, or None if no cell has any.

    Spaces divide tags only in a column that has no other separator, so `sea lion, seal` is two.
    """
    has_spaces = False
    for table, chunk in _chunks(source, sample):
        if table.class_names or pa.types.is_nested(column_types.column_in(chunk, table.roles.labels[0]).type):
            return ""
        cells = column_types.names_in(chunk, table.roles.labels[0])
        if any(re.search(tags.PUNCTUATION, cell) or tags.is_written_list(cell) for cell in cells):
            return tags.PUNCTUATION
        has_spaces |= any(" " in cell for cell in cells)
    return tags.SPACES if has_spaces else None


def _check_yes_or_no(source: TableSource, sample: InputSample) -> None:
    values: dict[str, set[str]] = collections.defaultdict(set)
    for table, chunk in _chunks(source, sample):
        for name in table.roles.labels:
            values[name].update(cell.lower().removesuffix(".0") for cell in column_types.names_in(chunk, name))
            if odd := values[name] - roles.TAG_YES - roles.TAG_NO:
                raise ShardmillError(
                    f"Column {name!r} of {source.root} has the value {min(odd)!r}. A tag's column takes 1, true or "
                    "yes, and 0, -1, false, no or nothing. Correct it, or leave the column out of --label_column."
                )
    if unsure := [name for name, found in values.items() if found >= {"0", "-1"}]:
        warning = f"Column {unsure[0]!r} has both 0 and -1, and both were read as no. -1 may mean that it is uncertain."
        source.warn(warning)
