"""Image files whose paths hold all their fields. The folders are listed in parallel."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from beam_pipeline.sources import base
from beam_pipeline.sources.files import patterns, tree
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.files.tree import File, Walk
from beam_pipeline.sources.read import fields, reader
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.read.reader import is_excluded
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import Kind, ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill.errors import UsageError
from shardmill.format import inventory
from shardmill.images import image_names

_SAMPLED, _FOUND_BY_LISTING = 2000, 200


def matched(part: Part, files: Iterable[File]) -> tuple[Fields, list[File], list[File]]:
    """Returns the fields of the files that are items of a part, those files, and the other files."""
    captures, own, others, texts = [], [], [], part.patterns
    for file in files:
        valid = reader.with_valid_name(file)
        if (found := patterns.first_match(texts, valid.source)) is None or is_excluded(part, valid.source):
            others.append(file)
        else:
            captures.append(found)
            own.append(valid)
    wanted = (name for text in texts for name in patterns.pattern(text).fields)
    items = fields.with_captures(fields.blank(len(own)), wanted, captures)
    return fields.with_regex(items, part, [file.source for file in own]), own, others


def may_be_an_image(name: str) -> bool:
    """Whether a file is worth opening. One with an unknown extension is judged by its first bytes."""
    return image_names.extension(name) not in image_names.OTHER_EXTENSIONS


def found_by_listing(files: Input, part: Part) -> list[File]:
    """Returns the first files of a part that the sample has none of."""
    names = (name for text in part.patterns for name in files.tree.matching(patterns.pattern(text)))
    wanted = (name for name in names if may_be_an_image(name) and not is_excluded(part, name))
    return list(map(File, itertools.islice(wanted, _FOUND_BY_LISTING)))


def sample_of(files: Input, part: Part) -> tuple[Fields, list[File]]:
    """Returns the fields and the files of some items of a part."""
    names = [files.file] if files.file else files.top.image_paths(max(4, _SAMPLED // len(list(files.top.walk()))))
    items, own, _ = matched(part, map(File, names))
    return (items, own) if own else matched(part, found_by_listing(files, part))[:2]


class FolderReader(reader.Reader[Walk]):
    """A file belongs to the first part that matches it."""

    kind, lists_every_file = "folder", True

    @property
    def is_sorted_by_label(self) -> bool:
        by_folder = all(part.regex in (None, "prefix") for part in self.parts)
        return by_folder and self.has_labels and self.target.is_one_class

    def details(self) -> dict[str, Any]:
        return {"image_root": self.files.tree.root} if self.files.file else {}

    def _sampled(self) -> Iterator[Rows]:
        self.containers = self.files.tree.containers
        for number, part in enumerate(self.parts):
            items, own = sample_of(self.files, part)
            self.check_fields(number, items)
            if own and not any(self._part_of(file.source) == number for file in own):
                raise UsageError(
                    f"Part {number + 1} of the recipe matches only files of an earlier part, such as {own[0].source}. "
                    "A file belongs to the first part that matches it, so put this one first."
                )
            self.empty_parts += [] if own else [number]
            yield from [self.listed(number, items, own)] if own else ()

    def _part_of(self, name: str) -> int | None:
        return next((number for number, part in enumerate(self.parts) if matched(part, [File(name)])[1]), None)

    def sampled_fields(self, number: int) -> Fields:
        return sample_of(self.files, self.parts[number])[0]

    def tasks(self, staging: Staging) -> Iterable[Walk]:
        if self.files.file and not self.containers:
            return [Walk([""])]
        starts = [patterns.pattern(text).folder for part in self.parts for text in part.patterns]
        return self.files.tree.walks(tree.with_those_above(starts, [""]))

    def origin(self, task: Walk) -> str:
        return task.archive

    def scan(self, task: Walk, staging: Staging) -> Iterator[Rows]:
        files = (file for file in self.files.tree.files(task, staging) if self.files.holds(file.source))
        for chunk in base.chunks(files, base.CHUNK_ROWS):
            yield rows.concat(*self._rows(chunk))

    def _rows(self, files: list[File]) -> Iterator[Rows]:
        skipped, folders, rest, broken = [], [], [], []
        for file in files:
            if image_names.is_hidden(name := file.source):
                skipped.append((name, inventory.HIDDEN))
            elif not name or name.endswith("/"):
                folders.append(name)
            elif may_be_an_image(name):
                rest.append(file)
            else:
                skipped.append((name, ""))
        for number, part in enumerate(self.parts):
            items, own, rest = matched(part, rest)
            yield from [self._without_other_files(self.listed(number, items, own))] if own else ()
            yield from self._label_folders(number, folders)
        for file in rest:
            if file.problem and self.images.is_image(file.source):
                broken.append(reader.with_valid_name(file))
            else:
                is_left_out = any(is_excluded(part, file.source) for part in self.parts)
                skipped.append((file.source, inventory.LEFT_OUT * is_left_out))
        yield from [self.listed(0, fields.blank(len(broken)), broken)] if broken else ()
        yield reader.other_rows(skipped)

    def _without_other_files(self, listed: Rows) -> Rows:
        """A file that has no label is rejected only if it is an image. Its stamp does not count."""
        good, bad = rows.partition(listed, rows.are_empty(listed, "problem"))
        if not len(bad):
            return good
        images, others = rows.partition(bad, np.array(list(map(self.images.is_image, bad["source"].to_pylist()))))
        images = rows.put(images, size=0, stamp=0, input_label="", input_split="", group="")
        return rows.concat(good, images, reader.other_rows([(name, "") for name in others["source"].to_pylist()]))

    def _label_folders(self, number: int, folders: Sequence[str]) -> Iterator[Rows]:
        """Yields a row for each folder that gives a label, so that an empty one can be named."""
        part = self.parts[number]
        is_by_folder = part.label and not part.regex and all(text.endswith("/*") for text in part.patterns)
        items, own, _ = matched(part, (File(f"{name}_") for name in folders if is_by_folder and tree.is_utf8(name)))
        if own and self.target.is_one_class:
            names, labels = [file.source[:-1] for file in own], [label for label, _ in self.roles[number].labels(items)]
            yield ListedRow.new(len(own), source=names, input_label=labels, kind=Kind.LABEL_FOLDER)

    def unlisted_paths(self) -> Iterator[str]:
        return map(self.files.tree.path, self.files.tree.loose_names())
