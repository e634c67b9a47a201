"""Works out how a table gives its tags: in one cell with some separator, as a list, or with a column for each."""

import collections
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa

from beam_pipeline.sources.evidence import Evidence
from beam_pipeline.sources.table import column_types, roles
from beam_pipeline.sources.table.source import Table, TableSource
from shardmill.errors import ShardmillError
from shardmill.targets import tags


def target(source: TableSource, evidence: Evidence) -> tags.Tags:
    """Returns the target for these tables. It may add a warning to the source."""
    main = source.tables[0]
    if len(main.roles.labels) > 1:
        _check_yes_or_no(source, evidence)
        return tags.Tags(main.roles.labels, separator="")
    kept = evidence.previous.reading.get("separator")  # One new comma must not change what every space means.
    separator = _separator(source, evidence) if kept is None else kept
    return tags.Tags(main.class_names, separator=separator)


def _chunks(source: TableSource, evidence: Evidence) -> Iterator[tuple[Table, pa.Table]]:
    chunks = ((table, chunk) for table in source.tables for file in table.files for chunk in source.chunks(table, file))
    return itertools.islice(chunks, 1 if evidence.samples.is_trial else None)


def _separator(source: TableSource, evidence: Evidence) -> str:
    """Spaces divide tags only in a column that has no other separator, so `sea lion, seal` is two."""
    has_spaces = False
    for table, chunk in _chunks(source, evidence):
        if table.class_names or pa.types.is_nested(column_types.column_in(chunk, table.roles.labels[0]).type):
            return ""
        cells = column_types.names_in(chunk, table.roles.labels[0])
        if any(re.search(tags.PUNCTUATION, cell) or tags.is_written_list(cell) for cell in cells):
            return tags.PUNCTUATION
        has_spaces |= any(" " in cell for cell in cells)
    return tags.SPACES if has_spaces else tags.PUNCTUATION


def _check_yes_or_no(source: TableSource, evidence: Evidence) -> None:
    values: dict[str, set[str]] = collections.defaultdict(set)
    for table, chunk in _chunks(source, evidence):
        for name in table.roles.labels:
            values[name].update(cell.lower().removesuffix(".0") for cell in column_types.names_in(chunk, name))
            if odd := values[name] - roles.TAG_YES - roles.TAG_NO:
                raise ShardmillError(
                    f"Column {name!r} of {source.root} has the value {min(odd)!r}. A tag's column takes 1, true or "
                    "yes, and 0, -1, false, no or nothing. Correct it, or leave the column out of --label_column."
                )
    if unsure := [name for name, found in values.items() if found >= {"0", "-1"}]:
        warning = f"Column {unsure[0]!r} has both 0 and -1, and both were read as no. -1 may mean that it is uncertain."
        source.warnings = [*source.warnings, warning]
