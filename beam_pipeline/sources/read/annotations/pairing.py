"""Gives each item its annotation: the files that a template names, its entry in a document, or its rows of a table."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from beam_pipeline.sources import base
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.read import fields, pairing_keys, split_lists
from beam_pipeline.sources.read.annotations import box_rows, coco, conventions, cvat
from beam_pipeline.sources.read.annotations.parsing import Item, Parser
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.read.listing import Listing, PathEnds
from beam_pipeline.sources.read.roles import Roles
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import DOCUMENT_FORMATS, ROW_FORMATS, Part
from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill.format import inventory
from shardmill.images import image_names
from shardmill.targets.annotated import Repair
from shardmill.targets.boxes import BoxAnnotation

Files = list[tuple[str, File]]  # Each with the class that its path gives, if it gives one.


@dataclasses.dataclass
class Pairing:
    """Takes the parts of an input one after another, and notes what became of the files.

    It sees a sample of the input. A subclass sees one partition, and is told what it must know about the others.
    """

    listing: Listing
    parsers: list[Parser]
    encoding: str  # Of the lists of splits.
    taken: set[str] = dataclasses.field(default_factory=set)  # The images of the parts so far.
    classes: dict[int, dict[str, None]] = dataclasses.field(default_factory=dict)  # That each part's documents list.
    reasons: dict[str, str] = dataclasses.field(default_factory=dict)  # Why a file that was paired is not used.
    _have_images: dict[str, bool] = dataclasses.field(default_factory=dict)  # By an entry's name.
    _files_of: dict[str, Files] = dataclasses.field(default_factory=dict)

    def annotated(self, number: int, roles: Roles, chunks: Iterable[tuple[Fields, Rows]]) -> tuple[Rows, list[Item]]:
        """Takes the fields and the rows of a part, and returns the row and the item of each image that is annotated."""
        part, tables, items = roles.part, [], list[Item]()
        for own, listed in chunks:
            tables.append(listed)
            names = listed["source"].to_pylist()
            if part.boxes_format in ROW_FORMATS:
                found = box_rows.annotations(own, roles, self.listing.tree)
                items += (Item(number, name, boxes=one) for name, one in zip(names, found, strict=True))
            else:
                files = self._files(number, own)
                items += (Item(number, name, *one) for name, one in zip(names, files, strict=True))
        listed = ListedRow.concat(tables)
        if tables[1:]:
            order = np.argsort(listed["position"].to_numpy(), kind="stable")
            listed, items = listed.take(order), [items[row] for row in order]
        listed = self._without_lost_images(listed, items, part)
        if part.boxes and part.boxes.format in ROW_FORMATS:
            box_rows.merge(items, listed, part.boxes)
        elif part.boxes_format in DOCUMENT_FORMATS:
            listed = self._with_entries(number, listed, items)
        masks, kept = self.masks(number, items), []
        for row, item in enumerate(items):
            if (item.files or item.boxes) and item.image not in masks and item.image not in self.taken:
                self.taken.add(item.image)
                self._files_of[item.image] = item.files if part.split_lists else []
                kept.append(row)
        return listed.take(kept) if kept else listed.slice(0, 0), [items[row] for row in kept]

    def masks(self, number: int, items: list[Item]) -> set[str]:
        """Returns the files that are annotations of a part, and so none of its images."""
        return {file.source for item in items for _, file in item.files}

    def are_in_folders_of_labels(self, number: int, paths: list[str], found: Iterable[File]) -> list[bool]:
        """Returns which paths lie in a folder with a part's annotations, some of which have been `found`."""
        folders = {base.folder_of(file.source) for file in found}
        return [base.folder_of(path) in folders for path in paths]

    def document(self, number: int, name: str) -> conventions.Document:
        """Returns a file that has the annotations of many images of a part."""
        parser = self.parsers[number]
        read = coco.read if parser.part.boxes_format == "coco" else cvat.read
        return read(self.listing.tree, name, conventions.numbers_of(parser.part), parser.draws_masks)

    def images(self) -> Iterable[str]:
        """Returns the listed images, whether or not they are items."""
        return filter(image_names.has_image_extension, self.listing.files)

    def lines(self, number: int, images: list[str]) -> list[split_lists.Line]:
        """Returns the lines of a part's lists that may be about these images, and at least one for each split."""
        lists, tree = self.parsers[number].part.split_lists, self.listing.tree
        stems, subsets = {pairing_keys.stem(base.label_name(name)) for name in images}, set[str]()

        def wanted() -> Iterator[split_lists.Line]:
            for line in split_lists.lines(tree, lists, self.encoding):
                if line.subset not in subsets or any(
                    pairing_keys.stem(base.label_name(one)) in stems for one in line.paths
                ):
                    subsets.add(line.subset)
                    yield line

        return tree.once((lists, hash(frozenset(stems))), lambda: list(wanted()))

    def _without_lost_images(self, listed: Rows, items: list[Item], part: Part) -> Rows:
        """A row of a table whose image is missing counts as an annotation without an image."""
        are_there = [
            not problem.startswith((fields.NO_FILE, fields.NO_PATH)) for problem in listed["problem"].to_pylist()
        ]
        for item in (item for item, is_there in zip(items, are_there, strict=True) if not is_there):
            self._have_images.setdefault(f"{item.image} in {part.patterns[0]}", False)
        items[:] = (item for item, is_there in zip(items, are_there, strict=True) if is_there)
        return listed.filter(are_there) if are_there else listed

    def _files(self, number: int, items: Fields) -> list[tuple[Files, BoxAnnotation | None]]:
        """Returns the files of each item, or else what it means that it has none."""
        part = self.parsers[number].part
        wanted, known = part.annotation_files, items.schema.names
        if part.boxes_format in DOCUMENT_FORMATS:
            texts = list(zip(*(fields.paths(items, text, as_pattern=True) for text in wanted), strict=True))
            matches = {row: [("", file) for text in row for file, _ in self.listing.glob(text)] for row in set(texts)}
            return [(matches[row], None) for row in texts]
        if any(templates.has_wildcards(text, known) for text in wanted):
            return [(files, None) for files in _by_wildcard(items, wanted, self.listing)]
        found = fields.located(items, wanted, self.listing.find)
        if part.boxes_format != "yolo":
            return [([("", file)] if file else [], None) for file in found]
        # YOLO has no file for an image without objects. That counts only in a folder where other images have one.
        counts = self.are_in_folders_of_labels(number, fields.paths(items, wanted[0]), filter(None, found))
        empty = BoxAnnotation(repairs=Repair.no_annotation_file)
        return [
            ([("", file)], None) if file else ([], empty if is_empty else None)
            for file, is_empty in zip(found, counts, strict=True)
        ]

    def _with_entries(self, number: int, listed: Rows, items: list[Item]) -> Rows:
        """Gives each item its entry in the documents that are its files, and returns the rows with their splits."""
        by_document, subsets = collections.defaultdict[str, dict[str, int]](dict), listed["input_split"].to_pylist()
        for row, item in enumerate(items):
            for _, file in item.files:
                by_document[file.source][item.image] = row
            item.files = []
        starts = sorted(patterns.pattern(text).folder for text in self.parsers[number].part.patterns)
        for name, own in sorted(by_document.items()):
            document = self.document(number, name)
            self.classes.setdefault(number, {}).update(dict.fromkeys(document.classes))
            index = PathEnds({image: max(filter(image.startswith, starts), default="") for image in own})
            for image, entry in self._matched(document.entries, index, name):
                item = items[own[image]]
                if not item.boxes:
                    item.boxes, item.document = entry.annotation, name
                    subsets[own[image]] = subsets[own[image]] or entry.subset
        return rows.put(listed, input_split=subsets) if subsets else listed

    def _matched(
        self, entries: Iterable[conventions.Entry], index: PathEnds, document: str
    ) -> Iterator[tuple[str, conventions.Entry]]:
        """Yields each image with the entry whose path ends most like its own."""
        best: dict[str, tuple[int, conventions.Entry]] = {}
        for entry in entries:
            depth, images = index.best(entry.name, is_strict=True)
            key = f"{entry.name} in {document}"
            self._have_images[key] = bool(images) or self._have_images.get(key, False)
            for image in images:
                earlier_depth, earlier = best.get(image, (0, entry))
                if images[1:] or (earlier_depth == depth and earlier.name != entry.name):
                    problem = f"it is unclear whether {entry.name} in {document} means this file or a namesake"
                    best[image] = depth, entry._replace(annotation=BoxAnnotation(problem=problem))
                elif depth > earlier_depth:
                    best[image] = depth, entry
        return ((image, entry) for image, (_, entry) in best.items())

    def leave_out(self, images: Iterable[str]) -> None:
        """Notes that no list of a split names these images."""
        for image in images:
            self.reasons |= {file.source: inventory.LEFT_OUT for _, file in self._files_of.get(image, ())}
            self.reasons[image] = inventory.NOT_LISTED

    def without_image(self) -> list[str]:
        """Returns the entries of documents and the rows of tables whose images are not there."""
        return [name for name, has_image in self._have_images.items() if not has_image]


