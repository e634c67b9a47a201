"""Files that describe many images: COCO's and CVAT's, and what tables of annotations share with them."""

import posixpath
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect.annotations.scope import Found, Scope
from beam_pipeline.sources.detect.tables import image_paths
from beam_pipeline.sources.detect.tables.image_paths import PathPattern
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.annotations import coco as coco_files
from beam_pipeline.sources.read.annotations import cvat as cvat_files
from beam_pipeline.sources.recipe.describing import FORMATS
from beam_pipeline.sources.recipe.parts import Boxes, Part, one_or_list

_OTHER_TASKS = frozenset("captions keypoints panoptic stuff info densepose".split())
_MOST_OTHER_FILES = 20  # After this many JSON files that are not COCO's, the search ends.
_IMAGES_SAMPLED = 200


class Document(NamedTuple):
    """A file, the part that reads it, and some of its images."""

    name: str
    part: Part
    images: list[str]


def located(scope: Scope, name: str, values: Iterable[str]) -> tuple[list[PathPattern], list[str]]:
    """Returns the patterns that lead from the names in a document to its images, and some of those images."""
    search = image_paths.Search(scope.images, "" if scope.prefix else base.folder_of(name), words.subset_in_path(name))
    seen = [value for value in dict.fromkeys(map(fields.tidy, values)) if search.has_seen(value)]
    found = [one._replace(folder=scope.prefix + one.folder) for one in search.path_patterns(seen)]
    sampled = base.sample_evenly(seen, _IMAGES_SAMPLED) if found else []
    return found, [
        next((path for one in found if _is_seen(scope, path := one.name(value))), found[0].name(value))
        for value in sampled
    ]


def _is_seen(scope: Scope, path: str) -> bool:
    return posixpath.basename(path) in scope.image_folders.get(base.folder_of(path), ())


def chosen(title: str, documents: Sequence[Document]) -> Found | None:
    """Returns the documents that describe different images. Those that are named for a subset are preferred."""
    owners, kept, rivals, is_tie = dict[str, Document](), list[Document](), [], False
    for one in sorted(documents, key=lambda one: (not words.subset(posixpath.basename(one.name)), one.name)):
        taken = [owners[image] for image in one.images if image in owners]
        if len(taken) * 2 > len(one.images):
            rivals.append(one.name)
            is_tie |= words.subset_in_path(one.name) == words.subset_in_path(taken[0].name)
        else:
            owners |= dict.fromkeys(one.images, one)
            kept.append(one)
    ties = [kept[0].name, *rivals] if is_tie else []
    return (
        Found(title, [one.part for one in kept], list(owners), [one.name for one in kept], rivals, ties)
        if kept
        else None
    )


def _document(scope: Scope, name: str, boxes: Boxes, values: list[str], has_subsets: bool = False) -> Document | None:
    found, images = located(scope, name, values)
    if not found:
        return None
    levels = max(fields.tidy(value).count("/") for value in values)
    files = one_or_list(patterns.escaped(one.folder) + ("**/*" if levels > one.drop else "*") for one in found)
    part = Part(files=files, boxes=boxes, split=None if has_subsets else words.subset_in_path(name) or None)
    return Document(name, part.with_boxes(file=patterns.escaped(name)), images)


def coco(scope: Scope) -> Found | None:
    """Returns the JSON files that name images and categories. COCO's files for other tasks are left alone."""
    tree, found = scope.sample.tree, list[Document]()
    names = scope.documents((".json",), lambda name: bool(coco_files.image_names(tree, name)))
    names = [
        name for name in names if name == scope.chosen or not words.tokens(posixpath.basename(name)) & _OTHER_TASKS
    ]
    for tried, name in enumerate(names):
        if tried - len(found) < _MOST_OTHER_FILES and (values := coco_files.image_names(tree, name)):
            found += filter(None, [_document(scope, name, Boxes("coco"), values)])
    return chosen(FORMATS["coco"], found)


def cvat(scope: Scope) -> Found | None:
    """Returns the XML files whose root is `annotations`."""

    def is_cvat(name: str) -> bool:
        return b"<annotations" in scope.read(name)[:1000]

    found = []
    for name in filter(is_cvat, scope.documents((".xml",), is_cvat)):
        entries = list(cvat_files.read(scope.sample.tree, name, None, False).entries)
        found.append(
            _document(scope, name, Boxes("cvat"), [one.name for one in entries], any(one.subset for one in entries))
        )
    return chosen(FORMATS["cvat"], list(filter(None, found)))
