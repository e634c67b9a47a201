"""Takes one input from its parts, or from none, to a reader: detect, edit, complete, try and judge."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.detect import choosing, completion
from beam_pipeline.sources.detect.judging import checks, unused_columns, unused_levels, unused_tables
from beam_pipeline.sources.detect.judging.trial import Trial
from beam_pipeline.sources.detect.proposals import AS_FOUND, Doubt, Proposal
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.read import opening
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.read.roles import WHOLE_FLOAT
from beam_pipeline.sources.recipe import edits, templates
from beam_pipeline.sources.recipe.parts import Part
from shardmill.errors import ShardmillError, UsageError
from shardmill.options import as_list

_FILES_SNIFFED = 10


class Settled(NamedTuple):
    """Whole parts with their reader, warnings, and the names of the flags that applied."""

    parts: list[Part]
    reader: Reader[Any]
    warnings: Sequence[Doubt]
    flags: set[str]
    notes: Sequence[str] = ()  # On each change to the recipe.


def edited(
    files: Input, parts: Sequence[Part], options: BuildOptions, flags: BuildOptions
) -> tuple[list[Part], set[str]]:
    """Returns the parts as the `flags` change them, and the names of those flags that apply."""

    def field_names(number: int) -> list[str]:
        reader = opening.unprepared(files, parts, options.for_any_target)
        return reader.field_names(number, reader.sampled_fields(number))

    found = [
        edits.edited(part, flags, functools.cache(functools.partial(field_names, number)))
        for number, part in enumerate(parts)
    ]
    return [part for part, _ in found], set[str]().union(*(applied for _, applied in found))


def stated(
    files: Input, parts: Sequence[Part], options: BuildOptions, flags: BuildOptions, is_trial: bool = False
) -> Settled:
    """Returns parts that a user or a detector has written, edited by the `flags` and completed."""
    parts, applied = edited(files, parts, options, flags)
    parts, warnings = completion.completed(Sample(files, options), parts)
    reader = opening.opened(files, parts, options, is_trial=is_trial)
    # Were a 1 to join labels such as 1.0 on a later night, that would otherwise rename them.
    is_mixed = "label" in reader.roles[0].whole_numbers or not reader.target.is_one_class
    if parts[0].table and not is_mixed and any(map(WHOLE_FLOAT.fullmatch, reader.sampled_classes())):
        parts = [part.but(keep_decimals=True) for part in parts]
    return Settled(parts, reader, [*warnings, *_idle_excludes(reader.files, parts)], applied)


def _idle_excludes(files: Input, parts: Sequence[Part]) -> Iterator[Doubt]:
    """Only the top of an input is listed in full, so only a pattern's first name can be judged."""
    for text in (text for part in parts if not part.image_root for text in as_list(part.exclude)):
        first, top = text.partition("/")[0], files.top
        if "**" not in first and all(
            patterns.pattern(first).match(name) is None for name in (*top.folders, *top.images, *top.others)
        ):
            yield Doubt(f"The recipe's exclude: {text} matches nothing. Its path has to start at the input.")


def detected(files: Input, options: BuildOptions, is_trial: bool = False) -> Settled:
    """Returns how an input is read when no recipe says so. Raises Doubt if that is not plain, or gives nonsense."""

    def tried(parts: Sequence[Part]) -> tuple[Settled, Trial]:
        found = stated(files, parts, options, options, is_trial)
        return found, Trial(Sample(found.reader.files, options), found.parts, found.reader)

    proposal = proposed(files, options)
    found, trial = tried(proposal.parts)
    if options.takes_every_image:
        return found._replace(warnings=proposal.warnings)
    if grouped := _grouped_by_a_column(trial) or (not options.choice and unused_levels.plain_groups(trial)):
        found, trial = tried(grouped)
    elif joined := unused_tables.joined_for_groups(trial):
        found, trial = tried(joined)
        table = joined[0].join[-1].table
        proposal = proposal._replace(warnings=[one for one in proposal.warnings if table not in one.problem])
    has_chosen = options.choice == AS_FOUND or bool(found.parts[0].table and not found.reader.files.file)
    if options.choice != AS_FOUND and (doubt := next(checks.doubts(trial), None)):
        chosen = next((one.parts for one in doubt.offers if one.flags == {"choice": options.choice}), None)
        if not chosen:
            raise doubt
        (found, trial), has_chosen = tried(chosen), True
    hints = {"annotations": found.parts[0].is_annotated, "choice": has_chosen}
    return found._replace(
        warnings=[*proposal.warnings, *found.warnings, *checks.warnings(trial)],
        flags=found.flags | {name for name, applies in hints.items() if applies},
    )


def with_plain_group(files: Input, found: Settled, options: BuildOptions, is_trial: bool) -> Settled:
    """Completes written parts that say nothing about groups, and have a column such as `patient_id`."""
    is_unsaid = all(part.group is None for part in found.parts)
    grouped = is_unsaid and _grouped_by_a_column(Trial(Sample(found.reader.files, options), found.parts, found.reader))
    return stated(files, grouped, options, BuildOptions(), is_trial)._replace(flags=found.flags) if grouped else found


def _grouped_by_a_column(trial: Trial) -> list[Part]:
    if not (column := unused_columns.plain_group(trial)):
        return []
    have_it = (column in trial.reader.sampled_fields(number).column_names for number in range(len(trial.parts)))
    group = templates.of_field(column)
    return [part.but(group=group) if has_it else part for part, has_it in zip(trial.parts, have_it, strict=True)]


def proposed(files: Input, options: BuildOptions) -> Proposal:
    """Returns the detectors' choice. If there is none, the cause may be that Git has not fetched the files."""
    if files.path == files.tree.output:
        raise UsageError(f"--input and --output are both {files.path}. Give the dataset a folder of its own.")
    try:
        return choosing.propose(Sample(files, options))
    except ShardmillError:
        for name in () if files.tree.containers else files.other_paths()[:_FILES_SNIFFED]:
            files.refuse_lfs_pointer(name)
        raise
