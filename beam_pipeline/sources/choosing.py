"""Decides how to read an input, from a bounded sample of it. A new kind of input adds its finder to the list below."""

import collections
import contextlib
import dataclasses
import functools
import os
import shlex
from collections.abc import Callable
from typing import Any

from beam_pipeline.options import FORMAT_FLAGS, SPLITS, TABLE_FLAGS, BuildOptions
from beam_pipeline.sources import advice, loose_images, multiple, saved_labels, saved_spec, target_choice
from beam_pipeline.sources.annotations import discovery as annotations
from beam_pipeline.sources.base import Source
from beam_pipeline.sources.binary import cifar, idx
from beam_pipeline.sources.containers import tfrecords, webdataset
from beam_pipeline.sources.files import archives
from beam_pipeline.sources.files.tree import InputFiles
from beam_pipeline.sources.input_sample import InputSample, SampledTrees
from beam_pipeline.sources.last_version import LastVersion
from beam_pipeline.sources.table import columns, selection, table_files
from beam_pipeline.sources.table.staged_rows import StagedRows
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Dataset, Manifest
from shardmill.images import image_names

_FILES_SNIFFED = 10
_ARRAYS = "holds arrays, and not image files. Load them in Python, and save each as a PNG in a folder for its label."
_UNREADABLE = {
    **dict.fromkeys((".npz", ".npy", ".h5", ".hdf5", ".mat"), _ARRAYS),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "is a workbook. Save its sheet as CSV UTF-8, and give that as --input."),
    **dict.fromkeys(
        (".7z", ".rar"), "is an archive of a kind that cannot be read. Unpack it, and give its folder as --input."
    ),
    ".array_record": "is in the ArrayRecord format, which cannot be read. Prepare it with file_format='tfrecord'.",
}


def _in_archives(sample: InputSample) -> Source[Any] | None:
    inside = sample.inside_archives()
    return _found(inside) if inside else None


# Each examines the sample and gives a Source, or None if the input is not of its kind.
_FINDERS: list[Callable[[InputSample], Source[Any] | None]] = [
    saved_labels.find,
    selection.given_table,
    selection.one_picture,
    idx.find,
    cifar.find,
    selection.parquet_shards,
    tfrecords.find,
    webdataset.find,
    _in_archives,
    loose_images.find,
]


def choose(inputs: list[Any], options: BuildOptions, output: str, previous: Manifest | None = None) -> Source[Any]:
    """Returns the source for these paths or DataFrames, or an error that says what was looked for."""
    paths = [storage.normalise(data) if isinstance(data, str | os.PathLike) else None for data in inputs]
    dataset = Dataset(output, previous) if previous else None
    last = functools.partial(LastVersion.of_input, dataset, is_alone=len(inputs) == 1, options=options)
    if len(inputs) == 1:
        return _one(paths[0] or inputs[0], options, output, last(paths[0]))
    if not (paths and all(paths)):
        raise UsageError("Several inputs must all be paths. Join DataFrames with pandas.concat.")
    first, *further = given = list(filter(None, paths))
    names = multiple.input_names(given)
    sources = [_one(first, options, output, last(first))]
    sources += [_further(path, options, output, last(path)) for path in further]
    return multiple.MultiSource(dict(zip(names, sources, strict=True)))


def _further(path: str, options: BuildOptions, output: str, last: LastVersion) -> Source[Any]:
    """Returns the source for an input after the first.

    A table of just paths and labels, as earlier releases saved, is read without the flags for other columns.
    """
    try:
        return _one(path, options, output, last)
    except columns.MissingColumn as error:
        if error.names != ["path", "label"]:
            raise
        source = _further(path, dataclasses.replace(options, **{error.flag: None}), output, last)  # type: ignore[arg-type]
        if error.flag == "group":
            warning = (
                f"It has no column {options.group!r}, so its pictures have no group, and may land in another split "
                "than the group that they belong to. If you know their groups, add that column."
            )
            source.warn(warning)
        return source


def _one(data: Any, options: BuildOptions, output: str, last: LastVersion) -> Source[Any]:
    """Returns the source for one input. The advice in its warnings, or in its refusal, has been tried."""
    trees = SampledTrees()
    trial = functools.partial(_trial, data, options, output, last, SampledTrees(trees.known, is_trial=True))
    try:
        source = saved_spec.read_with_saved_spec(lambda version: _read(data, options, output, version, trees), last)
    except advice.AmbiguousInput as error:
        raise advice.refusal(error, trial) from None
    current = functools.cache(lambda: _result(source, options))
    source.warnings = [advice.tried(warning, trial, current) for warning in source.warnings]
    return source


def _read(data: Any, options: BuildOptions, output: str, last: LastVersion, trees: SampledTrees) -> Source[Any]:
    if not isinstance(data, str):
        if options.asks_for_annotations:
            raise UsageError(
                "Boxes and masks cannot be read from a DataFrame or a collection. Save the rows as a CSV or Parquet "
                "file beside the images, and give that folder as the input."
            )
        return (selection.from_rows if isinstance(data, StagedRows) else selection.from_dataframe)(
            data, output, options, last
        )
    if data == output:
        raise UsageError(f"--input and --output are both {output}. Give the dataset a folder of its own.")
    sample = InputSample.gather(data, output, options, last, trees)
    try:
        return _found(sample)
    except ShardmillError:
        for name in () if trees.is_trial or sample.tree.containers else sample.other_paths[:_FILES_SNIFFED]:
            with contextlib.suppress(OSError):
                sample.refuse_lfs_pointer(name)
        raise


