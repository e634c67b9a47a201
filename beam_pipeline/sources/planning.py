"""From the inputs, the flags and any recipe to the source that a build reads, and the recipe that it stores."""

import dataclasses
import functools
import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

from beam_pipeline.options import READING_FLAGS, BuildOptions, Flags
from beam_pipeline.sources import settings as recipe_settings
from beam_pipeline.sources.detect import completion, migration, offers, settling
from beam_pipeline.sources.detect.proposals import Doubt, as_typed, offer
from beam_pipeline.sources.detect.settling import Settled
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.read import opening
from beam_pipeline.sources.recipe import edits
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.recipe.recipe_file import Recipe
from beam_pipeline.sources.settings import Settings
from beam_pipeline.sources.source import Source, input_names
from beam_pipeline.sources.tables import in_memory
from beam_pipeline.sources.tables.columns import MissingColumn
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import InputInfo
from shardmill.text import abbreviate

_AFRESH = offer("detects the recipe afresh", recipe="auto")


class Plan(NamedTuple):
    """What is read, under which options, the recipe that says both, and notes on what was assumed or edited."""

    source: Source
    options: BuildOptions
    recipe: Recipe
    notes: list[str]


def plan(inputs: Sequence[Any], output: str, flags: Flags, previous: Any) -> Plan:
    """Returns the plan of a build. `previous` is the output's current Manifest, if it has one."""

    def settings(further: Flags) -> Settings:
        own = further.pop("input", None)
        return Settings.of(inputs if own is None else [own], output, flags | BuildOptions.given(further), previous)

    return _with_offers(settings, output)


def for_listing(inputs: Sequence[Any], output: str, options: BuildOptions) -> Source:
    """Returns the source that lists every image of some inputs. No recipe is stored or followed."""

    def settings(further: Flags) -> Settings:
        own = further.pop("input", None)
        found = Settings.of(inputs if own is None else [own], output, {}, None)
        return dataclasses.replace(found, options=dataclasses.replace(options, **further))

    return _with_offers(settings, output).source


def _with_offers(settings: Any, output: str) -> Plan:
    """Plans by the `settings` of no further flags. The offers of a question or a warning are tried by theirs."""
    given, opened = settings({}), functools.cache(lambda path: Input.at(path, output))

    def files_of(data: Any) -> Input:
        return opened(data) if isinstance(data, str) else in_memory.as_input(data, output)

    def attempt(further: Flags) -> offers.Result:
        if "input" in further and given.inputs[1:]:
            raise UsageError("It would replace the other inputs.")
        found = _Planner(settings(further), files_of, is_trial=True).plan()[0]
        return offers.Result.of(found.source, not found.options.split)

    try:
        found, warnings = _Planner(given, files_of).plan()
    except Doubt as doubt:
        raise offers.question(doubt, attempt) from None
    found.source.warnings[:0] = [prefix + offers.warning(doubt, attempt) for prefix, doubt in warnings]
    return found


