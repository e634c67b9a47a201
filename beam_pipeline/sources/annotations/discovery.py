"""Decides which boxes or masks of an input to read."""

import collections
import contextlib
import posixpath
import re
from typing import NoReturn

from beam_pipeline.sources import base, mask_content, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, flag
from beam_pipeline.sources.annotations import (
    box_table,
    conventions,
    mask_coding,
    masks,
    own_split,
    unknown_formats,
)
from beam_pipeline.sources.annotations.formats import FINDERS
from beam_pipeline.sources.annotations.reader import AnnotationSet, Reader
from beam_pipeline.sources.annotations.scope import Scope, scopes
from beam_pipeline.sources.annotations.source import AnnotatedSource
from beam_pipeline.sources.files.tree import InputFiles
from beam_pipeline.sources.folder import name_labels
from beam_pipeline.sources.input_sample import InputSample
from shardmill.errors import ShardmillError, UsageError
from shardmill.images import image_names
from shardmill.images.geometry import Size
from shardmill.targets.boxes import BoxAnnotation
from shardmill.text import abbreviate

_EXAMPLES, _SIZES_READ = 40, 40


def find(sample: InputSample) -> AnnotatedSource | None:
    """Returns the source for an input's boxes or masks, if it has any. Raises if it is not plain which are meant."""
    if not (sample.other_paths or sample.top.total):
        return None
    for scope in scopes(sample):
        found, errors = _candidates(scope)
        if len({one.reader.target.name for one in found} | errors.keys()) > 1:
            choices = [Choice(f"--target={name}") for name in ("boxes", "mask")]
            raise AmbiguousInput(f"{sample.path} has both boxes and masks.", choices)
        if found and not (errors and found[0].reader.draws_masks):  # Masks in doubt are not passed over for outlines.
            kept = sample.spec.format
            return _source(scope, *sorted(found, key=lambda one: one.reader.title != kept))
        for error in errors.values():
            raise error
    return None


def refuse(sample: InputSample) -> NoReturn:
    """Raises the error for an input that lacks the annotations that were asked for."""
    raise ShardmillError(
        f"No {'masks' if sample.options.target == 'mask' else 'boxes'} with images were found in {sample.path}. "
        "Looked for Pascal VOC, YOLO, COCO, LabelMe and CVAT files, tables and records of boxes or masks, and masks "
        "named as their images, in a folder such as masks/ or with an ending such as _mask. If the images lie "
        f"elsewhere, give --image_root. {unknown_formats.problem(sample)}".strip()
    )


def may_have_any(sample: InputSample) -> bool:
    """Spares an ordinary folder of classes the search."""
    names = (name for folder in sample.top.walk() for name in (folder.name, *folder.images[:20]))
    has_data = any(image_names.extension(path) not in (".md", "") for path in sample.other_paths)
    names_masks = any(words.tokens(name) & masks.OF_MASKS for name in names)
    return has_data or names_masks or mask_content.may_have_any(sample.tree, sample.top)


def _candidates(scope: Scope) -> tuple[list[AnnotationSet], dict[str, ShardmillError]]:
    """Returns the annotations that were found, and for each target the first error of a format that looked right."""
    found, errors, options = list[AnnotationSet](), dict[str, ShardmillError](), scope.sample.options
    asked = options.target or ("mask" if options.mask_values else "boxes" if options.box_format else None)
    for targets, finder in FINDERS:
        scope.used.clear()
        try:
            if asked in (None, *targets) and (one := finder(scope)) and _has_outlines(scope, one):
                found.append(one._replace(used=frozenset(scope.used)))
        except ShardmillError as error:
            if isinstance(error, UsageError) and options.asks_for_annotations:
                raise
            if str(error) not in map(str, errors.values()):  # Several formats may fail on one table.
                errors.setdefault(asked or targets[0], error)
    return found, errors


def _has_outlines(scope: Scope, found: AnnotationSet) -> bool:
    """Whether there is something to draw, if the reader is to draw masks."""
    sampled = found.reader.sampled(scope.sample.tree, found.sample) if found.reader.draws_masks else None
    return sampled is None or any(any(annotation.outlines) for _, annotation in sampled)


