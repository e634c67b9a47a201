"""Recognises a file that the page of predictions has saved, or a folder of such files."""

import fnmatch

from beam_pipeline.sources.detect.proposals import Proposal
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.inputs import STRAY_IMAGES
from beam_pipeline.sources.read import saved_labels
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.tables import column_types, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from shardmill import storage


def propose(sample: Sample) -> Proposal | None:
    """Returns the part for saved labels, if that is what the input holds."""
    if sample.tree.containers or sample.options.is_unlabelled:
        return None
    names = (
        fnmatch.filter([sample.file], "labels-*.jsonl") if sample.file else fnmatch.filter(sample.top.others, "*.jsonl")
    )
    is_dataset = not sample.file and any(
        len(folder.images) > (0 if folder.path else STRAY_IMAGES)
        for folder in sample.top.walk()
        if not folder.path.startswith(saved_labels.PICTURES)
    )
    if is_dataset or not any(_is_saved(sample, name) for name in sorted(names)):
        return None
    return Proposal([Part(saved_labels=patterns.escaped(sample.file) or "*")])


def _is_saved(sample: Sample, name: str) -> bool:
    """One file without digests is read as any other table."""
    first = next(table_files.read(sample.tree, name, Dialect()), None)
    needed = saved_labels.NEEDED | ({"digest"} if sample.file else set())
    if first is None or not needed <= set(first.column_names) <= saved_labels.FIELDS | {sample.options.group}:
        return False
    return all(map(storage.is_absolute, column_types.names_in(first, "path")))
