"""Decides between the ways to label a tree of images: by folders or names, by a table, or as the last version did."""

from typing import Any

from beam_pipeline.sources import side_files
from beam_pipeline.sources.advice import AmbiguousInput, InputWarning
from beam_pipeline.sources.base import Source
from beam_pipeline.sources.folder import detection, label_checks, previous_layout
from beam_pipeline.sources.folder.layout import Layout
from beam_pipeline.sources.folder.source import FolderSource
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.table import selection
from shardmill.errors import ShardmillError


def find(sample: InputSample) -> Source[Any] | None:
    """Returns the source for a folder that holds images, on a disk, in a bucket or in an archive."""
    if sample.file or not sample.top.total:
        return None
    if sample.options.takes_every_image and not sample.options.asks_for_a_table:
        return FolderSource(sample.path, sample.tree, Layout("none", {"": ""}), sample.top.path)
    kept = None if sample.options.asks_for_a_table else previous_layout.layout(sample)
    try:
        fresh = _detect_source(sample)
    except ShardmillError:
        if not kept:
            raise
        fresh = None
    if kept and not (isinstance(fresh, FolderSource) and previous_layout.agree(sample, kept, fresh.layout)):
        return FolderSource(sample.path, sample.tree, kept, sample.top.path, target=sample.target)
    return fresh


def _detect_source(sample: InputSample) -> Source[Any]:
    options = sample.options
    layout = detection.try_detect_layout(sample)
    wants_table = options.asks_for_a_table or (sample.spec.kind == "table" and not options.labels)
    tables, errors = selection.beside_images(sample) if wants_table or not options.labels else ([], [])
    is_plain = (
        isinstance(layout, Layout) and layout.labels in ("folder", "filename") and len(_labels(sample, layout)) > 1
    )
    informative = [table for table in tables if table.first.num_columns > 1]  # A bare list of names gives no labels.
    if (tables and wants_table) or (informative and not is_plain):
        source = selection.source(sample, informative or tables)
        used = [name for table in informative or tables for name in table.files]
        source.warnings = [
            *source.warnings,
            *side_files.about_many_images(sample, source.sampled_classes(), used, tables),
        ]
        return source
    if errors and wants_table:
        raise errors[0]
    if isinstance(layout, AmbiguousInput):
        found = [*side_files.beside_each_image(sample), *side_files.about_many_images(sample, (), (), tables)]
        unreadable = [f"A table beside them cannot be read: {error}" for error in errors[:1]]
        problem = " ".join([layout.problem, *(one.problem for one in found), *unreadable])
        raise AmbiguousInput(problem, [*layout.choices, *(choice for one in found for choice in one.choices)])
    warnings = [] if options.labels or options.is_unlabelled else _checked(sample, layout, tables)
    return FolderSource(sample.path, sample.tree, layout, sample.top.path, warnings=warnings, target=sample.target)


def _checked(sample: InputSample, layout: Layout, tables: list[selection.Candidate]) -> list[InputWarning]:
    repeated = [table.files[0] for table in tables if side_files.repeats_the_labels(sample, layout, table)]
    unused = list(side_files.about_many_images(sample, _labels(sample, layout), repeated, tables))
    return label_checks.check_layout(sample, layout, unused)


def _labels(sample: InputSample, layout: Layout) -> set[str]:
    return {layout.place(path).label for path in sample.top.image_paths(20)} - {""}