def _by_wildcard(items: Fields, wanted: Sequence[str], listing: Listing) -> list[Files]:
    rows = list(zip(*(fields.paths(items, text, as_pattern=True) for text in wanted), strict=True))
    matches = owned_matches((text for row in rows for text in row), listing)
    return [[one for text in row for one in matches.get(text, ())] for row in rows]


def owned_matches(texts: Iterable[str], listing: Listing) -> dict[str, Files]:
    """Returns the files of each pattern. One that fits several belongs to the longest, so `10_a` is no mask of `1`."""
    matches = {text: listing.glob(text) for text in set(texts) if text}
    longest = {file.source: len(text) for text in sorted(matches, key=len) for file, _ in matches[text]}
    return {
        text: [(captures.get(templates.CLASS, ""), file) for file, captures in own if longest[file.source] == len(text)]
        for text, own in matches.items()
    }


def images_by_wildcard(items: Fields, wanted: Sequence[str], listing: Listing) -> list[File]:
    """Returns the one image that each item's template matches, or the reason why there is not exactly one."""
    found = []
    for text, files in zip(fields.paths(items, wanted[0], True), _by_wildcard(items, wanted, listing), strict=True):
        images = [file for _, file in files if image_names.has_image_extension(file.source)]
        problem = (
            f"both {images[0].source} and {images[1].source} match" if images[1:] else f"{fields.NO_FILE} that matches"
        )
        found.append(images[0] if len(images) == 1 else File(text or "*", problem=f"{problem} {text}"))
    return found
