"""Works out which recipe a build follows, and how the flags change it. Nothing here looks at an input."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from beam_pipeline.options import OF_ONE_RUN, READING_FLAGS, BuildOptions, Flags
from beam_pipeline.sources.recipe import recipe_file
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.recipe.recipe_file import Recipe
from shardmill import storage
from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest
from shardmill.images.options import ImageOptions
from shardmill.options import as_list
from shardmill.targets import TARGETS

_OF_DETECTION = ("annotations", "labels", "path_column", "choice")  # Another value can make any part different.


@dataclasses.dataclass(frozen=True)
class Settings:
    """`recipe` is the one that is followed, before any edit. It has no parts for the inputs that are to be detected."""

    inputs: list[Any]  # Paths, or one DataFrame or collection.
    recipe: Recipe
    options: BuildOptions  # With the reading flags that earlier versions were given.
    edits: Flags  # The reading flags that are given now.
    previous: Manifest | None
    is_stored: bool = False  # Whether the parts are the last version's, and so are whole.
    needs_migration: bool = False  # Whether the last version is from before recipes, and has not been given one.

    @classmethod
    def of(cls, inputs: Sequence[Any], output: str, flags: Flags, previous: Manifest | None) -> "Settings":
        """Takes the inputs and the flags that were given, and the current version of the output."""
        stated = flags.get("recipe", "auto") != "auto"
        recipe = recipe_file.load(flags["recipe"]) if stated else _stored(output, previous)
        before = BuildOptions.recorded_in(previous) if previous else {}
        remembered = {} if stated else {name: before[name] for name in READING_FLAGS if before.get(name)}
        if previous and not stated and previous.source_info.has_parts and _parts(recipe) != stored_parts(previous):
            stated, remembered = True, {"recipe": stored_path(output, previous)}  # It has been edited where it lies.
        given = recipe.options | flags
        edits = {name: value for name, value in given.items() if name in READING_FLAGS and name != "recipe"}
        edits = {
            name: value for name, value in edits.items() if name not in _OF_DETECTION or value != remembered.get(name)
        }
        has_new_target = previous is not None and given.get("target", previous.target) != previous.target
        is_afresh = flags.get("recipe") == "auto" or "auto" in (*edits.values(), flags.get("target"))
        is_afresh |= not (stated or remembered.get("recipe")) and (
            has_new_target or not edits.keys().isdisjoint(_OF_DETECTION) or edits.get("label_column") == "none"
        )
        merged = _still_valid(remembered, flags, has_new_target, is_afresh and not stated) | given
        if (
            flags.keys() & {"labels", "label_column"}
            and "none" in (merged.get("labels"), merged.get("label_column"))
            and "target" not in flags
        ):
            merged.pop("target", None)
        merged = {
            name: value
            for name, value in merged.items()
            if value != "auto" and (name, value) != ("corrections", "none")
        }
        paths = [storage.normalise(one) if isinstance(one, str | os.PathLike) else one for one in inputs] or list(
            recipe.inputs
        )
        _check_inputs(paths, flags, output)
        if is_afresh and not stated:
            recipe = dataclasses.replace(recipe, inputs={path: [] for path in recipe.inputs})
        is_stored = previous is not None and not (stated or is_afresh)
        is_old = is_stored and not any(recipe.inputs.values())
        edits = {name: value for name, value in edits.items() if value != "auto"}
        return cls(paths, recipe, BuildOptions(**merged), edits, previous, is_stored, is_old)

    def notes(self, options: BuildOptions) -> Iterator[str]:
        """Yields a sentence for each of the final `options` that differs from the recipe's, or the last version's."""
        previous = self.previous
        if previous and previous.target != (options.target or "class"):
            yield f"--target is {options.target or 'class'}, and was {previous.target}. The classes get new ids."
        if not (previous or self.recipe.options or options.recipe):
            return
        before = (
            BuildOptions.recorded_in(previous)
            if previous
            else dataclasses.asdict(for_target(BuildOptions(**self.recipe.options), options.target or "class"))
        )
        for name in (name for name in options.recorded() if name not in (*READING_FLAGS, "target")):
            if (old := before[name]) != (new := getattr(options, name)):
                again = (
                    " Every image is read again."
                    if previous and previous.has_images and name in ImageOptions.names()
                    else ""
                )
                yield f"--{name} is {_shown(new)}, and was {_shown(old)}.{again}"


def for_target(options: BuildOptions, target: str) -> BuildOptions:
    """Returns the options with what follows from the target. `class` is recorded only if it was asked for."""
    fit = TARGETS[target].default_fit if options.fit == "auto" else options.fit
    return dataclasses.replace(options, fit=fit, target=options.target if target == "class" else target)


def in_a_recipe(options: BuildOptions) -> Flags:
    """Returns the options that a recipe holds. The fit is stated with a size, so that it outlasts a new default."""
    defaults = for_target(BuildOptions(), options.target or "class")
    skipped = {*READING_FLAGS, *OF_ONE_RUN} - {"max_rejected"}
    values = {name: getattr(options, name) for name in options.names() if name not in skipped}
    is_stated = {"fit": bool(options.size), "target": bool(options.target)}
    return {name: value for name, value in values.items() if is_stated.get(name) or value != getattr(defaults, name)}


def stored_path(output: str, manifest: Manifest) -> str:
    """Returns the path of a version's recipe."""
    return storage.join(output, f"v{manifest.version}", recipe_file.NAME)


