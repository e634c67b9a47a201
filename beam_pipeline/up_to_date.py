"""Ends a build early if its files, its recipe and its corrections are those of the last build."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from typing import Any

import xxhash

import shardmill
from beam_pipeline import corrections_file, job
from beam_pipeline.dataset import stamps, versions
from beam_pipeline.job import Request
from beam_pipeline.options import BuildOptions, Flags
from beam_pipeline.sources import settings as recipe_settings
from beam_pipeline.sources.settings import Settings
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Listing, Manifest

# The launcher lists no more files than this, on a disk and in a bucket. Beyond it, the workers find the changes.
MOST_FILES = {False: 1_000_000, True: 200_000}
_OF_THE_MOMENT = re.compile("now|current|today|random", re.IGNORECASE)  # Such a condition may choose other items.
Listings = dict[str, Future[tuple[int, int]]]  # By path.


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
        current = versions.current(self.output)
        if not current or current.version != self.version:
            raise ShardmillError(f"Another build published to {self.output} after this one was set up. Run it again.")
        versions.clear_leftovers(self.output, self.version, self.holds_lock)
        if self.keep:
            versions.prune(self.output, self.version, self.keep)
        return storage.join(self.output, f"v{self.version}")


def begin_listing(executor: Executor | None, inputs: list[Any], output: str | os.PathLike[str] | None) -> Listings:
    """Has the pool list the inputs of a first build, which cannot end early. The caller may load Beam meanwhile."""
    if not (executor and output) or versions.current(folder := as_output(output)):
        return {}
    paths = (storage.normalise(one) for one in inputs if isinstance(one, str | os.PathLike))
    return {path: executor.submit(_sum_and_count, path, folder, MOST_FILES[storage.is_remote(path)]) for path in paths}


def make_request(
    data: Any, output: str | os.PathLike[str] | None, flags: Flags, begun: Listings | None = None
) -> Request | UpToDate:
    """Returns the build for one input, a list of them or those of the recipe, or UpToDate if there is nothing to do.

    It waits for any listings that have been `begun`.
    """
    inputs, output = as_inputs(data), as_output(output)
    settings = Settings.of(inputs, output, flags, previous := versions.current(output))
    last = (stamps.listing(output, previous) or previous.source_info.listing) if previous else None
    hashes = _Hashes(output, begun or {})
    found = hashes.of(watched := last.paths if last else [])
    if previous and last and found == last.hash and _is_repeated(settings, output, previous):
        info = previous.source_info
        opening = [job.opening_line(info.path, info.description), *(f"Warning: {text}" for text in last.warnings)]
        return UpToDate(output, previous.version, settings.options.keep, opening)
    # Before the input is read, so that a file that changes meanwhile counts as a change next time.
    hashes.of(one for one in settings.inputs if isinstance(one, str) and not watched)
    request = Request.from_inputs(inputs, output, flags)
    paths = _watched_paths(request)
    found = hashes.of(paths) if paths else None
    if found:
        request = dataclasses.replace(request, listing=Listing(paths, found), listed_files=hashes.count(paths))
    return request.with_new_id()


def listing_to_keep(request: Request, scanned_files: int) -> Listing | None:
    """Returns the request's listing, unless files came or went before the workers had scanned the input.

    Otherwise the input could return to that listing, and pass for the one that was built. It is listed again only if
    the two counts differ, as they also do if it is an archive.
    """
    listing = request.listing
    if listing is None or scanned_files == request.listed_files:
        return listing
    return listing if _Hashes(request.output, {}).of(listing.paths) == listing.hash else None


class _Hashes:
    """Hashes the name, the size and the stamp of each file at some paths. Each path is listed once."""

    def __init__(self, output: str, begun: Listings) -> None:
        self._output, self._begun, self._total = output, begun, 0
        self._sums, self._counts = dict[str, int | None](), dict[str, int]()

    def of(self, paths: Iterable[str]) -> str | None:
        """Returns None if there are too many files. Another release may read them differently, so that counts too."""
        sums = {path: self._sum(path) for path in paths}
        return (
            None if None in sums.values() else xxhash.xxh3_128_hexdigest(ascii([shardmill.__version__, sums]).encode())
        )

    def count(self, paths: Iterable[str]) -> int:
        """Returns the number of files at paths that have been hashed."""
        return sum(self._counts[path] for path in paths)

    def _sum(self, path: str) -> int | None:
        if path not in self._sums:
            room, begun = MOST_FILES[storage.is_remote(path)] - self._total, self._begun.get(path)
            total, count = begun.result() if begun else _sum_and_count(path, self._output, room)
            self._sums[path], self._counts[path] = total if count <= room else None, count
            self._total += count
        return self._sums[path]


def _sum_and_count(path: str, output: str, most: int) -> tuple[int, int]:
    """Adds up the hashes of the files at a path. It stops once it has counted more than `most`."""
    store, total, count = storage.at(path), 0, 0
    for entry in itertools.islice([file] if (file := store.stat(path)) else store.walk(path, output), max(0, most) + 1):
        total, count = total + xxhash.xxh3_128_intdigest(b"%a %d %d %d %d" % entry), count + 1
    return total, count


def _watched_paths(request: Request) -> list[str]:
    """Returns the files and folders whose listing decides the result, or nothing if no listing does."""
    each = [reader.watched_paths for reader in request.source.inputs.values()]
    if not all(each) or _OF_THE_MOMENT.search(f"{request.options.where} {request.options.holdout}"):
        return []
    paths = {path if storage.is_remote(path) else _without_dots(path) for own in each for path in own}
    return sorted(path for path in paths if not any(folder in paths for folder in _folders_above(path)))


def _without_dots(path: str) -> str:
    """Behind a link, `..` leads elsewhere than its spelling says."""
    return os.path.realpath(path) if ".." in path.split("/") else path


def _folders_above(path: str) -> Iterable[str]:
    return (path[:place] for place, letter in enumerate(path) if letter == "/")


def as_output(output: str | os.PathLike[str] | None) -> str:
    """Returns the output's full path."""
    if output is None:
        raise UsageError("A build needs an output: a new folder, or a dataset that was built before.")
    return storage.normalise(output)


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


def _is_repeated(settings: Settings, output: str, previous: Manifest) -> bool:
    """Whether the inputs, the recipe and the corrections are the last version's, and that version is whole."""
    info, before = previous.source_info, BuildOptions.recorded_in(previous)
    options = recipe_settings.for_target(settings.options, settings.options.target or "class")
    inputs = [one if isinstance(one, str) else None for one in settings.inputs]
    return (
        inputs == [one.path for one in info.each_input().values()]
        and info.has_parts
        and list(settings.recipe.inputs.values()) == recipe_settings.stored_parts(previous)
        and all(before[name] == value for name, value in settings.edits.items())
        and job.has_same_settings(
            options, corrections_file.fingerprint(corrections_file.read(options.corrections, info.path)), previous
        )
        and job.can_reuse(output, options, previous)
        and (not previous.searched_for_near_duplicates or job.has_sketches(output, previous))
    )
