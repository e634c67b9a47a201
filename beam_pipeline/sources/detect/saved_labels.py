"""Recognises a file that the page of predictions has saved, or a folder of such files."""

import fnmatch
import re

from beam_pipeline.sources.detect.proposals import Proposal
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.inputs import STRAY_IMAGES
from beam_pipeline.sources.read import saved_labels
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.tables import column_types, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from shardmill import storage

_COPIES = re.compile(rf"{saved_labels.PICTURES}[0-9a-f]{{16}}/?")


def propose(sample: Sample) -> Proposal | None:
    """Returns the part for saved labels, if that is what the input holds."""
    if sample.tree.containers or sample.options.is_unlabelled:
        return None
    names = [sample.file] if sample.file else list(filter(table_files.is_table, sample.top.others))
    has_copies = not sample.file and any(_COPIES.fullmatch(folder.path) for folder in sample.top.walk())
    is_dataset = not sample.file and any(
        len(folder.images) > (0 if folder.path else STRAY_IMAGES)
        for folder in sample.top.walk()
        if not folder.path.startswith(saved_labels.PICTURES)
    )
    if is_dataset or not (has_copies or any(_is_saved(sample, name) for name in sorted(names))):
        return None
    return Proposal([Part(saved_labels=patterns.escaped(sample.file) or "*")])


def _is_saved(sample: Sample, name: str) -> bool:
    """The page's own name for its files says so. In a folder, so do absolute paths in JSON Lines."""
    is_named = fnmatch.fnmatch(name, "labels-*.jsonl") or (not sample.file and fnmatch.fnmatch(name, "labels-*"))
    if not is_named and (sample.file or not name.endswith(".jsonl")):
        return False
    first = next(table_files.read(sample.tree, name, Dialect()), None)
    if first is None or not set(first.column_names) >= saved_labels.NEEDED:
        return False
    if is_named and "digest" in first.column_names:
        return True
    has_usual_fields = set(first.column_names) <= saved_labels.FIELDS | {sample.options.group}
    return not sample.file and has_usual_fields and all(map(storage.is_absolute, column_types.names_in(first, "path")))
