"""The flags that a later build inherits from the last version, so that forgetting one cannot cause a leak."""

import dataclasses
from typing import Any

from beam_pipeline.options import FORMAT_FLAGS, INHERITED, BuildOptions
from beam_pipeline.sources import choosing
from beam_pipeline.sources.advice import flag
from beam_pipeline.sources.base import Source
from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest
from shardmill.images.options import ImageOptions
from shardmill.options import as_list
from shardmill.targets import TARGETS


def inherited_options(options: BuildOptions, previous: Manifest | None) -> dict[str, Any]:
    """Returns the last version's value for each such flag that was left out."""
    before = BuildOptions.recorded_in(previous) if previous else {}
    # These two say the same thing in different ways, so giving one replaces both.
    replaced = {"labels", "label_column"} if options.labels or options.label_column else set()
    replaced |= {"target", "annotations", *FORMAT_FLAGS} if options.is_unlabelled or options.target == "auto" else set()
    replaced |= {"annotations", *FORMAT_FLAGS} if options.target and options.target != before.get("target") else set()
    return {
        name: before[name]
        for name in INHERITED
        if before.get(name) and not getattr(options, name) and name not in replaced
    }


def completed(options: BuildOptions, inherited: dict[str, Any]) -> BuildOptions:
    """Returns the options with those that were inherited.

    Saying that there are no corrections is the same as giving none.
    """
    options = dataclasses.replace(options, **inherited)
    return dataclasses.replace(options, corrections=None) if options.corrections in ("none", "auto") else options


def with_target(options: BuildOptions, target: str) -> BuildOptions:
    """Returns the options with what follows from the target. `class` is recorded only if it was asked for."""
    fit = TARGETS[target].default_fit if options.fit == "auto" else options.fit
    return dataclasses.replace(options, fit=fit, target=options.target if target == "class" else target)


def choose(
    inputs: list[Any], output: str, options: BuildOptions, previous: Manifest | None
) -> tuple[Source[Any], BuildOptions, tuple[str, ...]]:
    """Returns the source, the options with those that were inherited, and notes that say so."""
    inherited = inherited_options(options, previous)
    options = completed(options, inherited)
    afresh: dict[str, Any] = {name: None for name in INHERITED if getattr(options, name) == "auto"}
    options = dataclasses.replace(options, **afresh)
    is_same_target = previous is not None and previous.target == (options.target or "class")
    try:
        source = choosing.choose(inputs, options, output, previous if is_same_target and not afresh else None)
    except UsageError as error:
        hint = (
            f" The last version gave {_flags(inherited)}. A flag with the value auto is forgotten." if inherited else ""
        )
        raise UsageError(f"{error}{hint}") from None
    for name, message in choosing.unused_flags(source, options).items():
        if name == "group" and name in inherited:
            raise UsageError(
                f"The last version had {_flags({name: inherited[name]})}, which this input lacks. "
                "To go on without groups, give --group=none."
            )
        if inherited.pop(name, None) is None:
            raise UsageError(message)
        options = dataclasses.replace(options, **{name: None})  # type: ignore[arg-type]
    options = with_target(options, source.target.name)
    return source, options, notes(options, inherited, previous)


def notes(options: BuildOptions, inherited: dict[str, Any], previous: Manifest | None) -> tuple[str, ...]:
    """Returns what was inherited, and which other options differ from the last version's."""
    found = []
    if previous and previous.target != (options.target or "class"):
        found.append(f"--target is {options.target or 'class'}, and was {previous.target}. The classes get new ids.")
    if previous and inherited:
        dropping = " To drop the groups, give --group=none." if inherited.get("group", "none") != "none" else ""
        found.append(f"Kept {_flags(inherited)} from version {previous.version}.{dropping}")
    for name in ImageOptions.names() if previous and previous.has_images else ():
        before, now = previous.options[name] if previous else None, getattr(options, name)
        if before != now:
            found.append(
                f"--{name} is {now or 'not given'}, and was {before or 'not given'}. Every image is read again."
            )
    recorded = BuildOptions.recorded_in(previous) if previous else options.recorded()
    for name in ("near_duplicates", "duplicates"):
        if recorded[name] != getattr(options, name):
            found.append(f"--{name} is {getattr(options, name)}, and was {recorded[name]}.".lower())
    return tuple(found)


def _flags(values: dict[str, Any]) -> str:
    return " ".join(flag(name, one) for name, value in values.items() for one in as_list(value))
