"""Masks that are named as their images are, in a folder of masks or with an ending such as `_mask`."""

import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence

from beam_pipeline.sources import words
from beam_pipeline.sources.detect import mask_content, mask_values
from beam_pipeline.sources.detect.annotations import folder_pairs
from beam_pipeline.sources.detect.annotations.scope import Found, Scope
from beam_pipeline.sources.detect.proposals import Doubt, offer
from beam_pipeline.sources.read.annotations import mask_coding
from shardmill.images import image_names

OF_MASKS = words.MASKS | frozenset(
    "seg segs ann anno groundtruth target targets manual trimap labelids labeled".split()
)
_OF_OTHER_TASKS = frozenset("object objects instance instances panoptic depth".split())


def _is_named_as_masks(match: folder_pairs.Match, is_asked_for: bool) -> bool:
    pattern = match.pattern
    own = words.tokens(f"{pattern.annotations} {pattern.annotation_ending}")
    others = words.tokens(f"{pattern.images} {pattern.image_ending}")
    is_whole_input = is_asked_for and not pattern.annotations and pattern.images.startswith("../")
    return bool(own & OF_MASKS - others or is_whole_input and not others & OF_MASKS)


def _of_photos(scope: Scope) -> list[folder_pairs.Match]:
    """Returns the matches of masks of classes with photos. A file that is some image's mask is no photo."""
    sample, matches = scope.sample, list(folder_pairs.matches(scope, image_names.IMAGE_EXTENSIONS))
    named = [match for match in matches if _is_named_as_masks(match, sample.options.target == "mask")]
    # A name such as mask_1.png proves little: it may be a photo of a face, or the output of an augmentation.
    found = [match for match in named if not match.pattern.has_beginnings] or list(_twins(scope))
    if not found:
        doubtful = matches if mask_content.may_have_any(sample.tree, sample.top) else named
        found = list(itertools.compress(doubtful, mask_content.are_masks(sample.tree, (one.pairs for one in doubtful))))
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
            pattern = folder_pairs.PairingPattern(folder.path, "", "")
            yield folder_pairs.Match(pattern, 0, list(map(folder_pairs.Pair._make, twins)), folder.path)


def _refuse_further_masks(scope: Scope, found: list[folder_pairs.Match]) -> None:
    """Raises if some images have a second mask, as `a_mask_1.png` is beside `a_mask.png`."""
    for ending in {match.pattern.annotation_ending for match in found} - {""}:
        further = re.compile(rf"{re.escape(ending)}[_ -]\(?[0-9]+\)?\.\w+$")
        names = (folder.path + name for folder in scope.annotation_folders() for name in sorted(folder.images))
        if name := next(filter(further.search, names), None):
            raise Doubt(
                f"Some images of {scope.sample.path} have several masks, such as {name}. To use them all, join the "
                f'masks in a recipe, as in mask: "{{name}}{ending}*.png".',
                [offer("leaves the further ones unused", annotations=f"*{ending}.*")],
            )


def look_like_masks(scope: Scope, files: Sequence[str]) -> bool:
    """Whether some files are no photos. With --target=mask, that is taken on trust."""
    if scope.draws_masks:
        return True
    masks = mask_coding.sampled(files, scope.sample.tree.start_of)
    return bool(masks) and not mask_values.are_photos(masks)


def find(scope: Scope) -> Found | None:
    """Returns the masks of an input."""
    matches = _of_photos(scope)
    if not (found := folder_pairs.paired(scope, "masks", matches, None)):
        return None
    own = [match for match in matches if match.folder in found.places and scope.allows(match.pairs[0].file)]
    if not scope.pattern:
        _refuse_further_masks(scope, own)
    return found if look_like_masks(scope, [pair.file for match in own for pair in match.pairs]) else None
