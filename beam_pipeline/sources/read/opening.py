"""Chooses the reader that executes the parts of one input."""

import posixpath
from collections.abc import Sequence
from typing import Any

from beam_pipeline.options import ANNOTATED, BuildOptions
from beam_pipeline.sources.files import archives, patterns
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.read.folder import FolderReader
from beam_pipeline.sources.read.image_table import ImageTableReader
from beam_pipeline.sources.read.partitioned import PartitionedReader
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.read.records import binary, tfrecords, webdataset
from beam_pipeline.sources.read.records.annotated_parquet import AnnotatedParquetReader
from beam_pipeline.sources.read.records.parquet import ParquetReader
from beam_pipeline.sources.read.saved_labels import SavedLabelsReader
from beam_pipeline.sources.read.table import TableReader
from beam_pipeline.sources.recipe.parts import Part, target_of
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import MANIFEST
from shardmill.images import image_names
from shardmill.text import abbreviate


def unprepared(files: Input, parts: Sequence[Part], options: BuildOptions) -> Reader[Any]:
    """Returns the reader of some parts before it has checked them. It can only say which fields their items have."""
    _check_agree(parts, options)
    first = parts[0]
    if first.saved_labels:
        return SavedLabelsReader(files, parts, options)
    if first.records:
        if files.tree.containers:
            raise ShardmillError(f"{files.path} lies inside an archive. Unpack it, and give its folder as --input.")
        return _of_records(files, first)(files, parts, options)
    files = files.unpacked()
    is_paired = any(part.is_annotated or part.split_lists or part.files and _needs_a_table(part) for part in parts)
    is_paired |= len({part.origin for part in parts}) > 1
    rooted = [_rooted(files, part, is_paired) for part in parts]
    of_tables = ImageTableReader if any(part.image for part in parts) else TableReader
    return (PartitionedReader if is_paired else FolderReader if first.files else of_tables)(files, rooted, options)


def opened(
    files: Input, parts: Sequence[Part], options: BuildOptions, may_lack_some: bool = False, is_trial: bool = False
) -> Reader[Any]:
    """Returns the reader of some parts, once they have been tried on a sample.

    Raises if a part matches nothing. If the input `may_lack_some`, it raises only if none matches anything.
    """
    reader = unprepared(files, parts, options)
    reader.is_trial = is_trial
    reader.prepare()
    if reader.empty_parts and not (may_lack_some and len(set(reader.empty_parts)) < len(parts)):
        raise _matches_nothing(reader.files, parts[reader.empty_parts[0]], bool(len(reader.sample)))
    return reader


def _needs_a_table(part: Part) -> bool:
    return bool(part.join or part.label_columns or part.image_root)


def _check_agree(parts: Sequence[Part], options: BuildOptions) -> None:
    kinds: dict[str, set[object]] = {
        "records": {part.origin if part.records or part.saved_labels else "" for part in parts},
        "labels": {part.has_labels and (part.is_annotated, target_of([part], options.target)) for part in parts},
        "an image_root": {part.image_root for part in parts if not part.is_annotated},
    }
    for what in (what for what, found in kinds.items() if len(found) > 1):
        raise UsageError(
            f"The parts of one input must be alike in having {what}, and in their kind. Make them agree, or give each "
            "part an input of its own."
        )
    asked, first = options.target, parts[0]
    if asked and first.has_labels and (asked != target_of(parts, asked) or (asked in ANNOTATED) != first.is_annotated):
        raise UsageError(f"The target {asked} does not fit the recipe's parts. Change their label, boxes or mask.")


def _of_records(files: Input, part: Part) -> type[Reader[Any]]:
    name = next((name for text in part.patterns for name in files.matching(text)), None)
    if name is None:
        raise _matches_nothing(files, part, False)
    if posixpath.basename(name) == MANIFEST:
        return tfrecords.DatasetReader
    if image_names.extension(name) == ".parquet":
        return AnnotatedParquetReader if part.is_annotated else ParquetReader
    if binary.IDX_IMAGES.search(name) or name.endswith(".bin"):
        return binary.CifarReader if name.endswith(".bin") else binary.IdxReader
    return webdataset.WebDatasetReader if webdataset.SHARD.search(name) else tfrecords.TfRecordReader


def _rooted(files: Input, part: Part, is_paired: bool) -> Part:
    """Returns a part whose paths start at the input's tree. A table of labels may have another for its images."""
    start = of_images = patterns.escaped(files.within)
    if root := part.image_root:
        if root != files.tree.root and not is_paired:
            return part.with_paths(str, start.__add__)
        if root != files.tree.root and (files.tree.containers or _bucket(root) != _bucket(files.tree.root)):
            raise UsageError(
                "--image_root must lie on the same disk or in the same bucket as the unpacked annotations."
            )
        of_images = patterns.escaped(f"{posixpath.relpath(root, files.tree.root)}/").removeprefix("./")
    return part.but(image_root=None).with_paths(of_images.__add__, start.__add__)


def _bucket(path: str) -> list[str]:
    return path.split("/")[:3] if storage.is_remote(path) else []


def _matches_nothing(files: Input, part: Part, has_others: bool) -> ShardmillError:
    top = files.top
    images = [name.removeprefix(files.within) for name in top.image_paths(1)]
    others = [name.removeprefix(files.within) for name in files.other_paths()]
    if not (images or others or has_others):
        return ShardmillError(
            f"{files.path} does not exist or is empty. Check the input, and that its disk is mounted."
        )
    wanted = f"{part.origin}: {abbreviate(part.patterns, 3)}"
    if annotations := part.annotation_files:
        wanted = f"pairing of {abbreviate(part.patterns, 3)} with {abbreviate(annotations, 3)}"
    shown = (images[:3] + others[:3]) if part.files else (others[:4] + images[:2])
    hint = (
        " An archive's files count as lying in a folder of its name." if any(map(archives.SUFFIX.search, shown)) else ""
    )
    return ShardmillError(
        f"The recipe's {wanted} matches nothing in {files.path}, which has paths such as {', '.join(shown)}. Paths "
        f"start at the input, * stays within one name, and **/ stands for any folders.{hint}"
    )
