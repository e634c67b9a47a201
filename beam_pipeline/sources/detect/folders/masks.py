"""Recognises masks and boxes, which describe images and must not be taken for images or for classes."""

import posixpath
import re

from beam_pipeline.sources import words
from beam_pipeline.sources.detect import mask_content
from beam_pipeline.sources.detect.folders.layout import shown
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.words import ANY
from shardmill.images import image_names

_MASK_SUFFIXES = ("_mask", "_segmentation", "_gt")
_COCO = re.compile(r"(coco|instances_|annotations)[^/]*\.json$", re.IGNORECASE)
_PHOTOS = words.IMAGES | {"photos", "pictures", "frames", "originals", "rgb", "scans"}


def mask_folders(siblings: list[Folder]) -> list[Folder]:
    """Returns the folders that hold the masks of a neighbour. A name alone proves nothing: `mask` may be a class."""
    named = [folder for folder in siblings if words.tokens(folder.name) & words.MASKS]
    others = [folder for folder in siblings if folder not in named]
    are_photos = [bool(words.tokens(other.name) & _PHOTOS) for other in others]
    if any(words.is_structural(other.name) for other in others):
        return named
    if others and all(are_photos):
        return [folder for folder in named if words.tokens(folder.name).isdisjoint(_PHOTOS)]
    return [folder for folder in named if any(_are_masks_of(folder, other) for other in others)]


def _are_masks_of(masks: Folder, images: Folder) -> bool:
    """Whether the names belong together, as train_masks and train do, or a_masks and a_images."""
    rest = words.tokens(masks.name) - words.MASKS - {"ground"}
    if words.subset(images.name) and rest == words.tokens(images.name):
        return True
    return bool(words.tokens(images.name) & words.IMAGES) and rest == words.tokens(images.name) - words.IMAGES


def mask_names(tree: Tree, folder: Folder) -> str | None:
    """Returns a pattern for the masks that lie among their images, as `a_mask.png` does beside `a.png`."""
    stems = set(map(_stem, folder.images))
    paired = (suffix for suffix in _MASK_SUFFIXES if sum(stem + suffix in stems for stem in stems) * 4 > len(stems))
    if suffix := next(paired, None):
        return f"{ANY}{suffix}{ANY}"
    return ANY + mask_content.TWIN_EXTENSION if mask_content.twins(tree, folder) else None


def recognised(tree: Tree, top: Folder) -> str | None:
    """Returns words for the masks or boxes that lie anywhere in a folder."""
    folders = list(top.walk())
    for folder in folders:
        if masks := mask_folders(folder.with_images):
            return f"masks for segmentation, in {masks[0].path}"
        if names := mask_names(tree, folder):
            return f"masks for segmentation, named {shown(names)}"
    stems = {_stem(name) for folder in folders for name in folder.images}
    for folder in folders:
        paired = [name for name in folder.others if _stem(name) in stems]
        extensions = set(map(image_names.extension, paired))
        is_yolo = folder.path.count("labels/") or any(name.endswith((".yaml", "classes.txt")) for name in top.others)
        if ".xml" in extensions or (".txt" in extensions and is_yolo):
            return f"{'Pascal VOC' if '.xml' in extensions else 'YOLO'} boxes, in {folder.path or 'files beside them'}"
        if coco := next(filter(_COCO.search, folder.others), None):
            return f"COCO boxes or masks, in {folder.path}{coco}"
    return None


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]
