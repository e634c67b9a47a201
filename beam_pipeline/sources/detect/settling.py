"""Takes one input from its parts, or from none, to a reader: detect, edit, complete, try and judge."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.detect import choosing, completion, judging
from beam_pipeline.sources.detect.proposals import AS_FOUND, Doubt, Proposal
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.read import opening
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.read.roles import WHOLE_FLOAT
from beam_pipeline.sources.recipe import edits
from beam_pipeline.sources.recipe.parts import Part
from shardmill.errors import ShardmillError, UsageError

_FILES_SNIFFED = 10


class Settled(NamedTuple):
    """Whole parts with their reader, warnings, and the names of the flags that applied."""

    parts: list[Part]
    reader: Reader[Any]
    warnings: Sequence[Doubt]
    flags: set[str]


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
    return Settled(parts, reader, warnings, applied)


def detected(files: Input, options: BuildOptions, is_trial: bool = False) -> Settled:
    """Returns how an input is read when no recipe says so. Raises Doubt if that is not plain, or gives nonsense."""
    proposal = proposed(files, options)
    found = stated(files, proposal.parts, options, options, is_trial)
    trial = judging.Trial(Sample(found.reader.files, options), found.parts, found.reader)
    if options.takes_every_image:
        return found._replace(warnings=proposal.warnings)
    if group := judging.plain_group(trial):
        grouped = [
            part.but(group=group)
            if group[1:-1] in found.reader.field_names(number, found.reader.sampled_fields(number))
            else part
            for number, part in enumerate(found.parts)
        ]
        found = stated(files, grouped, options, options, is_trial)
        trial = trial._replace(parts=found.parts, reader=found.reader)
    has_chosen = options.choice == AS_FOUND
    for doubt in () if has_chosen else judging.doubts(trial):
        if not (chosen := [one.parts for one in doubt.offers if one.parts and one.flags == {"choice": options.choice}]):
            raise doubt
        found, has_chosen = stated(files, chosen[0], options, options, is_trial), True
        break
    has_chosen |= bool(options.choice and found.parts[0].table and not found.reader.files.file)
    applied = found.flags | {"annotations"} if found.parts[0].is_annotated else found.flags
    warnings = [*proposal.warnings, *found.warnings, *judging.warnings(trial)]
    return found._replace(warnings=warnings, flags=applied | ({"choice"} if has_chosen else set()))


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
