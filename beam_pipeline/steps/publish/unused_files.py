"""Accounts for every file of the input: those found, less the images and the files that were used, are unused."""

import collections
import posixpath
from collections.abc import Iterator

from beam_pipeline.dataset import stamps
from beam_pipeline.job import Job
from beam_pipeline.options import BuildOptions
from beam_pipeline.sources import base, words
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.inputs import STRAY_IMAGES
from beam_pipeline.sources.recipe import recipe_file, suggestions
from beam_pipeline.sources.source import Source
from beam_pipeline.steps.plan.statistics import Statistics
from shardmill import storage
from shardmill.format import inventory
from shardmill.format.inventory import Inventory, UnusedFiles
from shardmill.format.manifest import MANIFEST
from shardmill.images import image_names
from shardmill.text import counted, first_of

_TO_EDIT = "Add a part to the recipe, or an exclude."
_TO_DETECT = " --recipe=auto would detect it afresh."
_LEFT_OUT = {
    inventory.NO_ANNOTATION: ("image", "with no annotation"),
    inventory.NO_ROW: ("image", "that no row of the table names"),
    inventory.NOT_LISTED: ("image", "that none of the lists of the input's own split names"),
    inventory.NO_IMAGE: ("annotation", "with no image"),
}


def unused_by_origin(job: Job, stats: Statistics) -> dict[str, list[UnusedFiles]]:
    """Returns the unused files that listing found, and those of the containers that it did not have to open."""
    earlier = job.previous.source_info.unused_in_containers if job.previous else {}
    return stats.unused_files | {origin: earlier[origin] for origin in job.unchanged_origins & earlier.keys()}


def take_inventory(job: Job, stats: Statistics) -> Inventory:
    """Returns the inventory of the input whose rows these statistics describe."""
    unused = inventory.merged(group for groups in unused_by_origin(job, stats).values() for group in groups)
    images, used = 0, stats.used_files
    for name, source in job.source.inputs.items():
        used_paths, prefix = source.used_paths, name and f"{name}/"
        images += (
            stats.names[name, True] + stats.names[name, False] * source.lists_every_file
        ) * source.images_are_files
        used += len(used_paths)
        paths = (tree.as_utf8(path) for path in source.unlisted_paths() if path not in used_paths)
        for names in base.chunks((path.removeprefix(f"{source.files.tree.root}/") for path in paths), base.CHUNK_ROWS):
            files = ((prefix + one, inventory.HIDDEN * image_names.is_hidden(one)) for one in names)
            unused = inventory.merged([*unused, *inventory.grouped(files)])
    return Inventory(images, used, unused)


def warnings(found: Inventory, source: Source, options: BuildOptions) -> Iterator[str]:
    """Yields a warning for each kind of unused image, and for each kind of unused file that most images have."""
    fix = _TO_EDIT + ("" if options.recipe else _TO_DETECT)  # Detection would discard a recipe that a user wrote.
    by_reason, by_extension = collections.defaultdict(list), collections.defaultdict(list)
    for group in found.unused:
        by_reason[inventory.NO_IMAGE if group.reason == inventory.NO_FILE else group.reason].append(group)
    for reason, (noun, why) in _LEFT_OUT.items():
        if groups := by_reason[reason]:
            yield f"Left out {counted(_count(groups), noun)} {why}: {_names(groups)}."
    for group in by_reason[""]:
        by_extension["images" if group.extension in image_names.IMAGE_EXTENSIONS else group.extension].append(group)
    if (images := by_extension.pop("images", [])) and not _are_illustrations(images):
        how_many = counted(_count(images), "image")
        part = _part_for(images, source)
        yield f"Left out {how_many} that the recipe does not explain: {_names(images)}.{part} {fix}"
    for extension, groups in by_extension.items():
        if name := image_names.UNSUPPORTED.get(extension):
            count = _count(groups)
            yield f"{count:,} {name} files ({extension}) are passed over. To use them, convert them to PNG or TIFF."
        elif extension in _of_items(source):
            how_many = counted(_count(groups), f"{extension} file")
            yield f"Left out {how_many} that the recipe does not name: {_names(groups)}. {fix}"
        elif _count(groups) * 2 > found.images > STRAY_IMAGES / 2:
            yield (
                f"There are {_count(groups):,} {extension or 'other'} files beside {found.images:,} images, and they "
                f"are not used: {_names(groups)}. A recipe can say how to use them."
            )


def _of_items(source: Source) -> set[str]:
    """Returns the extensions of the files of records. Another such file is probably a new part of the input."""
    return {
        image_names.extension(text)
        for parts in source.parts.values()
        for part in parts
        if part.records
        for text in part.patterns
        if text != MANIFEST
    }


def _part_for(images: list[UnusedFiles], source: Source) -> str:
    path, name = images[0].examples[0], ""
    if "" not in source.parts:
        name, _, path = path.partition("/")
    if storage.is_absolute(path) or source.parts[name][0].origin not in ("files", "table"):
        return ""
    part = suggestions.part_for(path.removeprefix(source.inputs[name].files.within), source.parts[name])
    return f" This further part would read {posixpath.basename(path)}: {recipe_file.in_one_line(part)}."


def collect_new_warnings(job: Job) -> list[str]:
    """Returns what a build that made no version has noted, beyond the warnings that its launcher knew."""
    noted = stamps.listing(job.output, job.previous) if job.previous else None
    return [warning for warning in noted.warnings if warning not in job.warnings] if noted else []


def _are_illustrations(groups: list[UnusedFiles]) -> bool:
    """Whether they are the few images of a README. The summary names those too, but not in a warning."""
    places = (words.tokens(group.folder) for group in groups)
    return _count(groups) <= STRAY_IMAGES and all(not place or place & words.ILLUSTRATIONS for place in places)


def _count(groups: list[UnusedFiles]) -> int:
    return sum(group.count for group in groups)


def _names(groups: list[UnusedFiles]) -> str:
    return first_of(inventory.examples(groups), _count(groups))
