"""From the inputs, the flags and any recipe to the source that a build reads, and the recipe that it stores."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from beam_pipeline.options import READING_FLAGS, BuildOptions, Flags
from beam_pipeline.sources import following
from beam_pipeline.sources.detect import bit_depth, offers
from beam_pipeline.sources.detect.proposals import Doubt, as_typed
from beam_pipeline.sources.detect.settling import Settled
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.recipe.recipe_file import Recipe
from beam_pipeline.sources.settings import Origin, Settings, for_target, in_a_recipe
from beam_pipeline.sources.source import Source
from beam_pipeline.sources.tables import in_memory
from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest
from shardmill.images.transforms import Transform


class Plan(NamedTuple):
    """What is read, under which options, the recipe that says both, and notes on what was assumed or edited."""

    source: Source
    options: BuildOptions
    recipe: Recipe
    notes: list[str]
    transform: Transform | None


def plan(inputs: Sequence[Any], output: str, flags: Flags, previous: Manifest | None) -> Plan:
    """Returns the plan of a build. `previous` is the output's current version, if it has one."""

    def settings(own: Sequence[Any], further: Flags) -> Settings:
        return Settings.of(own, output, flags | BuildOptions.given(further), previous)

    return _with_offers(settings, inputs, output)


def for_listing(inputs: Sequence[Any], output: str, options: BuildOptions) -> Source:
    """Returns the source that lists every image of some inputs. Of a recipe, only the parts count, less any labels."""

    def settings(own: Sequence[Any], further: Flags) -> Settings:
        edits = {name: value for name in ("path_column", "image_root") if (value := getattr(options, name))}
        edits |= {"recipe": options.recipe, "labels": "none", "transform": "auto"} if options.recipe else {}
        found = Settings.of(own, output, edits, None)
        return dataclasses.replace(found, options=dataclasses.replace(options, **further))

    return _with_offers(settings, inputs, output).source


def _with_offers(settings: Callable[[Sequence[Any], Flags], Settings], inputs: Sequence[Any], output: str) -> Plan:
    """Plans by the `settings` of no further flags, and tries each offer of a question or a warning by its own."""
    opened = functools.cache(lambda path: Input.at(path, output))  # All the attempts share each input's sample.

    def planned(own: Sequence[Any], further: Flags, is_trial: bool) -> tuple[Plan, list[Doubt]]:
        found = settings(own, further)
        files = [opened(one) if isinstance(one, str) else in_memory.as_input(one, output) for one in found.inputs]
        return _planned(found, [following.followed(found, one, is_trial) for one in files])

    def attempt(further: Flags) -> offers.Result:
        other_input = further.pop("input", None)
        if other_input and inputs[1:]:
            raise UsageError("It would replace the other inputs.")
        found, _ = planned([other_input] if other_input else inputs, further, is_trial=True)
        return offers.Result.of(found.source, keeps_own_split=not found.options.split)

    try:
        found, warnings = planned(inputs, {}, is_trial=False)
    except Doubt as doubt:
        raise offers.question(doubt, attempt) from None
    found.source.warnings[:0] = [offers.warning(doubt, attempt) for doubt in warnings]
    return found


def _planned(settings: Settings, found: list[Settled]) -> tuple[Plan, list[Doubt]]:
    source = Source([one.reader for one in found], [one.parts for one in found])
    options = for_target(_with_flags_that_apply(settings, source, found), source.target.name)
    _check_groups(settings, source, options)
    is_depth_settled = settings.previous or "bit_depth" in settings.insisted or options.takes_every_image
    depth = {} if is_depth_settled else bit_depth.of_sample(source)
    options = dataclasses.replace(options, **depth)
    if not options.date_order and len(shown := source.date_orders - {None}) == 1:
        options = dataclasses.replace(options, date_order=shown.pop())  # A night's inbox may be too small to show it.
    if options.resplit and options.split and source.has_own_test and "keep_test" not in settings.insisted:
        options = dataclasses.replace(options, keep_test=False)
    said = [f"The sampled 16-bit images hold {bits}-bit values, so --bit_depth is {bits}." for bits in depth.values()]
    parts = dict(zip(settings.paths, (one.parts for one in found), strict=True))
    recipe = Recipe(parts, in_a_recipe(options) | settings.insisted)
    edits = dict.fromkeys(note for one in found for note in one.notes)
    warnings = [
        Doubt(f"{name}: {doubt.problem}" if name else doubt.problem, doubt.offers)
        for name, one in zip(source.inputs, found, strict=True)
        for doubt in one.warnings
    ]
    notes = [*source.assumptions, *said, *edits, *settings.notes(options)]
    return Plan(source, options, recipe, notes, settings.transform), warnings


def _with_flags_that_apply(settings: Settings, source: Source, found: list[Settled]) -> BuildOptions:
    """Returns the options without the remembered flags that no longer apply. Raises if one of today's does not."""
    options, applied = settings.options, {"recipe"}.union(*(one.flags for one in found))
    applied |= {"group"} if options.group == "group" and options.grouped_by_regex else set()
    idle: Flags = {name: None for name in READING_FLAGS if getattr(options, name) and name not in applied}
    for name in sorted(idle.keys() & settings.edits.keys()):
        flag = as_typed({name: settings.edits[name]})
        hint = " For files, put (?P<group>...) in the --labels regex, or write a recipe." if name == "group" else ""
        raise UsageError(f"{flag} does not apply to {source.root}, which is read as {source.description}.{hint}")
    return dataclasses.replace(options, **idle)


def _check_groups(settings: Settings, source: Source, options: BuildOptions) -> None:
    previous = settings.previous
    had_groups = previous and previous.source_info.grouped
    were_named = previous and previous.options["group"] or any(part.group for part in settings.stored_parts)
    is_meant = options.group == "none" or settings.origin is Origin.WRITTEN
    if had_groups and were_named and not (source.has_groups or is_meant):
        raise UsageError("The last version had groups, which this input lacks. To go on without, give --group=none.")
    if options.split_by == "order" and source.has_groups and options.group != "none":
        raise UsageError("--split_by=order would cut through the input's groups. Leave it out, or give --group=none.")
