"""Decides which boxes or masks of an input to read. A new format adds its finder to the list below."""

import collections
import contextlib
import re
from collections.abc import Callable, Iterator
from typing import NoReturn

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, InputWarning
from beam_pipeline.sources.annotations import box_table, coco, masks, settings, voc, yolo
from beam_pipeline.sources.annotations.reader import AnnotationSet
from beam_pipeline.sources.annotations.scope import Scope, scopes
from beam_pipeline.sources.annotations.source import AnnotatedSource
from beam_pipeline.sources.folder import name_labels
from beam_pipeline.sources.input_sample import InputSample
from shardmill.errors import Rejected, ShardmillError, UsageError
from shardmill.targets.boxes import BoxAnnotation
from shardmill.text import abbreviate

# Where a download has its boxes in several formats, the first one is read.
_FINDERS: list[tuple[str, Callable[[Scope], AnnotationSet | None]]] = [
    ("boxes", voc.find),
    ("boxes", coco.find),
    ("boxes", yolo.find),
    ("boxes", box_table.find),
    ("mask", masks.find),
]
_EXAMPLES, _EXAMPLES_READ = 40, 8


def find(sample: InputSample) -> AnnotatedSource | None:
    """Returns the source for an input's boxes or masks, if it has any. Raises if it is not plain which are meant."""
    if not (sample.other_paths or sample.top.total):
        return None
    for scope in scopes(sample):
        found, errors = _candidates(scope)
        if len({one.reader.target.name for one in found} | errors.keys()) > 1:
            choices = [Choice(f"--target={name}") for name in ("boxes", "mask")]
            raise AmbiguousInput(f"{sample.path} has both boxes and masks.", choices)
        if found:
            kept = sample.spec.format
            return _source(scope, *sorted(found, key=lambda one: one.reader.title != kept))
        for error in errors.values():
            raise error
    return None


def refuse(sample: InputSample) -> NoReturn:
    """Raises the error for an input that lacks the annotations that were asked for."""
    raise ShardmillError(
        f"No {'masks' if sample.options.target == 'mask' else 'boxes'} with images were found in {sample.path}. "
        "Looked for Pascal VOC, YOLO and "
        "COCO files, a table with a row for each box, and masks named as their images, in a folder such as masks/ or "
        "with an ending such as _mask. If the images lie elsewhere, give --image_root."
    )


def unused(sample: InputSample) -> Iterator[InputWarning]:
    """Yields a finding if an input that is read as classes has boxes or masks too."""
    if not _may_have_any(sample):
        return
    found, _ = _candidates(Scope(sample, sample.tree, within=sample.within))
    if targets := sorted({one.reader.target.name for one in found}):
        titles = abbreviate([one.reader.title for one in found])
        yield InputWarning(
            f"The input also has {titles}.", [Choice(f"--target={name}", "reads those") for name in targets]
        )


def _may_have_any(sample: InputSample) -> bool:
    """Spares an ordinary folder of classes the search."""
    names = (name for folder in sample.top.walk() for name in (folder.name, *folder.images[:20]))
    return len(sample.other_paths) > 3 or any(words.tokens(name) & words.MASKS for name in names)


def _candidates(scope: Scope) -> tuple[list[AnnotationSet], dict[str, ShardmillError]]:
    """Returns the annotations that were found, and for each target the first error of a format that looked right."""
    found, errors = list[AnnotationSet](), dict[str, ShardmillError]()
    for target, finder in _FINDERS:
        try:
            found += filter(None, [finder(scope)] if scope.sample.options.target in (None, target) else [])
        except ShardmillError as error:
            if isinstance(error, UsageError) and scope.sample.options.annotations:
                raise
            errors.setdefault(target, error)
    return found, errors


def _source(scope: Scope, found: AnnotationSet, *other_formats: AnnotationSet) -> AnnotatedSource:
    sample, reader, options = scope.sample, found.reader, scope.sample.options
    own = [place.partition("*")[0] for place in reader.places]
    if found.is_tie and list(sample.spec.annotations) != reader.places:
        choices = [scope.choice(place) for place in (*own[:1], *found.rivals)]
        raise AmbiguousInput(f"{sample.path} has several sets of {reader.title} for the same images.", choices)
    own_split = settings.own_split(scope, own[0], is_of_masks=reader.target.name == "mask")
    listed = own_split.read_lists(sample.tree)
    parts = [pair.part or own_split.part(pair.image, listed) for pair in found.sample]
    if not listed or not any(
        own_split._replace(folders={}).part(pair.image.rpartition("/")[2], listed) for pair in found.sample
    ):
        own_split, listed = own_split._replace(lists={}), {}
    splits = words.named_splits([*parts, *listed.values()])
    shown = base.sample_evenly(list(zip(found.sample, parts, strict=True)), _EXAMPLES)
    source = AnnotatedSource(
        sample.path,
        sample.tree,
        reader,
        own_split,
        splits,
        [base.Example(pair.image, "", splits.get(part, "")) for pair, part in shown],
        _sampled_classes(scope, found),
        group_regex=None if isinstance(reader, box_table.BoxTable) else _checked_regex(options.group, found),
        groups_copies=options.may_group and any(name_labels.exported_from(pair.image, "") for pair, _ in shown),
        warnings=found.warnings,
    )
    source.has_groups = source.groups_copies or options.group not in (None, "none")
    if others := [*found.rivals, *(one.reader.places[0].partition("*")[0] for one in other_formats)]:
        problem = f"These other annotations are not used: {abbreviate(others)}. --annotations chooses among them."
        source.warnings = [*source.warnings, problem]
    return source


def _sampled_classes(scope: Scope, found: AnnotationSet) -> collections.Counter[str]:
    classes = collections.Counter(filter(None, found.reader.class_list))
    for pair in base.sample_evenly([pair for pair in found.sample if pair.file and not classes], _EXAMPLES_READ):
        with contextlib.suppress(Rejected):
            annotation = found.reader.parse(scope.read(pair.file))
            classes.update(box.name for box in annotation.boxes) if isinstance(annotation, BoxAnnotation) else None
    return classes


def _checked_regex(group: str | None, found: AnnotationSet) -> str | None:
    if group is None or group == "none":
        return None
    with contextlib.suppress(re.error):
        if any(re.search(group, pair.image) for pair in found.sample):
            return group
    raise UsageError(f"--group={group} must be a regex that finds the group in paths such as {found.sample[0].image}.")