def stored_parts(manifest: Manifest) -> list[list[Part]]:
    """Returns the parts of each input that a version was built by."""
    return [msgspec.convert(one.parts, list[Part], str_keys=True) for one in manifest.source_info.each_input().values()]


def _parts(recipe: Recipe) -> list[list[Part]]:
    return list(recipe.inputs.values())


def _stored(output: str, previous: Manifest | None) -> Recipe:
    """If a version has no file, its manifest gives the options, and any parts."""
    if previous is None:
        return Recipe()
    if storage.at(output).stat(path := stored_path(output, previous)):
        return recipe_file.load(path)
    paths = (one.path if storage.is_absolute(one.path) else None for one in previous.source_info.each_input().values())
    options = in_a_recipe(BuildOptions(**BuildOptions.recorded_in(previous)))
    return Recipe(dict(zip(paths, stored_parts(previous), strict=True)), options)


def _still_valid(remembered: Flags, flags: Flags, has_new_target: bool, is_afresh: bool) -> Flags:
    """Returns the remembered flags that those of today do not replace."""
    # These say the same thing in different ways, so giving one replaces the others.
    replaced = (
        {"labels", "label_column", "choice"}
        if any(
            flags.get(name, remembered.get(name)) != remembered.get(name)
            for name in ("labels", "label_column", "choice")
        )
        else set()
    )
    is_unlabelled = "none" in (flags.get("labels"), flags.get("label_column"))
    replaced |= {"annotations", "box_format", "mask_values"} if has_new_target or is_unlabelled else set()
    replaced |= {"recipe", "choice"} if is_afresh else set()
    return {name: value for name, value in remembered.items() if name not in replaced}


def _check_inputs(inputs: list[Any], flags: Flags, output: str) -> None:
    if not inputs or any(one is None for one in inputs):
        where = (
            f"{flags['recipe']} names no input"
            if flags.get("recipe", "auto") != "auto"
            else f"{output or 'the output'} has no recipe that names an input"
        )
        raise UsageError(f"There is nothing to read, as {where}. Give --input, or a --recipe with the key input.")
    if inputs[1:] and not all(isinstance(one, str) for one in inputs):
        raise UsageError("Several inputs must all be paths. Join DataFrames with pandas.concat.")


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "not given" if value is None else " ".join(as_list(value)) if isinstance(value, list) else str(value)