def _source(scope: Scope, found: AnnotationSet, *other_formats: AnnotationSet) -> AnnotatedSource:
    sample, reader, options = scope.sample, found.reader, scope.sample.options
    if scope.is_undecided(found):
        choices = map(scope.choice, found.choices)
        problem = f"{sample.path} has several sets of {reader.title} for the same images: {abbreviate(found.choices)}."
        raise AmbiguousInput(problem, choices)
    if folders := found.image_folders:
        offered = folders if len(set(map(posixpath.dirname, folders))) == 1 else []  # The flag names only one folder.
        raise AmbiguousInput(
            f"The {reader.title} of {sample.path} fit the names of the pictures in several folders: "
            f"{abbreviate(folders)}. The build would prefer a folder that is called `images`.",
            [Choice(flag("image_root", sample.tree.path(one)), "takes the images there") for one in offered],
        )
    named = [name for name in reader.dataset_classes if name and not name.isdigit()]  # Numbers may only fill gaps.
    classes, assumptions = collections.Counter(named or reader.dataset_classes), found.assumptions
    if not isinstance(reader, masks.MaskFiles):
        sampled = list(reader.sampled(sample.tree, found.sample))
        _check_convention(scope, reader, sampled)
        classes = classes or collections.Counter(box.name for _, annotation in sampled for box in annotation.boxes)
        assumptions = [conventions.assumption((annotation for _, annotation in sampled), reader.box_format)]
    if reader.draws_masks:
        mask_coding.check_count(sample, len(reader.dataset_classes))
    scope.used.clear()
    split, listed_subsets = own_split.find(scope, found)
    listed = split.listed(sample.tree, (pair.image for pair in found.sample))
    subsets = [pair.subset or split.subset(pair.image, listed, listed_subsets) or "" for pair in found.sample]
    splits = words.named_splits([*subsets, *listed_subsets])
    shown = base.sample_evenly(list(zip(found.sample, subsets, strict=True)), _EXAMPLES)
    source = AnnotatedSource(
        sample.path,
        InputFiles(sample.tree, sample.file, sample.within),
        reader,
        split,
        splits,
        [base.Example(pair.image, "", splits.get(subset, "")) for pair, subset in shown],
        classes,
        assumptions,
        used_names=frozenset(
            [*found.used, *scope.used, *split.lists, *(one for one in reader.places if "*" not in one)]
        ),
        leaves_out_unlisted=not options.split,
        group_regex=None if isinstance(reader, box_table.BoxTable) else _checked_regex(options.group, found),
        groups_copies=options.may_group and any(name_labels.exported_from(pair.image, "") for pair, _ in shown),
    )
    source.warn(*found.warnings)
    if (regex := source.group_regex) and (
        missed := [one.image for one in found.sample if not re.search(regex, one.image)]
    ):
        source.warn(f"--group finds nothing in paths such as {missed[0]}, so those images have no group.")
    source.has_groups = source.groups_copies or options.group not in (None, "none")
    places = (one.reader.places[0].partition("*")[0] for one in other_formats)
    if others := [name for name in (*found.rivals, *places) if name not in split.lists]:
        source.warn(f"These other annotations are not used: {abbreviate(others)}. --annotations chooses among them.")
    return source


def _check_convention(scope: Scope, reader: Reader, sampled: list[tuple[str, BoxAnnotation]]) -> None:
    def size(number: int, image: str, annotation: BoxAnnotation) -> Size:
        # Opening an image of an archive may cost a pass through it.
        if all(annotation.stated_size) or annotation.is_relative or tree.containers or number >= _SIZES_READ:
            return annotation.stated_size
        with contextlib.suppress(OSError), tree.open(image) as file:
            return conventions.size_of(file.read(image_names.MAX_FILE_BYTES))
        return 0, 0

    tree = scope.sample.tree
    if reader.box_format and not reader.draws_masks:
        sized = ((annotation, size(number, image, annotation)) for number, (image, annotation) in enumerate(sampled))
        conventions.check(scope.sample, sized, reader.box_format, reader.declares_its_format)


def _checked_regex(group: str | None, found: AnnotationSet) -> str | None:
    if group is None or group == "none":
        return None
    with contextlib.suppress(re.error):
        # A plain word, such as the name of a column, would put all the images that it matches in one group.
        if not group.isidentifier() and any(re.search(group, pair.image) for pair in found.sample):
            return group
    raise UsageError(f"--group={group} must be a regex that finds the group in paths such as {found.sample[0].image}.")
