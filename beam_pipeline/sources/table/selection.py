"""Decides which tables of an input to read: the one that was given, those beside images, or shards of Parquet."""

import collections
import dataclasses
import os
import posixpath
import re
from typing import Any, NamedTuple

import pyarrow as pa

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice
from beam_pipeline.sources.containers.shards import held_out_sets
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.folder import name_labels
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.last_version import LastVersion
from beam_pipeline.sources.table import (
    chunking,
    column_types,
    columns,
    digests,
    image_column,
    image_paths,
    roles,
    staged_rows,
    survey,
    table_files,
    tag_columns,
)
from beam_pipeline.sources.table.image_column import ImageColumn
from beam_pipeline.sources.table.parquet_images import ParquetImages
from beam_pipeline.sources.table.source import Table, TableSource
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.images import image_names
from shardmill.text import abbreviate

_PARQUET = re.compile(r"\.parquet$", re.IGNORECASE)
_PARQUET_SHARD = re.compile(r"-[0-9]{5}-of-[0-9]{5}[^/]*\.parquet$")
NOT_DATA = re.compile(r"(^|/)(readme|licen[sc]e|requirements|[^/]*submission|[^/]*corrections)[^/]*$", re.IGNORECASE)
_MOST_TABLES, _MOST_IN_ONE_FOLDER = 200, 12


class Candidate(NamedTuple):
    """A table, in one file or in several shards, as far as its first chunk tells."""

    files: list[str]
    first: pa.Table
    image: ImageColumn | None

    @property
    def subset(self) -> str:
        return words.subset_in_path(self.files[0])


def given_table(sample: InputSample) -> TableSource | None:
    """Returns the source for an input that is one table."""
    if not table_files.is_table(sample.file):
        return None
    candidate = _candidate(sample, [sample.file])
    if sample.file.lower().endswith(".txt") and not candidate.image:
        return None
    return source(sample, [candidate])


def one_picture(sample: InputSample) -> TableSource | None:
    """Returns the source for an input of `predict` that is a single image file."""
    is_image = image_names.has_image_extension(sample.file)
    if not (is_image and sample.options.takes_every_image):
        return None
    table = pa.table({"path": [sample.file]})
    return source(sample, [Candidate([sample.file], table, ImageColumn("path", (image_paths.PathPattern(),)))], table)


def parquet_shards(sample: InputSample) -> TableSource | None:
    """Returns the source for a folder of Parquet files that hold images, as a download from Hugging Face is."""
    names = list(sample.containers(_PARQUET))
    extra, warnings = held_out_sets(names)
    found = [_candidate(sample, files) for files in _as_tables([name for name in names if name not in extra])]
    if not (found and all(one.image and not one.image.path_patterns for one in found)):
        return None
    parquet = source(sample, found)
    parquet.warn(*warnings)
    return parquet


def _as_tables(shards: list[str]) -> list[list[str]]:
    """Groups Parquet files into tables, by their folder and subset."""
    tables = collections.defaultdict(list)
    for name in shards:
        tables[posixpath.dirname(name), words.subset_in_path(name)].append(name)
    return list(tables.values())


