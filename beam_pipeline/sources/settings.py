"""Works out which recipe a build follows, and how the flags change it. Nothing here looks at an input."""

import dataclasses
import enum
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
from shardmill.images.transforms import Transform
from shardmill.options import as_list
from shardmill.targets import TARGETS

_OF_DETECTION = ("annotations", "labels", "path_column", "choice")  # Another value can make any part different.
_OF_LABELS = {"labels", "label_column", "choice"}  # These say the same thing in different ways.
_OF_ANNOTATIONS = {"annotations", "box_format", "mask_values"}


class Origin(enum.Enum):
    """Where the parts of a build come from."""

    WRITTEN = enum.auto()  # A user's file. They may leave things unsaid.
    STORED = enum.auto()  # The last version. They are whole.
    MIGRATED = enum.auto()  # The hints of a version from before recipes.
    DETECTED = enum.auto()


@dataclasses.dataclass(frozen=True)
class Settings:
    """`recipe` is the one that is followed, before any edit. An input that it has no parts for is detected."""

    inputs: list[Any]  # Paths, or one DataFrame or collection.
    recipe: Recipe
    origin: Origin
    options: BuildOptions  # With the reading flags that earlier versions were given, for when parts are detected again.
    edits: Flags  # The reading flags that are given now.
    previous: Manifest | None
    insisted: Flags  # Given options that stay in the recipe even at their default, as a build may choose another value.
    transform: Transform | None = None

    @classmethod
    def of(cls, inputs: Sequence[Any], output: str, flags: Flags, previous: Manifest | None) -> "Settings":
        """Takes the inputs and the flags that were given, and the current version of the output."""
        recipe, origin, remembered = _followed(output, flags, previous)
        given = recipe.options | flags
        # A schedule repeats the flags of the first build, whose work the stored parts have done already.
        repeated = {"recipe", *(name for name in _OF_DETECTION if given.get(name) == remembered.get(name))}
        repeated |= {"label_column"} if given.get("label_column") == remembered.get("label_column") == "none" else set()
        edits = {name: value for name, value in given.items() if name in READING_FLAGS and name not in repeated}
        is_unlabelled = "none" in (edits.get("labels"), edits.get("label_column"))
        has_new_target = previous is not None and given.get("target", previous.target) != previous.target
        if is_unlabelled and "target" not in flags:
            given.pop("target", None)

        is_asked_for = flags.get("recipe") == "auto"
        is_needed = has_new_target or is_unlabelled or not edits.keys().isdisjoint(_OF_DETECTION)
        is_needed |= "auto" in (flags.get("target"), *edits.values())
        outdated = _OF_ANNOTATIONS.copy() if has_new_target or is_unlabelled else set()
        outdated |= (
            _OF_LABELS if any(edits[name] != remembered.get(name) for name in edits.keys() & _OF_LABELS) else set()
        )
        if origin is not Origin.WRITTEN and (is_asked_for or (is_needed and "recipe" not in remembered)):
            recipe, origin = Recipe({path: [] for path in recipe.inputs}, recipe.options), Origin.DETECTED
            outdated |= {"recipe", "choice"}

        function, beside = _with_values(given).get("transform"), os.path.dirname(flags.get("recipe", ""))
        transform = Transform(function, [beside] if beside else []) if function else None
        given["transform_hash"] = transform.code_hash if transform else None
        kept = {name: value for name, value in remembered.items() if name not in outdated}
        options = BuildOptions(**_with_values(kept | given))
        insisted = {name: value for name, value in _with_values(given).items() if name in ("bit_depth", "keep_test")}
        inputs = _inputs(inputs, recipe, flags, output)
        return cls(inputs, recipe, origin, options, _with_values(edits), previous, insisted, transform)

    @property
    def paths(self) -> list[str | None]:
        """The inputs as a recipe names them. A DataFrame or a collection has no path."""
        return [one if isinstance(one, str) else None for one in self.inputs]

    @property
    def stored_parts(self) -> list[Part]:
        """The parts that the last version was built by."""
        return [part for own in stored_parts(self.previous) for part in own] if self.previous else []

    def notes(self, options: BuildOptions) -> Iterator[str]:
        """Yields a sentence for each of the final `options` that differs from the last version's, or the recipe's."""
        previous, target = self.previous, options.target or "class"
        if previous:
            before = BuildOptions.recorded_in(previous)
        elif options.recipe:
            before = for_target(BuildOptions(**_with_values(self.recipe.options)), target).recorded()
        else:
            return
        if previous and previous.target != target:
            yield f"--target is {target}, and was {previous.target}. The classes get new ids."
        for name, value in options.recorded().items():
            is_implied = name == "transform_hash" and not (value and before[name])
            if name not in (*READING_FLAGS, "target") and not is_implied and value != before[name]:
                change = f"--{name} is {_shown(value)}, and was {_shown(before[name])}."
                change = "The transform's code has changed." if name == "transform_hash" else change
                is_read_again = previous and previous.has_images and name in ImageOptions.names()
                yield f"{change} Every image is read again." if is_read_again else change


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


def stored_parts(manifest: Manifest) -> list[list[Part]]:
    """Returns the parts of each input that a version was built by."""
    return [msgspec.convert(one.parts, list[Part], str_keys=True) for one in manifest.source_info.each_input().values()]


def _followed(output: str, flags: Flags, previous: Manifest | None) -> tuple[Recipe, Origin, Flags]:
    """Returns the recipe to follow, where it is from, and the reading flags that led to it."""
    if flags.get("recipe", "auto") != "auto":
        return recipe_file.load(flags["recipe"]), Origin.WRITTEN, {}
    if previous is None:
        return Recipe(), Origin.DETECTED, {}
    before, info = BuildOptions.recorded_in(previous), previous.source_info
    remembered = {name: before[name] for name in READING_FLAGS if before[name]}
    path = storage.join(output, f"v{previous.version}", recipe_file.NAME)
    if not storage.at(output).stat(path):
        paths = (one.path if storage.is_absolute(one.path) else None for one in info.each_input().values())
        recipe = Recipe(dict(zip(paths, stored_parts(previous), strict=True)), in_a_recipe(BuildOptions(**before)))
        return recipe, Origin.STORED if info.has_parts else Origin.MIGRATED, remembered
    recipe = recipe_file.load(path)
    is_edited = info.has_parts and list(recipe.inputs.values()) != stored_parts(previous)
    if is_edited and "recipe" not in flags:
        return recipe, Origin.WRITTEN, {"recipe": path}
    return recipe, Origin.STORED, remembered


def _with_values(flags: Flags) -> Flags:
    """Leaves out the flags that only take an option out of the recipe."""
    return {
        name: value for name, value in flags.items() if value != "auto" and (name, value) != ("corrections", "none")
    }


def _inputs(given: Sequence[Any], recipe: Recipe, flags: Flags, output: str) -> list[Any]:
    found = [storage.normalise(one) if isinstance(one, str | os.PathLike) else one for one in given or recipe.inputs]
    if not found or any(one is None for one in found):
        where = f"{output or 'the output'} has no recipe that names an input"
        where = f"{flags['recipe']} names no input" if flags.get("recipe", "auto") != "auto" else where
        raise UsageError(f"There is nothing to read, as {where}. Give --input, or a --recipe with the key input.")
    if found[1:] and not all(isinstance(one, str) for one in found):
        raise UsageError("Several inputs must all be paths. Join DataFrames with pandas.concat.")
    return found


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "unset" if value is None else " ".join(as_list(value)) if isinstance(value, list) else str(value)
