"""Proposes parts for the boxes or masks that lie in files beside the images."""

import posixpath
from collections.abc import Callable

from beam_pipeline.sources import words
from beam_pipeline.sources.detect import mask_content
from beam_pipeline.sources.detect.annotations import documents, masks, own_split, sidecars, tables
from beam_pipeline.sources.detect.annotations.scope import Found, Scope, scopes
from beam_pipeline.sources.detect.proposals import Doubt, Proposal, boxes_or_masks, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.read import opening
from beam_pipeline.sources.recipe.parts import Part
from shardmill.errors import ShardmillError, UsageError
from shardmill.images import image_names
from shardmill.text import abbreviate

# The targets that each format can give, and its finder. It gives its first target unless the other is asked for. Where
# a download has one target in several formats, the first format is read.
_FINDERS: list[tuple[tuple[str, ...], Callable[[Scope], Found | None]]] = [
    (("mask",), tables.of_masks),
    (("mask",), masks.find),
    (("boxes",), sidecars.voc),
    (("boxes", "mask"), documents.coco),
    (("boxes", "mask"), sidecars.yolo),
    (("boxes",), tables.of_boxes),
    (("boxes", "mask"), sidecars.labelme),
    (("boxes", "mask"), documents.cvat),
    (("boxes",), tables.of_objects),
]


def may_have_any(sample: Sample) -> bool:
    """Spares an ordinary folder of classes the search."""
    names = (name for folder in sample.top.walk() for name in (folder.name, *folder.images[:20]))
    if sample.sidecars or any(image_names.extension(path) not in (".md", "") for path in sample.other_paths):
        return True
    return any(words.tokens(name) & masks.OF_MASKS for name in names) or mask_content.may_have_any(
        sample.tree, sample.top
    )


def propose(sample: Sample, may_look_above: bool) -> Proposal | None:
    """Returns the parts for an input's boxes or masks. Their images may be sought in the folder above the input."""
    for scope in scopes(sample, may_look_above) if sample.other_paths or sample.top.total else ():
        found, errors = _candidates(scope)
        if len({target for target, _ in found} | errors.keys()) > 1:
            raise boxes_or_masks(sample.path)
        # Masks that are in doubt are not passed over for outlines.
        if found and not (errors and scope.draws_masks and found[0][1].parts[0].boxes):
            return _proposal(scope, *(one for _, one in found))
        for error in errors.values():
            raise error
    return None


def _candidates(scope: Scope) -> tuple[list[tuple[str, Found]], dict[str, ShardmillError]]:
    """Returns the annotations with their targets, and for each target the first error of a format that looked right."""
    found, errors, options = list[tuple[str, Found]](), dict[str, ShardmillError](), scope.sample.options
    asked = options.target or ("mask" if options.mask_values else "boxes" if options.box_format else None)
    for targets, finder in _FINDERS:
        try:
            if asked in (None, *targets) and (one := finder(scope)) and _has_outlines(scope, one):
                found.append((asked or targets[0], one))
        except ShardmillError as error:
            if isinstance(error, UsageError) and options.asks_for_annotations:
                raise
            if str(error) not in map(str, errors.values()):  # Several formats may fail on one table.
                errors.setdefault(asked or targets[0], error)
    return found, errors


def _has_outlines(scope: Scope, found: Found) -> bool:
    """Whether there is something to draw, if masks are to be drawn."""
    if not (scope.draws_masks and found.parts[0].boxes):
        return True
    reader = opening.unprepared(scope.sample.files.whole_tree, found.parts, scope.sample.options)
    return any(any(boxes.outlines) for number in range(len(found.parts)) for boxes, _ in reader.sampled_boxes(number))


def _proposal(scope: Scope, found: Found, *other_formats: Found) -> Proposal:
    sample = scope.sample
    if found.ties:
        problem = f"{sample.path} has several sets of {found.title} for the same images: {abbreviate(found.ties)}."
        places = (place.removeprefix(sample.top.path).rstrip("/") or "." for place in found.ties)
        raise Doubt(problem, [offer(annotations=place) for place in places])
    if folders := found.image_folders:
        offered = folders if len(set(map(posixpath.dirname, folders))) == 1 else []  # The flag names only one folder.
        raise Doubt(
            f"The {found.title} of {sample.path} fit the names of the images in several folders: "
            f"{abbreviate(folders)}. The build would prefer a folder that is called `images`.",
            [offer("takes the images there", image_root=sample.tree.path(one)) for one in offered],
        )
    has_copies = sample.groups_copies(found.images)
    parts = [_below_image_root(scope, part).but(group_copies=has_copies) for part in own_split.with_split(scope, found)]
    lists, named = parts[0].split_lists, found.parts[0].table and found.parts[0].mask
    places = (one.places[0] for one in other_formats if not (named and one.parts[0].mask))
    others = [name for name in (*found.rivals, *places) if name not in lists]
    warning = Doubt(f"These other annotations are not used: {abbreviate(others)}. --annotations chooses among them.")
    return Proposal(parts, [warning] if others else [])


def _below_image_root(scope: Scope, part: Part) -> Part:
    """Returns a part whose images are named from their own tree, if that is not the input's."""
    if not scope.prefix:
        return part
    start = patterns.escaped(scope.prefix)
    return part.with_paths(lambda text: text.removeprefix(start), str).but(image_root=scope.images.root)
