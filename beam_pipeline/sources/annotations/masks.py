"""Masks that are named as their images are, in a folder of masks or with an ending such as `_mask`."""

import contextlib
import dataclasses
import functools
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

from beam_pipeline.sources import base, mask_content, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, flag
from beam_pipeline.sources.annotations import colour_tables, folder_pairs, mask_coding, settings, sidecars
from beam_pipeline.sources.annotations.mask_coding import MaskCoding
from beam_pipeline.sources.annotations.reader import AnnotationSet, Pair, Reader
from beam_pipeline.sources.annotations.scope import Scope
from beam_pipeline.sources.files.tree import File
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.targets import TARGETS, Target
from shardmill.targets.mask import MaskAnnotation

OF_MASKS = words.MASKS | frozenset(
    "seg segs ann anno groundtruth target targets manual trimap labelids labeled".split()
)
_OF_OTHER_TASKS = frozenset("object objects instance instances panoptic depth".split())
_MOST_SAMPLED = 200


@dataclasses.dataclass
class MaskFiles(Reader):
    """Reads masks from image files. A subclass pairs them with their images."""

    coding: MaskCoding = dataclasses.field(default_factory=MaskCoding, kw_only=True)
    supported_flags = (*Reader.supported_flags, "mask_values")

    @property
    def target(self) -> Target:
        return TARGETS["mask"]

    @property
    def description(self) -> str:
        return "black and white " * self.coding.is_black_and_white + self.title

    @property
    def dataset_classes(self) -> Sequence[str]:
        return self.coding.class_list

    def choices(self) -> dict[str, Any]:
        return super().choices() | {"is_black_and_white": self.coding.is_black_and_white}

    def settings(self) -> object:
        return self.coding.settings()

    def parse(self, data: bytes) -> MaskAnnotation:
        return self.coding.parse(data)


@dataclasses.dataclass
class Masks(MaskFiles, sidecars.SidecarReader):
    """Masks that patterns of names pair with their images."""

    title, extensions = "masks", image_names.IMAGE_EXTENSIONS


def _is_named_as_masks(match: folder_pairs.Match, is_asked_for: bool) -> bool:
    pattern = match.pattern
    own = words.tokens(f"{pattern.annotations} {pattern.annotation_ending}")
    others = words.tokens(f"{pattern.images} {pattern.image_ending}")
    is_whole_input = is_asked_for and not pattern.annotations and pattern.images.startswith("../")
    return bool(own & OF_MASKS - others or is_whole_input and not others & OF_MASKS)


def _of_photos(scope: Scope) -> list[folder_pairs.Match]:
    """Returns the matches of masks of classes with photos. A file that is some image's mask is no photo."""
    sample, matches = scope.sample, list(folder_pairs.matches(scope, Masks.extensions))
    named = [match for match in matches if _is_named_as_masks(match, sample.options.target == "mask")]
    # A name such as mask_1.png proves little: it may be a photo of a face, or the output of an augmentation.
    found = [match for match in named if not match.pattern.has_beginnings] or list(_twins(scope))
    if not found:
        doubtful = matches if mask_content.may_have_any(sample.tree, sample.top) else named
        paths = ([(pair.image, pair.file) for pair in match.pairs] for match in doubtful)
        found = list(itertools.compress(doubtful, mask_content.are_masks(sample.tree, paths)))
    masks = {pair.file for match in found for pair in match.pairs}

    def fits(match: folder_pairs.Match) -> bool:
        own = words.tokens(f"{match.pattern.annotations} {match.pattern.annotation_ending}")
        name, ending = (
            words.tokens(one) for one in (posixpath.basename(match.pairs[0].image), match.pattern.image_ending)
        )
        is_a_mask = (
            match.pairs[0].image in masks or name & OF_MASKS - own or name & OF_MASKS and ending & {"color", "ids"}
        )
        return not (own & _OF_OTHER_TASKS or is_a_mask)

    return list(filter(fits, found))


def _twins(scope: Scope) -> Iterator[folder_pairs.Match]:
    """Yields the folders in which only the extension tells a mask from its photo."""
    for folder in scope.annotation_folders():
        if twins := mask_content.twins(scope.sample.tree, folder):
            pattern = sidecars.PairingPattern(folder.path, "", "", annotation_extension=mask_content.TWIN_EXTENSION)
            pairs = [Pair(photo, File(mask)) for photo, mask in twins]
            yield folder_pairs.Match(pattern, 0, pairs, folder.path)


def _refuse_further_masks(scope: Scope, reader: Masks) -> None:
    """Raises if some images have a second mask, as `a_mask_1.png` is beside `a_mask.png`."""
    for ending in {pattern.annotation_ending for pattern in reader.patterns} - {""}:
        further = re.compile(rf"{re.escape(ending)}[_ -]\(?[0-9]+\)?\.\w+$")
        names = (folder.path + name for folder in scope.annotation_folders() for name in sorted(folder.images))
        if name := next(filter(further.search, names), None):
            raise AmbiguousInput(
                f"Some images of {scope.sample.path} have several masks, such as {name}. To use them all, join the "
                "masks of each image into one file.",
                [Choice(flag("annotations", f"*{ending}.*"), "leaves the further ones unused")],
            )


def _classes(scope: Scope, folder: str) -> tuple[dict[int, str], dict[int, int]]:
    """Returns the name of each id and the id of each colour, for a folder of masks. Either may be empty."""
    names, colours = colour_tables.find(scope, folder)
    names = names or settings.configured_names(settings.configuration(scope, folder))
    # Unless a list begins with the background, its first line may be id 1.
    return names or settings.listed_names(scope, folder, first=mask_coding.NO_CLASS), colours


def with_coding(scope: Scope, reader: MaskFiles, found: AnnotationSet) -> AnnotationSet | None:
    """Gives the reader the coding that the sample's masks have. Returns None if they do not look like masks."""

    def files() -> Iterator[bytes]:
        for pair in [*base.sample_evenly(found.sample, mask_coding.MASKS_SAMPLED), *found.sample[:_MOST_SAMPLED]]:
            with contextlib.suppress(OSError, ShardmillError), scope.sample.tree.open(pair.file) as file:
                yield file.read()

    masks = mask_coding.sampled(files())
    if (mask_coding.are_photos(masks) or not masks) and scope.sample.options.target != "mask":
        return None
    if scope.is_undecided(found):
        return found
    names, colours = settings.shared_classes(scope, found.sample, functools.partial(_classes, scope))
    reader.coding, warnings = mask_coding.infer_coding(scope.sample, masks, names, colours)
    return found._replace(warnings=warnings, assumptions=[reader.coding.assumption])


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the masks of an input. Where an image has several, nothing speaks for one of them."""
    if not (pairing := folder_pairs.paired(scope, _of_photos(scope), any_rival_ties=True)):
        return None
    reader = Masks(pairing.patterns)
    if not (scope.pattern or scope.sample.spec.kind):
        _refuse_further_masks(scope, reader)
    return with_coding(scope, reader, AnnotationSet(reader, *pairing[1:]))
