"""The rows of a Beam collection as an input. They wait in staging as Parquet files, which are read as one table."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.last_version import LastVersion
from beam_pipeline.sources.table import table_files
from beam_pipeline.staging.files import Staging
from shardmill.errors import UsageError
from shardmill.storage import Entry

NAME = "the collection"
_ROW_GROUP_ROWS = 1024


class StagedRows(NamedTuple):
    """The paths of the files, in order, and the folder that the rows' relative paths start from."""

    files: list[str]
    working_folder: str


def as_dict(row: Any) -> dict[str, Any]:
    """Returns the cells of a dict, a beam.Row or a named tuple, by column."""
    cells = row._asdict() if hasattr(row, "_asdict") else row
    if not isinstance(cells, Mapping):
        raise UsageError(
            f"An element is the {type(row).__name__} {row!r:.60}. Give dicts or beam.Rows with the columns of an input "
            'table, such as {"path": ..., "label": ...}.'
        )
    return {str(name): cell for name, cell in cells.items()}


def stage(staging: Staging, rows: Iterable[dict[str, Any]]) -> str:
    """Writes rows to a file, in an order that follows from their content, and returns its path."""
    ordered = sorted(rows, key=repr)
    names = dict.fromkeys(name for row in ordered for name in row)
    cells = {name: [row.get(name) for row in ordered] for name in names}
    table = pa.table({name: table_files.to_array(name, values, from_pandas=True) for name, values in cells.items()})
    with staging.create() as (name, file):
        pq.write_table(table, file, _ROW_GROUP_ROWS)
    return staging.path(name)


@dataclasses.dataclass
class _WithStagedFiles(Tree):
    """The working folder, in which the files seem to lie under names that are the same in every build."""

    staged: dict[str, str]

    def path(self, name: str) -> str:
        return self.staged.get(name) or super().path(name)


@dataclasses.dataclass
class _Sample(InputSample):
    names: list[str] = dataclasses.field(default_factory=list)

    def containers(self, pattern: re.Pattern[str]) -> dict[str, Entry]:
        return {file.source: Entry(*file[:3]) for file in self.tree.find(self.names) if file}


def sample_of(rows: StagedRows, output: str, options: BuildOptions, last: LastVersion) -> tuple[InputSample, list[str]]:
    """Returns the sample for the rows, and the names of their files in its tree."""
    staged = {f"rows-{number}.parquet": path for number, path in enumerate(rows.files)}
    tree, names = _WithStagedFiles(rows.working_folder, output, staged), list(staged)
    return _Sample(NAME, tree, options, last, names[0], names=names), names