def _found(sample: InputSample) -> Source[Any]:
    source = _in_archives(sample) if sample.options.asks_for_annotations else None
    source = source or _by_target(sample)
    source.files = source.files or InputFiles(sample.tree, sample.file, sample.within)
    return source


def _by_target(sample: InputSample) -> Source[Any]:
    options = sample.options
    if options.asks_for_annotations:
        return target_choice.annotated(sample) or annotations.refuse(sample)
    may_work_out = not (options.target or options.labels or options.is_unlabelled or sample.spec.kind)
    try:
        source = next(filter(None, (finder(sample) for finder in _FINDERS)), None)
        if source is None:
            raise _why_nothing(sample)
    except ShardmillError as error:
        if may_work_out:
            return target_choice.without_classes(sample, error)
        raise
    if source.target.name != sample.target.name and not may_work_out:
        raise UsageError(f"--target={options.target} does not fit {sample.path}, which has one class for each image.")
    is_decided = source.files is not None  # It was found inside an archive.
    return target_choice.with_classes(sample, source) if may_work_out and not is_decided else source


def _trial(
    data: Any, options: BuildOptions, output: str, last: LastVersion, trees: SampledTrees, flags: str
) -> advice.Result:
    """Reads the sample as a build would with these flags added. An --input among them replaces the one given."""
    given = [word.removeprefix("--").split("=", 1) for word in shlex.split(flags)]
    options = dataclasses.replace(options, **{name: value for name, value in given if name != "input"})  # type: ignore[arg-type]
    inputs = [value for name, value in given if name == "input"] or [data]
    sources = [_read(one, options, output, last, trees) for one in inputs]
    source = (
        multiple.MultiSource(dict(zip(multiple.input_names(inputs), sources, strict=True)))
        if inputs[1:]
        else sources[0]
    )
    for message in unused_flags(source, options).values():
        raise UsageError(message)
    return _result(source, options)


def _result(source: Source[Any], options: BuildOptions) -> advice.Result:
    splits = [
        split for split in SPLITS if split in source.splits.values() and source.has_own_split and not options.split
    ]
    classes = source.sampled_classes() if source.has_labels else collections.Counter()
    return advice.Result(source.kind, source.target.name, classes, splits, source.has_groups)


def unused_flags(source: Source[Any], options: BuildOptions) -> dict[str, str]:
    """Returns the flags that were given and do not apply to this input, each with a message."""
    sources = source.each_input().values()
    kinds, taken = {one.kind for one in sources}, {name for one in sources for name in one.supported_flags}
    unused = {}
    for name in TABLE_FLAGS:
        is_harmless = getattr(options, name) == "none" and (name == "group" or not source.has_labels)
        is_of_regex = name == "group" and options.group == "group" and options.grouped_by_regex
        if getattr(options, name) and not (name in taken or is_harmless or is_of_regex):
            hint = " For files, put (?P<group>...) in the --labels regex." if name == "group" else ""
            unused[name] = f"--{name} applies to a table, and {source.root} is not one.{hint}"
    for name in FORMAT_FLAGS:
        if getattr(options, name) and name not in taken:
            unused[name] = f"--{name} does not apply to {source.root}, which is read as {source.description}."
    if options.labels and "folder" not in kinds and (options.labels != "none" or source.has_labels):
        unused["labels"] = f"--labels applies to a folder of images, and {source.root} has labels of its own."
    return unused


def _why_nothing(sample: InputSample) -> ShardmillError:
    names = sample.other_paths
    formats = filter(None, (image_names.UNSUPPORTED.get(image_names.extension(name)) for name in names))
    if unsupported := next(formats, None) or _dicom(sample):
        return ShardmillError(
            f"{sample.path} holds {unsupported} files, which Shardmill cannot read. Convert them to PNG or TIFF."
        )
    for name in names:
        extension = image_names.extension(name).partition("-")[0]  # As in .array_record-00000-of-00004.
        if sample.tree.containers and (
            archives.SUFFIX.search(name) or extension in (".tfrecord", ".tfrec", ".parquet")
        ):
            return ShardmillError(
                f"{sample.path} holds further containers, such as {name}. Unpack it, and give its folder."
            )
        if extension in _UNREADABLE:
            return ShardmillError(f"{sample.tree.path(name)} {_UNREADABLE[extension]}")
    if tables := [name for name in names if table_files.is_table(name) and not name.lower().endswith(".txt")]:
        choices = [advice.Choice(sample.input_flag(name), "builds from that table") for name in tables]
        return advice.AmbiguousInput(f"{sample.path} holds no images, but it holds a table ({tables[0]}).", choices)
    state = "holds no input" if names or sample.top.folders else "does not exist or is empty"
    return ShardmillError(
        f"{sample.path} {state}. Looked for images, archives, a table (CSV, TSV, Parquet or JSON Lines), WebDataset "
        "shards, TFRecords, and IDX or CIFAR files. Check --input, and that its disk is mounted."
    )


def _dicom(sample: InputSample) -> str | None:
    """Returns "DICOM" if a file begins as one. Such files often have no extension."""
    unknown = [name for name in sample.other_paths if image_names.extension(name) not in image_names.OTHER_EXTENSIONS]
    for name in unknown[:3]:
        with sample.tree.open(name) as file:
            if file.read(132).endswith(b"DICM"):
                return "DICOM"
    return None