def from_dataframe(frame: Any, output: str, options: BuildOptions, last: LastVersion) -> TableSource:
    """Returns the source for a pandas DataFrame. An index with a name becomes a column."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise UsageError(f"The input is a {type(frame).__name__}. Give a path or a pandas DataFrame.")
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    arrays = [table_files.to_array(str(name), values, from_pandas=True) for name, values in frame.items()]
    table = pa.table(arrays, [str(name) for name in frame.columns])
    sample = InputSample("dataframe", Tree(os.getcwd(), output), options, last)
    first = _checked("dataframe", next(filter(len, chunking.split_table(table)), None))
    candidate = Candidate(["dataframe"], first, image_column.find(sample, _images(sample), "", first))
    dtypes = {str(name): str(dtype) for name, dtype in frame.dtypes.items()}
    return source(sample, [candidate], table, dtypes)


def from_rows(rows: staged_rows.StagedRows, output: str, options: BuildOptions, last: LastVersion) -> TableSource:
    """Returns the source for the rows of a Beam collection."""
    sample, names = staged_rows.sample_of(rows, output, options, last)
    first = _checked(sample.path, next(table_files.read(sample.tree, names[0], options.table_encoding)))
    return source(sample, [Candidate(names, first, image_column.find(sample, _images(sample), names[0], first))])


def beside_images(sample: InputSample) -> tuple[list[Candidate], list[ShardmillError]]:
    """Returns the tables in a folder that name its images, and why others could not be read."""
    names, shards = [], [name for name in sample.other_paths if _PARQUET_SHARD.search(name)]
    for folder in sample.top.walk():
        tables = [name for name in sorted(folder.others) if table_files.is_table(name) and not NOT_DATA.search(name)]
        if len(tables) > _MOST_IN_ONE_FOLDER:  # One text file for each image is a note about it.
            tables = [name for name in tables if not name.endswith(".txt") or words.is_subset(name[:-4])]
        names += [folder.path + name for name in tables[:_MOST_IN_ONE_FOLDER]]
    found, errors = [], []
    for files in [*([name] for name in names[:_MOST_TABLES] if name not in shards), *_as_tables(shards)]:
        try:
            candidate = _candidate(sample, files)
            is_of_corrections = columns.usual(candidate.first.column_names, ["newlabel"])
            found += [candidate] if candidate.image and candidate.image.is_found and not is_of_corrections else []
        except ShardmillError as error:
            errors += [] if files[0].endswith(".txt") else [error]
    return found, errors


def _images(sample: InputSample) -> Tree:
    """Returns the tree that a table's paths start from."""
    if not sample.options.image_root:
        return sample.tree
    return Tree(storage.normalise(sample.options.image_root), sample.tree.output)


def _candidate(sample: InputSample, files: list[str]) -> Candidate:
    chunks = table_files.read(sample.tree, files[0], sample.options.table_encoding)
    first = _checked(sample.tree.path(files[0]), next(filter(len, chunks), None))
    return Candidate(files, first, image_column.find(sample, _images(sample), files[0], first))


def _checked(where: str, first: pa.Table | None) -> pa.Table:
    if first is None:
        raise ShardmillError(f"{where} has no rows. A table needs a header line and at least one row below it.")
    if repeated := sorted(name for name, count in collections.Counter(first.column_names).items() if count > 1):
        raise ShardmillError(
            f"{where} has more than one column called {abbreviate(repeated)}. Rename or drop the others."
        )
    return first


def source(
    sample: InputSample,
    candidates: list[Candidate],
    frame: pa.Table | None = None,
    dtypes: dict[str, str] | None = None,
) -> TableSource:
    """Returns the source that reads these tables, or those of them that belong together."""
    tables, warnings = _labelled(sample, candidates)
    tables = _belonging_together(sample, tables, warnings)
    images, main = _images(sample), tables[0]
    names = table_files.class_names(sample.tree, main.files[0], main.roles.labels) if main.image else ()
    warnings += base.distinct_class_list(names)[1]
    kind = ParquetImages if main.image and not main.path_patterns else TableSource
    found = kind(sample.path, sample.tree, images, tables, sample.options.table_encoding, frame)
    found.warn(*warnings)
    found.target = sample.target
    if main.roles.are_tags:
        tag_columns.complete(found, sample)
    if kind is ParquetImages:
        entries = sample.containers(_PARQUET)
        if not entries:
            raise ShardmillError(f"{sample.path} lies inside an archive. Unpack it, and give its folder as --input.")
        found.containers = {name: tree.file_version(entries[name]) for table in tables for name in table.files}
    elif main.image:
        found.containers = images.containers
        _decide_on_digests(found, sample, next(one for one in candidates if one.files == main.files))
        found.warn(*_other_folder(candidates[0]))
        found.groups_copies = _groups_copies(sample, candidates[0]) and not found.has_groups
        found.has_groups |= found.groups_copies
    return survey.completed(found, sample, dtypes or {})


def _decide_on_digests(found: TableSource, sample: InputSample, main: Candidate) -> None:
    """A column that the last version stored as a mere feature does not gain a role unasked."""
    found.has_digests = sample.spec.has_digests
    if digests.COLUMN not in sample.spec.features and (rows := digests.sample_of(main.first, main.image)):
        found.has_digests = not digests.are_of_another_kind(found.images, rows, found.tables[0].path_patterns)
        if not found.has_digests:
            found.warn(
                "No picture that was tried has the `digest` in its row. The column was taken for another kind of hash, "
                "and is only stored. If it is from Shardmill, the files have been replaced by other pictures."
            )


