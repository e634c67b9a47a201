"""Decides between the ways to label a tree of images: by folders or names, by a table, or as the last version did."""

from typing import Any

from beam_pipeline.sources import unused
from beam_pipeline.sources.advice import AmbiguousInput
from beam_pipeline.sources.base import Source
from beam_pipeline.sources.evidence import Evidence
from beam_pipeline.sources.folder import detection, previous_layout
from beam_pipeline.sources.folder.layout import Layout
from beam_pipeline.sources.folder.source import FolderSource
from beam_pipeline.sources.table import finding
from shardmill.errors import ShardmillError


def find(evidence: Evidence) -> Source[Any] | None:
    """Returns the source for a folder that holds images, on a disk, in a bucket or in an archive."""
    if evidence.file or not evidence.top.total:
        return None
    if evidence.options.takes_every_image and not evidence.options.asks_for_a_table:
        return FolderSource(evidence.path, evidence.tree, Layout("none", {"": ""}), evidence.top.path)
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
    return FolderSource(evidence.path, evidence.tree, layout, evidence.top.path, [warning], target=evidence.target)


def _detect_source(evidence: Evidence) -> Source[Any]:
    options = evidence.options
    layout = detection.try_detect_layout(evidence)
    wants_table = options.asks_for_a_table or (evidence.previous.kind == "table" and not options.labels)
    tables, errors = finding.beside_images(evidence) if wants_table or not options.labels else ([], [])
    is_plain = isinstance(layout, Layout) and layout.labels in ("folder", "filename") and _has_classes(evidence, layout)
    informative = [table for table in tables if table.first.num_columns > 1]  # A bare list of names gives no labels.
    if (tables and wants_table) or (informative and not is_plain):
        source = finding.source(evidence, informative or tables)
        used = [name for table in informative or tables for name in table.files]
        source.findings = [*source.findings, *unused.unused_files(evidence, source.sampled_classes(), used, tables)]
        return source
    if errors and wants_table:
        raise errors[0]
    if isinstance(layout, AmbiguousInput):
        found = list(unused.unused_files(evidence, (), (), tables))
        unreadable = [f"A table beside them cannot be read: {error}" for error in errors[:1]]
        problem = " ".join([layout.problem, *(one.problem for one in found), *unreadable])
        raise AmbiguousInput(problem, [*layout.choices, *(choice for one in found for choice in one.choices)])
    findings = [] if options.labels or options.is_unlabelled else unused.check_layout(evidence, layout, tables)
    return FolderSource(
        evidence.path, evidence.tree, layout, evidence.top.path, findings=findings, target=evidence.target
    )


def _has_classes(evidence: Evidence, layout: Layout) -> bool:
    return len({layout.place(path).label for path in evidence.top.image_paths(20)} - {""}) > 1
