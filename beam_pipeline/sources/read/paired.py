"""Images that have to be paired with other files. This reader does that for a sample."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from beam_pipeline.sources import base, words
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.tree import File, Tree, is_hidden, lies_in
from beam_pipeline.sources.read import folder, split_lists
from beam_pipeline.sources.read.annotations import pairing, parsing
from beam_pipeline.sources.read.annotations.pairing import Pairing
from beam_pipeline.sources.read.annotations.parsing import Item
from beam_pipeline.sources.read.fields import Fields, Finder
from beam_pipeline.sources.read.listing import Listing
from beam_pipeline.sources.read.table import TableReader
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.tables.table_files import RowsTree
from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows
from shardmill.images import image_names
from shardmill.options import as_list

_ITEMS_SAMPLED = 2000
Chunks = Iterable[tuple[Fields, Rows]]  # The fields and the rows of some items of one part.


class PairedReader(TableReader):
    """It reads any mix of files and tables. An image belongs to the first part that has an annotation for it."""

    kind, lists_every_file = "annotated", True

    @property
    def images(self) -> Tree:
        return self.files.tree

    def details(self) -> dict[str, Any]:
        return {}

    def _sampled(self) -> Iterator[Rows]:
        self.parsers = self._new_parsers()
        pairs, examples = Pairing(self._sampled_listing(), self.parsers, self.options.table_encoding), list[Item]()
        for number, part in enumerate(self.parts):
            for listed, items in self.rows_of_part(number, pairs, self._chunks(number, pairs.listing)):
                examples += items
                yield listed.take(base.sample_evenly(range(len(listed)), _ITEMS_SAMPLED))
            if part.is_annotated and number not in self.empty_parts:
                self.empty_parts += [] if any(item.part == number for item in examples) else [number]
        if self.parts[0].is_annotated:
            self._describe_annotations(examples, lambda file: self.images.start_of(file.source), pairs.classes)

    def sampled_fields(self, number: int) -> Fields:
        part = self.parts[number]
        return (
            self.joined(number, folder.sample_of(self.files, part)[0]) if part.files else super().sampled_fields(number)
        )

    def sampled_annotations(self, number: int) -> list[parsing.Example]:
        key = self.parts[number].but(classes=None, mask_values=None), self.target.name
        return self.files.tree.once(key, lambda: list(self._sampled_annotations(number)))

    def _sampled_annotations(self, number: int) -> Iterator[parsing.Example]:
        pairs = Pairing(self._sampled_listing(), self._new_parsers(), self.options.table_encoding)
        for item in pairs.annotated(number, self.roles[number], self._chunks(number, pairs.listing))[1]:
            name = item.annotation_file
            # Opening an image of an archive may cost a pass through it.
            image = bytes if self.images.containers else functools.partial(self.images.start_of, item.image)
            yield parsing.Example(name, item.boxes, functools.partial(self.images.start_of, name), image)

    def _sampled_listing(self) -> Listing:
        """The classes that the paths of masks give must all be known, so such an input is listed in full."""
        tree, names = self.files.tree, list[str]()
        is_whole = any(part.has_class_in_paths for part in self.parts)
        for start in self.folders:
            if is_whole or start.startswith("../"):
                names += itertools.islice(tree.names_under(start), None if is_whole else 10 * _ITEMS_SAMPLED)
            else:
                names += [*tree.top.below(start).image_paths(), *tree.top.below(start).other_paths()]
        return Listing(tree, (File(name) for name in names if not is_hidden(name)), is_sample=True)

    @property
    def starts(self) -> set[str]:
        """The folders at which the patterns and the templates of the parts start."""
        texts = (text for part in self.parts for text in (*as_list(part.files or part.image), *part.annotation_files))
        return {patterns.pattern(text).folder for text in texts} | (set() if self.files.file else {self.files.within})

    @property
    def folders(self) -> list[str]:
        """The folders that have to be listed, none of which lies inside another."""
        found = self.starts
        return sorted(one for one in found if not any(lies_in(one, other) for other in found))

    @property
    def watched_paths(self) -> list[str]:
        """A table's cell may name an annotation anywhere."""
        if isinstance(self.files.tree, RowsTree) or any(
            not part.files and part.annotation_files for part in self.parts
        ):
            return []
        return [*super().watched_paths, *map(self.files.tree.path, self.folders)]

    def _chunks(self, number: int, listing: Listing) -> Chunks:
        """Yields the sampled items of a part."""
        part = self.parts[number]
        if part.files:
            items, own = self.matched(number, (file for _, file in sorted(listing.files.items())))
            if not own:
                items, own, _ = folder.matched(part, folder.found_by_listing(self.files, part))
            items = self.joined(number, items, is_checked=True)
            self.check_fields(number, items)
            self.empty_parts += [] if own else [number]
            yield from [(items, self.listed(number, items, own))] if own else ()
        for table in (table for table, (own_part, _) in enumerate(self.tables) if own_part == number):
            yield (items := self.first_items(table)), self.rows_in(table, items, listing)

    def matched(self, number: int, files: Iterable[File]) -> tuple[Fields, list[File]]:
        """Returns the fields and the files of those that are images of a part."""
        part = self.parts[number]
        starts = tuple(base.label_name(patterns.pattern(text).folder) for text in part.patterns)
        named = (
            one
            for one in files
            if base.label_name(one.source).startswith(starts) and folder.may_be_an_image(one.source)
        )
        return folder.matched(part, (file for file in named if self._is_image(file, part.patterns)))[:2]

    def rows_in(self, table: int, items: Fields, listing: Listing) -> Rows:
        """Returns a ListedRow for each of some rows of a table, whose images are sought in a listing."""
        finder = self._images_of(self.tables[table][0], items, listing)
        return self.rows_of(table, items, self.files_of(table, items, finder))

    def _is_image(self, file: File, texts: list[str]) -> bool:
        """Only a file of an unknown kind that the part matches is opened."""
        if image_names.has_image_extension(file.source):
            return True
        return patterns.first_match(texts, file.source) is not None and self.images.is_image(file.source)

    def _images_of(self, number: int, items: Fields, listing: Listing) -> Finder:
        """Returns what finds the images of a table's rows. A template with wildcards has to match exactly one."""
        wanted = as_list(self.parts[number].image)
        if not any(templates.has_wildcards(text, [templates.CLASS]) for text in wanted):
            return listing.find
        return lambda _: list(pairing.images_by_wildcard(items, wanted, listing))

    def rows_of_part(self, number: int, pairs: Pairing, chunks: Chunks) -> Iterator[tuple[Rows, list[Item]]]:
        """Yields the rows that are inputs, with their annotated items if they have any."""
        part = self.parts[number]
        if part.is_annotated:
            listed, items = pairs.annotated(number, self.roles[number], chunks)
            kept, listed = self._with_listed_splits(number, listed, pairs)
            yield from [(listed, list(itertools.compress(items, kept)))] if len(listed) else ()
            return
        for _, listed in chunks:
            if part.files:
                is_free = [name not in pairs.taken for name in listed["source"].to_pylist()]
                listed = listed.filter(is_free)
            _, listed = self._with_listed_splits(number, listed, pairs)
            pairs.taken.update(listed["source"].to_pylist())
            yield from [(listed, [])] if len(listed) else ()

    def _with_listed_splits(self, number: int, listed: Rows, pairs: Pairing) -> tuple[list[bool], Rows]:
        """Returns which rows stay, and those rows. One that no list names stays if its own split has no list."""
        lists, names = self.parts[number].split_lists, listed["source"].to_pylist()
        if not (lists and names):
            return [True] * len(names), listed
        lines = pairs.lines(number, images := [*names, *pairs.images()])
        named = split_lists.subsets(lines, images)
        covered = {"", *(line.subset for line in lines), *map(words.subset, lists.values())}
        own = listed["input_split"].to_pylist()
        subsets = [named.get(name) or subset * (subset not in covered) for name, subset in zip(names, own, strict=True)]
        kept = [bool(subset or self.options.split) for subset in subsets]
        pairs.leave_out(name for name, stays in zip(names, kept, strict=True) if not stays)
        return kept, rows.put(listed, input_split=subsets).filter(kept)
