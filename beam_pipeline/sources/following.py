"""Reads one input by the recipe that a build follows. It is detected only if that has nothing to say about it."""

import dataclasses
import posixpath
from collections.abc import Sequence
from typing import Any

from beam_pipeline.options import READING_FLAGS, BuildOptions
from beam_pipeline.sources.detect import completion, migration, saved_labels, settling
from beam_pipeline.sources.detect.proposals import Doubt, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.detect.settling import Settled
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.read import fields, opening
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.recipe import edits
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.settings import Origin, Settings
from beam_pipeline.sources.tables.columns import MissingColumn
from beam_pipeline.sources.tables.table_files import RowsTree
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Manifest
from shardmill.text import abbreviate


def followed(settings: Settings, files: Input, is_trial: bool) -> Settled:
    """Returns how one input is read. A further table of just paths and labels needs no flag for a column."""
    try:
        return _followed(settings, files, is_trial)
    except MissingColumn as error:
        is_further = files.path in settings.paths[1:]
        if not (is_further and list(error.names) == ["path", "label"] and getattr(settings.options, error.flag)):
            raise
        without: dict[str, Any] = {error.flag: None}
    return followed(
        dataclasses.replace(settings, options=dataclasses.replace(settings.options, **without)), files, is_trial
    )


def _followed(settings: Settings, files: Input, is_trial: bool) -> Settled:
    options, previous = settings.options, settings.previous
    path = None if isinstance(files.tree, RowsTree) else files.path
    earlier = path if path in settings.recipe.inputs else _moved_from(settings, files)
    if previous and settings.origin is Origin.MIGRATED and earlier in settings.recipe.inputs:
        infos = dict(zip(settings.recipe.inputs, previous.source_info.each_input().values(), strict=True))
        return migration.settled(files, options, previous, infos[earlier])
    parts = [_renamed(part, earlier or "", files) for part in settings.recipe.inputs.get(earlier, [])]
    flags = BuildOptions(**{name: getattr(options, name) for name in settings.edits})
    if parts and settings.origin is Origin.WRITTEN:
        parts = [completion.carried_over(part, settings.stored_parts) for part in parts]
        notes = _notes(parts, settling.edited(files, parts, options, flags)[0])
        written = settling.stated(files, parts, options, flags, is_trial)
        if not options.takes_every_image and (previous is None or previous.source_info.grouped):
            written = settling.with_plain_group(files, written, options, is_trial)
        return written._replace(notes=notes)
    try:
        if parts and (found := _by_stored_parts(settings, files, parts, flags, is_trial)):
            return found
    except ShardmillError as error:
        if earlier == path or options.recipe:  # Otherwise the input has been replaced by one of another layout.
            is_specific = isinstance(error, Doubt | MissingColumn) or options.recipe
            raise error if is_specific else Doubt(str(error), [offer("detects it afresh", recipe="auto")]) from None
    notes = [f"A recipe was detected for {files.path}."] if previous else []
    return settling.detected(files, options, is_trial)._replace(notes=notes)


def _moved_from(settings: Settings, files: Input) -> str | None:
    """Returns the one input of the recipe whose place this one takes, or an empty text if there is none."""
    given = settings.paths
    gone = [path for path in settings.recipe.inputs if path not in given]
    if len(gone) != 1:
        return ""
    if settings.origin is Origin.WRITTEN:  # A night adds its saved labels to the inputs.
        return "" if given[1:] and saved_labels.propose(Sample(files, settings.options)) else gone[0]
    return gone[0] if len(given) == len(settings.recipe.inputs) else ""


def _renamed(part: Part, earlier: str, files: Input) -> Part:
    """Returns a part for an input that is one file, and may have had another name."""
    old, new = patterns.escaped(posixpath.basename(earlier)), patterns.escaped(files.file)
    is_renamed = new and posixpath.basename(earlier) != posixpath.basename(files.file)
    return part.with_paths(str, lambda text: new if text == old else text) if is_renamed else part


def _by_stored_parts(
    settings: Settings, files: Input, parts: list[Part], flags: BuildOptions, is_trial: bool
) -> Settled | None:
    """Executes the last version's parts. Returns None if a flag fits none of them, and so calls for new ones."""
    options = settings.options
    edited, applied = settling.edited(files, parts, options, flags)
    if len(settings.inputs) == 1 and not options.recipe and settings.edits.keys() - applied:
        return None
    applied |= set(READING_FLAGS) - settings.edits.keys()
    has_new_target = settings.previous and settings.previous.target != (options.target or "class")
    if edited != parts or has_new_target:
        found = settling.stated(files, edited, options, BuildOptions(), is_trial)
        return found._replace(flags=applied, notes=_notes(parts, edited))
    reader = opening.opened(files, parts, options, may_lack_some=True, is_trial=is_trial)
    if settings.previous:
        _check_still_fits(reader, settings.previous)
    return Settled(parts, reader, (), applied)


def _check_still_fits(reader: Reader[Any], previous: Manifest) -> None:
    """Raises if an input has been rearranged. Folders that were moved one level down would still match."""
    problems = reader.sample["problem"].to_pylist()
    if problems and all(problem.startswith(fields.NO_FILE) for problem in problems):
        raise ShardmillError(f"None of the sampled images of {reader.root} is where its recipe says: {problems[0]}.")
    classes = reader.sampled_classes() if reader.parts[0].files and reader.target.is_one_class else {}
    folders = {name for path in reader.sample["source"].to_pylist() for name in path.split("/")[:-1]}
    if classes and classes.keys().isdisjoint(previous.labels) and folders.intersection(previous.labels):
        raise ShardmillError(
            f"By its recipe, {reader.root} would now have the classes {abbreviate(sorted(classes), 3)}, and none of "
            f"{abbreviate(previous.labels, 3)}. It seems to have been rearranged."
        )


def _notes(before: Sequence[Part], after: Sequence[Part]) -> list[str]:
    return [f"In the recipe, {change}." for change in edits.changes(before, after)]
