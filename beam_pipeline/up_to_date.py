"""Ends a build early if its input is all containers, and no file or setting has changed.

A file is unchanged while its size and stamp are. The index has those of images, and the manifest those of containers
and the files around them. The pipeline would come to the same result, but sampling an archive takes a pass through
all of it.
"""

import dataclasses
import os
import posixpath
import uuid
from typing import Any

from beam_pipeline import corrections_file, job
from beam_pipeline.dataset import versions
from beam_pipeline.job import Request
from beam_pipeline.options import BuildOptions, Flags
from beam_pipeline.sources import settings as recipe_settings
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.inputs import MOST_CONTAINERS, STRAY_IMAGES
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.settings import Settings
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.images import image_names


@dataclasses.dataclass(frozen=True)
class UpToDate:
    """Takes the place of a Request that would change nothing."""

    output: str
    version: int
    keep: int | None
    opening: list[str]  # The first lines of the summary.
    holds_lock: bool = False

    def confirm(self) -> str:
        """Clears what dead builds left, prunes, and returns the folder of the current version."""
        claim = versions.claim(self.output, uuid.uuid4().hex, self.holds_lock)
        versions.release(claim)
        if claim.after != self.version:
            raise ShardmillError(f"Another build published to {self.output} after this one was set up. Run it again.")
        if self.keep:
            versions.prune(self.output, self.version, self.keep)
        return storage.join(self.output, f"v{self.version}")


def make_request(data: Any, output: str | os.PathLike[str] | None, flags: Flags) -> Request | UpToDate:
    """Returns the build for one input, a list of them or those of the recipe, or UpToDate if there is nothing to do."""
    if output is None:
        raise UsageError("A build needs an output: a new folder, or a dataset that was built before.")
    inputs, output = as_inputs(data), storage.normalise(output)
    settings = Settings.of(inputs, output, flags, previous := versions.current(output))
    # Taken before the input is listed, so that a container that arrives meanwhile counts as a change next time.
    listings = _listings(settings.inputs, output)
    if previous and listings and _follows_its_own_recipe(settings, previous) and _are_unchanged(listings, previous):
        options, info = (
            recipe_settings.for_target(settings.options, settings.options.target or "class"),
            previous.source_info,
        )
        if _is_repeated(output, options, previous):
            return UpToDate(output, previous.version, options.keep, [f"Read {info.path} as {info.description}."])
    request = Request.from_inputs(inputs, output, flags)
    other_files = {
        one.root: dict(listings[one.root].items() - one.containers.items())
        | {
            path: tree.version_at(path)
            for path in one.used_paths
            if one.parts[0].records and not _is_container(one, path)
        }
        for one in request.source.inputs.values()
        if one.root in listings and one.containers and not any(part.image_root for part in one.parts)
    }
    return dataclasses.replace(request, other_files=other_files).with_new_id()


def as_inputs(data: Any) -> list[Any]:
    """Returns one input, several or none as a list."""
    return list(data) if isinstance(data, list | tuple) else [] if data is None else [data]


def paths_in_the_recipe(
    inputs: list[Any], output: str | os.PathLike[str] | None, flags: Flags
) -> list[tuple[str, Any]]:
    """Returns the places that only a recipe names, each after the name of its option."""
    if not output or (inputs and "recipe" not in flags):
        return []
    settings = Settings.of(inputs, folder := storage.normalise(output), flags, versions.current(folder))
    roots = (("image_root", part.image_root) for parts in settings.recipe.inputs.values() for part in parts)
    return [*(("input", one) for one in settings.inputs), *roots]


def _is_container(reader: Reader[Any], path: str) -> bool:
    return path.removeprefix(f"{reader.files.tree.root}/") in reader.containers


def _follows_its_own_recipe(settings: Settings, previous: Manifest) -> bool:
    """Whether the parts are the last version's, and any flag that edits them was given to that too."""
    before, parts = BuildOptions.recorded_in(previous), list(settings.recipe.inputs.values())
    is_edited_alike = all(before[name] == value for name, value in settings.edits.items())
    return previous.source_info.has_parts and is_edited_alike and parts == recipe_settings.stored_parts(previous)


def _are_unchanged(listings: dict[str, dict[str, str]], previous: Manifest) -> bool:
    """Whether the inputs are the last version's, with the same files, and nothing that was opened has changed."""
    inputs = previous.source_info.each_input().values()
    if list(listings) != [one.path for one in inputs]:
        return False
    for one in inputs:
        if one.other_files is None:
            return False
        # An archive that is itself the input is among the other files too, under its own name.
        before = one.other_files | {name: version for name, version in one.containers.items() if name != "."}
        opened = {path: tree.version_at(path) for path in one.other_files if storage.is_absolute(path)}
        if listings[one.path] | opened != before:
            return False
    return True


def _is_repeated(output: str, options: BuildOptions, previous: Manifest) -> bool:
    entries = corrections_file.read(options.corrections, previous.source_info.path)
    is_same = job.has_same_settings(options, corrections_file.fingerprint(entries), previous)
    return is_same and job.can_reuse(output, options, previous)


def _listings(inputs: list[Any], output: str) -> dict[str, dict[str, str]]:
    """Returns the version of each file of each input, or nothing if there are loose images or a DataFrame."""
    found = {}
    for data in inputs:
        if not isinstance(data, str | os.PathLike):
            return {}
        path = storage.normalise(data)
        file, listed, images = storage.at(path).stat(path), {}, 0
        for entry in [file._replace(name=posixpath.basename(path))] if file else storage.at(path).walk(path, output):
            if file or not image_names.is_hidden(entry.name):
                listed[tree.as_utf8(entry.name)] = tree.file_version(entry)
                images += image_names.has_image_extension(entry.name)
                if images > STRAY_IMAGES or len(listed) == 2 * MOST_CONTAINERS:
                    return {}
        if not listed:
            return {}
        found[path] = listed
    return found