@dataclasses.dataclass
class _Planner:
    settings: Settings
    files_of: Any  # Opens a path or a DataFrame as an Input.
    is_trial: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)

    def plan(self) -> tuple[Plan, list[tuple[str, Doubt]]]:
        settings = self.settings
        paths = [one if isinstance(one, str) else None for one in settings.inputs]
        names = input_names([path or "" for path in paths])
        found = [
            self._further(data, path) if number else self._one(data, path, settings.options)
            for number, (data, path) in enumerate(zip(settings.inputs, paths, strict=True))
        ]
        source = Source([one.reader for one in found], [one.parts for one in found])
        options = recipe_settings.for_target(self._with_flags_that_apply(source, found), source.target.name)
        self._check_groups(source, options)
        recipe = Recipe(
            {path: one.parts for path, one in zip(paths, found, strict=True)}, recipe_settings.in_a_recipe(options)
        )
        notes = [*source.assumptions, *dict.fromkeys(self.notes), *settings.notes(options)]
        warnings = [
            (name and f"{name}: ", doubt) for name, one in zip(names, found, strict=True) for doubt in one.warnings
        ]
        return Plan(source, options, recipe, notes), warnings

    def _further(self, data: Any, path: str | None) -> Settled:
        """A table of just paths and labels that follows another input is read without the flags for other columns."""
        options, warnings = self.settings.options, list[Doubt]()
        while True:
            try:
                found = self._one(data, path, options)
                return found._replace(warnings=[*found.warnings, *warnings])
            except MissingColumn as error:
                if list(error.names) != ["path", "label"] or not getattr(options, error.flag):
                    raise
                if error.flag == "group":
                    warnings.append(
                        Doubt(
                            f"It has no column {options.group!r}, so its pictures have no group, and may land in another "
                            "split than the group that they belong to. If you know their groups, add that column."
                        )
                    )
                options = dataclasses.replace(options, **{error.flag: None})  # type: ignore[arg-type]

    def _one(self, data: Any, path: str | None, options: BuildOptions) -> Settled:
        settings, files = self.settings, self.files_of(data)
        flags = BuildOptions(**{name: getattr(options, name) for name in settings.edits})
        if settings.needs_migration and (info := self._earlier(path)):
            found = migration.settled(files, options, settings.previous, info)  # type: ignore[arg-type]
            return found if not flags.box_format else settling.stated(files, found.parts, options, flags)
        parts, has_moved = self._parts_for(path, files)
        if parts and not settings.is_stored:
            stored = (
                [part for own in recipe_settings.stored_parts(settings.previous) for part in own]
                if settings.previous
                else []
            )
            parts = [completion.carried_over(part, stored) for part in parts]
            self._note_edits(parts, settling.edited(files, parts, options, flags)[0])
            return settling.stated(files, parts, options, flags, self.is_trial)
        kept = self._by_stored_parts(files, parts, options, flags, has_moved) if parts else None
        if kept is None and settings.previous:
            self.notes.append(f"A recipe was detected for {files.path}.")
        return kept or settling.detected(files, options, self.is_trial)

    def _earlier(self, path: str | None) -> InputInfo | None:
        """Finds an input in the last version. One that stands alone may have moved, and others go by their path."""
        infos = list(self.settings.previous.source_info.each_input().values()) if self.settings.previous else []
        return (
            infos[0]
            if len(infos) == len(self.settings.inputs) == 1
            else next((one for one in infos if one.path == path), None)
        )

    def _parts_for(self, path: str | None, files: Input) -> tuple[list[Part], bool]:
        """Returns the recipe's parts for an input, and whether they were written for another path."""
        own = self.settings.recipe.inputs
        if path in own or len(own) != 1 or (self.settings.inputs[1:] and self.settings.is_stored):
            return own.get(path, []), False
        ((earlier, parts),) = own.items()
        if path and earlier in self.settings.inputs:
            return [], False
        old, new = (patterns.escaped(name) for name in (posixpath.basename(earlier or ""), files.file))
        return [part.with_paths(str, lambda text: new if text == old and new else text) for part in parts], True

    def _by_stored_parts(
        self, files: Input, parts: list[Part], options: BuildOptions, flags: BuildOptions, has_moved: bool
    ) -> Settled | None:
        """Executes the last version's parts. Returns None if a flag or another input calls for new ones."""
        try:
            edited, applied = settling.edited(files, parts, options, flags)
            if len(self.settings.inputs) == 1 and not options.recipe and self.settings.edits.keys() - applied:
                return None
            if edited == parts:
                found = Settled(parts, opening.opened(files, parts, options, True, self.is_trial), (), applied)
                self._check_still_fits(found)
            else:
                found = settling.stated(files, edited, options, BuildOptions(), self.is_trial)._replace(flags=applied)
        except ShardmillError as error:
            if has_moved and not options.recipe:
                return None
            if isinstance(error, Doubt | MissingColumn):
                raise
            raise Doubt(str(error), [_AFRESH]) from None
        self._note_edits(parts, edited)
        return found._replace(flags=found.flags | set(READING_FLAGS) - self.settings.edits.keys())

    def _check_still_fits(self, found: Settled) -> None:
        """Folders that were moved one level down would still match, and give every image another label."""
        problems = found.reader.sample["problem"].to_pylist()
        if found.parts[0].table and problems and all(problem.startswith("there is no file") for problem in problems):
            raise ShardmillError(
                f"None of the sampled images of {found.reader.root} is where its recipe says: {problems[0]}."
            )
        previous, classes = self.settings.previous, found.reader.sampled_classes()
        paths = (
            found.reader.sample["source"].to_pylist()
            if found.parts[0].files and found.reader.target.is_one_class
            else []
        )
        folders = {name for path in paths for name in path.split("/")[:-1]}
        if (
            previous
            and classes
            and classes.keys().isdisjoint(previous.labels)
            and folders.intersection(previous.labels)
        ):
            raise ShardmillError(
                f"By the recipe of version {previous.version}, {found.reader.root} would now have the classes "
                f"{abbreviate(sorted(classes), 3)}, and none of {abbreviate(previous.labels, 3)}. It seems to have been rearranged."
            )

    def _note_edits(self, before: Sequence[Part], after: Sequence[Part]) -> None:
        self.notes += (f"In the recipe, {change}." for change in edits.changes(before, after))

    def _with_flags_that_apply(self, source: Source, found: list[Settled]) -> BuildOptions:
        """Returns the options without the remembered flags that no longer apply. Raises if one of today's does not."""
        options, applied = self.settings.options, {"recipe"}.union(*(one.flags for one in found))
        idle = [name for name in READING_FLAGS if getattr(options, name) and name not in applied]
        for name in (name for name in idle if name in self.settings.edits or options.takes_every_image):
            if name == "group" and options.group == "group" and options.grouped_by_regex:
                continue
            hint = " For files, put (?P<group>...) in the --labels regex." if name == "group" else ""
            raise UsageError(
                f"{as_typed({name: getattr(options, name)})} does not apply to {source.root}, which is read as {source.description}.{hint}"
            )
        return dataclasses.replace(options, **dict[str, Any](dict.fromkeys(idle)))

    def _check_groups(self, source: Source, options: BuildOptions) -> None:
        previous = self.settings.previous
        is_declined = options.group == "none" or not self.settings.is_stored and self.settings.options.recipe
        was_given = (
            previous
            and previous.source_info.grouped
            and (
                previous.options["group"]
                or any(part.group for own in recipe_settings.stored_parts(previous) for part in own)
            )
        )
        if was_given and not (source.has_groups or is_declined):
            raise UsageError(
                "The last version had groups, which this input lacks. To go on without them, give --group=none."
            )
        if options.split_by == "order" and source.has_groups and options.group != "none":
            raise UsageError(
                "--split_by=order would cut through the input's groups. Leave it out, or give --group=none."
            )
