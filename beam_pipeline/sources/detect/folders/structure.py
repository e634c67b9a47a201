"""Tells wrappers, predefined splits and label folders apart, by their names and by what they hold."""

import itertools
from collections.abc import Collection

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect.folders import masks, name_labels
from beam_pipeline.sources.files.sampling import Folder


def inner(folder: Folder) -> list[Folder]:
    """Returns the folders inside that hold the data, and not its masks or the images of its README."""
    mask_folders = set(masks.mask_folders(folder.with_images))
    folders = [one for one in folder.with_images if one not in mask_folders and not words.says_unlabelled(one.name)]
    small = {one for one in folders if one.is_listed and one.total <= max(3, folder.total // 10)}
    strays = {one for one in small if words.tokens(one.name) & words.ILLUSTRATIONS or words.is_structural(one.name)}
    rest = [one for one in folders if one not in strays]
    if len(rest) == 1 and (rest[0].is_nested or words.is_filler(rest[0].name)):
        return rest
    large = [one for one in folders if one not in small]
    if len(large) == 1 and large[0].is_nested and is_container_name(large[0].name):
        return large
    return [one for one in folders if not (one in strays and words.is_structural(one.name) and len(rest) > 1)]


def is_container_name(name: str) -> bool:
    """Whether a name is one such as `images` or `data`, which is never a class."""
    return words.is_filler(name) and not words.subset(name) and bool(words.tokens(name) & (words.IMAGES | words.DATA))


def folded(name: str) -> str:
    """Returns a label's name without its case and separators."""
    return base.label_name(name).casefold().replace("_", " ").replace("-", " ")


def unwrapped(folder: Folder, labels: Collection[str] = ()) -> Folder:
    """Steps through folders that only wrap another. It does not enter one whose folded name is among `labels`."""
    first_named = None  # If the way ends at a single class, the first informative name on it is that class.
    while len(inside := inner(folder)) == 1 and folder.is_nested and folded(inside[0].name) not in labels:
        (only,) = inside
        is_filler = words.is_filler(only.name) or folded(only.name) == folded(folder.name)
        if not (is_filler or only.is_nested or name_labels.method(only.images)):
            return folder if labels else first_named or folder
        first_named = first_named or (None if is_filler else folder)
        folder = only
    return folder


def holds_labels(folder: Folder) -> bool:
    """Whether its images lie in further folders, or have labels in their names."""
    root = unwrapped(folder)
    return root.is_nested or name_labels.method(root.images) is not None


def shared_folders(folders: list[Folder]) -> list[str]:
    """Returns the names of the folders that every one of these holds."""
    names = [{folded(one.name) for one in unwrapped(folder).with_images} for folder in folders if folder.is_listed]
    return sorted(set.intersection(*names)) if len(names) > 1 else []


def subsets(folder: Folder, labels: str | None) -> dict[Folder, str]:
    """Returns the folders inside that are predefined splits. `labels` is the flag, if it was given."""
    folders = inner(folder)
    named = [one for one in folders if words.subset(one.name)]
    # `seg_train` and `seg_test` are subsets because they belong together. `test tube` beside `bullet train` is not.
    together = {
        one
        for pair in itertools.combinations(named, 2)
        if words.subset(pair[0].name) != words.subset(pair[1].name)
        and (words.other_tokens(pair[0].name) == words.other_tokens(pair[1].name) or _hold_the_same_labels(*pair))
        for one in pair
    }
    found = {one: words.subset(one.name) for one in named if one in together or words.is_subset(one.name)}
    others = [one for one in folders if one not in found]
    are_several = len(set(found.values())) > 1
    if not any(map(holds_labels, found)):
        # Beside `car/` and `bus/`, a `train/` that directly holds images is a class.
        are_classes = labels == "folder" or (others and not (labels and are_several))
        return {} if are_classes else found
    rivals = sum(one.total for one in others if not words.tokens(one.name) & words.UNLABELLED)
    return found if are_several or rivals * 10 <= folder.total else {}


def _hold_the_same_labels(first: Folder, second: Folder) -> bool:
    shared = shared_folders([first, second])
    return len(shared) > 1 and not any(map(words.is_subset, shared))


def subsets_below(classes: list[Folder]) -> dict[str, str]:
    """Returns the names and subsets of the folders within each class, as in `cat/train` and `cat/test`."""
    listed = [one for one in classes if one.is_listed]
    found = [
        {subset.name: words.subset(subset.name) for subset in inner(one) if words.is_subset(subset.name)}
        for one in listed
    ]
    merged = {name: subset for subsets in found for name, subset in subsets.items()}
    are_split = all(subsets and one.is_nested for one, subsets in zip(listed, found, strict=True))
    return merged if are_split and len(set(merged.values())) > 1 else {}


def pieces(folder: Folder) -> list[Folder]:
    """Returns the folder, or else the numbered pieces that it was cut into, such as `images_01` and `images_02`."""
    folders = inner(folder)
    names = {frozenset(words.tokens(one.name)) for one in folders}
    if len(folders) < 2 or len(names) > 1:
        return [folder]
    (name,) = names
    are_pieces = name & words.IMAGES or (name & (words.PIECES | words.DATA) and shared_folders(folders))
    return [unwrapped(one) for one in folders] if are_pieces else [folder]