def _other_folder(candidate: Candidate) -> list[str]:
    """Returns a warning if a table's paths name one folder, and its images were found in another."""
    if image := candidate.image:
        value = image_paths.tidy(next(filter(None, column_types.names_in(candidate.first[:100], image.name)), ""))
        names = [pattern.name(value) for pattern in image.path_patterns]
        own, *found = (path.split("/")[-2:-1] for path in (value, *names))
        if own and all(found) and own not in found and not words.is_filler(found[0][0]):
            return [f"There is no {value}, so {names[0]} was read in its place, and likewise for the other rows."]
    return []


def _groups_copies(sample: InputSample, candidate: Candidate) -> bool:
    """Whether an export named its copies after their source. A dataset that began without such groups goes on so."""
    names = column_types.names_in(candidate.first.slice(0, 100), candidate.image.name if candidate.image else None)
    is_allowed = sample.options.may_group and sample.spec.groups_copies is not False
    return is_allowed and any(name_labels.exported_from(name, "") for name in names)


def _labelled(sample: InputSample, candidates: list[Candidate]) -> tuple[list[Table], list[str]]:
    """Returns the tables that have labels, and a warning about the others.

    The train table, or the widest, sets the pattern.
    """
    main, *others = sorted(candidates, key=lambda one: (one.subset != "train", -one.first.num_columns, one.files))
    tables, unlabelled = [_table(sample, main)], []
    labels = tables[0].roles.labels
    for candidate in others:
        has_them = not labels or not set(labels).isdisjoint(candidate.first.column_names)
        table = _table(sample, candidate) if has_them else None
        if table and (not labels or any(table.labels_in(candidate.first))):
            tables.append(table)
        else:
            unlabelled.append(candidate.files[0])
    return tables, (
        [f"These tables are left out, as they have no labels: {abbreviate(unlabelled)}."] if unlabelled else []
    )


def _table(sample: InputSample, candidate: Candidate) -> Table:
    files, first, image = candidate
    where = sample.path if sample.file or sample.path == "dataframe" else sample.tree.path(files[0])
    if image and not image.is_found:
        _refuse_lost_ids(sample, where, first, image)
    found = roles.find(sample, where, first, image.name if image else None)
    names = table_files.class_names(sample.tree, files[0], found.labels) if image else ()
    return Table(
        files,
        image.name if image else None,
        image.path_patterns if image else (),
        found,
        candidate.subset,
        tuple(base.distinct_class_list(names)[0]),
    )


def _refuse_lost_ids(sample: InputSample, where: str, first: pa.Table, image: ImageColumn) -> None:
    """Raises if a column of ids leads to no files. Values that look like paths become rejects instead."""
    values = list(filter(None, column_types.names_in(first, image.name)))
    if values and not sample.options.path_column and not any(image_names.extension(value) for value in values[:20]):
        raise AmbiguousInput(
            f"Column {image.name!r} of {where} seems to name images, such as {abbreviate(values[:2])}, but no such "
            f"files were found in {_images(sample).root}. If they lie elsewhere, name their folder with "
            "--image_root.",
            [Choice("--path_column=none", "stores the table as it is")],
        )


def _belonging_together(sample: InputSample, tables: list[Table], warnings: list[str]) -> list[Table]:
    """Returns one table for each subset, or tables of one name in several folders.

    Anything else is a choice to be made.
    """
    kept = {one.name for one in sample.spec.tables}
    earlier = [table for table in tables if kept.intersection(table.files)]
    with_subset = [table for table in tables if table.subset]
    chosen = with_subset if len({table.subset for table in with_subset}) > 1 else tables
    names = collections.defaultdict(list)
    for table in chosen:
        names[table.subset if chosen is with_subset else ""].append(posixpath.basename(table.files[0]))
    # Parquet shards in two folders are two editions of a dataset. Two metadata.csv are halves of one.
    fit = all(len(found) == 1 or (len(set(found)) == 1 and tables[0].path_patterns) for found in names.values())
    if earlier and not (fit and all(table in chosen for table in earlier)):
        chosen = earlier
    elif not fit:
        places = (
            table.files[0] if table.path_patterns else posixpath.dirname(table.files[0]) or table.files[0]
            for table in tables
        )
        choices = [Choice(sample.input_flag(place)) for place in dict.fromkeys(places)]
        raise AmbiguousInput(f"{sample.path} holds several tables of images, which may overlap.", choices[:8])
    if unused := [table.files[0] for table in tables if table not in chosen]:
        warnings.append(f"These tables also name images, and are left out: {abbreviate(unused)}.")
    return chosen if len(chosen) > 1 else [dataclasses.replace(chosen[0], subset="")]
