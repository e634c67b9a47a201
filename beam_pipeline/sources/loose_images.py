"""Decides between the ways to label a tree of images: by folders or names, by a table, or as the last version did."""

import collections
import posixpath
from typing import Any

from beam_pipeline.sources.base import Source
from beam_pipeline.sources.evidence import Evidence, ambiguous_input, flag
from beam_pipeline.sources.folder import detection, previous_layout
from beam_pipeline.sources.folder.layout import Layout
from beam_pipeline.sources.folder.source import FolderSource
from beam_pipeline.sources.table import column_types, finding, image_paths, roles
from beam_pipeline.sources.table.finding import Candidate
from shardmill.errors import ShardmillError
from shardmill.text import abbreviate


def find(evidence: Evidence) -> Source[Any] | None:
    """Returns the source for a folder that holds images, on a disk, in a bucket or in an archive."""
    if evidence.file or not evidence.top.total:
        return None
    kept = None if evidence.options.asks_for_a_table else previous_layout.layout(evidence)
    try:
        fresh = _detect_source(evidence)
    except ShardmillError:
        if not kept:
            raise
        return _keeping(evidence, kept, "A first build would stop and ask how to read it.")
    if kept and not (isinstance(fresh, FolderSource) and previous_layout.agree(evidence, kept, fresh.layout)):
        return _keeping(evidence, kept, f"A first build would read it as {fresh.description}.")
    return fresh


def _keeping(evidence: Evidence, layout: Layout, otherwise: str) -> FolderSource:
    warning = f"The input is read as the last version read it. {otherwise} To choose afresh, give --labels=auto."
    return _folder_source(evidence, layout, [warning])


def _folder_source(evidence: Evidence, layout: Layout, warnings: list[str]) -> FolderSource:
    warnings = [*detection.warnings(evidence, layout), *warnings]
    return FolderSource(evidence.path, evidence.tree, layout, evidence.top.path, warnings)


def _detect_source(evidence: Evidence) -> Source[Any]:
    options = evidence.options
    layout = detection.try_detect_layout(evidence)
    wants_table = options.asks_for_a_table or (evidence.previous.kind == "table" and not options.labels)
    tables, errors = finding.beside_images(evidence) if wants_table or not options.labels else ([], [])
    is_plain = isinstance(layout, Layout) and layout.labels in ("folder", "filename") and _has_classes(evidence, layout)
    informative = [table for table in tables if table.first.num_columns > 1]  # A bare list of names gives no labels.
    if (tables and wants_table) or (informative and not is_plain):
        return finding.source(evidence, informative or tables)
    if errors and (wants_table or isinstance(layout, ShardmillError)):
        raise errors[0] if wants_table else ShardmillError(f"{layout}\nA table beside them cannot be read: {errors[0]}")
    if isinstance(layout, ShardmillError):
        raise layout
    for table in tables:
        _check_agreement(evidence, layout, table)
    lists = [table.files[0] for table in tables]
    has_unused_split = len({table.part for table in tables} - {""}) > 1 and not any(layout.places.values())
    flags = " ".join([*map(evidence.input_flag, lists[:3]), flag("image_root", evidence.path)])
    remedy = "unpack the archive and build from its folder" if evidence.tree.containers else f"give {flags}"
    warning = f"The split in {abbreviate(lists)} is not used. To use it, {remedy}."
    return _folder_source(evidence, layout, ([warning] if has_unused_split else []))


def _has_classes(evidence: Evidence, layout: Layout) -> bool:
    return len({layout.place(path).label for path in evidence.top.image_paths(20)} - {""}) > 1


def _check_agreement(evidence: Evidence, layout: Layout, table: Candidate) -> None:
    """Stops where a table's labels cut across the folders. A table that only numbers the folders does not."""
    column = roles.usual_label(table.first, table.first.column_names)
    if not (column and table.image and table.image.path_patterns) or layout.labels == "none":
        return
    first = table.first.take(list(range(0, len(table.first), 1 + len(table.first) // 200)))
    values = [image_paths.tidy(value) for value in column_types.names_in(first, table.image.name)]
    labels = column_types.names_in(first, column)
    by_folder: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for file, label in zip(
        image_paths.files(evidence.tree, values, table.image.path_patterns, labels), labels, strict=True
    ):
        if file:
            path = posixpath.relpath(evidence.tree.path(file.source), evidence.tree.root)
            by_folder[layout.place(path).label][label] += 1
    agreeing = sum(max(found.values()) for found in by_folder.values())
    if agreeing < 0.9 * sum(found.total() for found in by_folder.values()):
        raise ambiguous_input(
            f"{evidence.path} has labels both in its {'folders' if layout.labels == 'folder' else 'names'} and in "
            f"{table.files[0]}, and they differ.",
            [(f"--labels={layout.labels}", "ignores the table"), (flag("label_column", column), "takes the table's")],
        )
