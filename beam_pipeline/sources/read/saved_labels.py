"""The labels that people save on the page of `predict`: one file or a folder of them, which only ever add."""

import collections
import contextlib
import itertools
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.sources.read import fields, reader
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.tables import column_types, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import Kind, ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.images import image_files, image_names
from shardmill.images.options import ImageOptions
from shardmill.prediction import inputs
from shardmill.targets import tags
from shardmill.text import abbreviate

PICTURES = "pictures/"  # Beside the files: copies that stand in for the originals, which may come and go.
NEEDED, FIELDS = {"path", "label"}, {"path", "label", "digest", "group", "dropped"}


class SavedLabel(NamedTuple):
    """One row. A label of None takes an earlier one back, and may say that the image is of no use."""

    path: str
    digest: str
    label: Any
    group: str
    fields: dict[str, Any]  # Those that its image had where it was predicted.
    is_dropped: bool = False

    @property
    def copy_folder(self) -> str:
        """Where a copy of its image would lie. A row of an earlier release has no digest, and so no copy."""
        return self.digest and PICTURES + self.digest[:16]


def files_in(folder: str) -> list[str]:
    """Returns the names of the files of a folder that are tables, in the order in which they apply."""
    names = (name for name, is_folder in storage.at(folder).names(folder) if not is_folder)
    return sorted(
        name
        for name in names
        if table_files.is_table(name) and not (image_names.is_hidden(name) or name.endswith(".txt"))
    )


def _holding(files: Tree, names: list[str]) -> list[SavedLabel]:
    """Returns the labels that hold after all these files, where the later of two rows about an image wins."""
    return [one for one in _latest(files, names) if one.label is not None]


def _latest(files: Tree, names: list[str]) -> list[SavedLabel]:
    latest: dict[str, SavedLabel] = {}
    for name in names:
        for chunk in table_files.read(files, name, Dialect()):
            _check_fields(files, name, chunk)
            columns = (column_types.names_in(chunk, one) for one in ("path", "digest", "group"))
            for row, path, digest, group in zip(chunk.to_pylist(), *columns, strict=True):
                latest.pop(path, None)  # A row of an earlier release is known by its path.
                others = {name: cell for name, cell in row.items() if name not in FIELDS and cell is not None}
                latest[digest or path] = SavedLabel(
                    path, digest, row["label"], base.label_name(group), others, row.get("dropped") is True
                )
    return list(latest.values())


def _check_fields(files: Tree, name: str, chunk: pa.Table) -> None:
    if not set(chunk.column_names) >= NEEDED:
        raise ShardmillError(
            f"{files.path(name)} lies among saved labels, and has the fields {abbreviate(chunk.column_names)}. Saved "
            "labels have a path and a label. Move it away, or correct it."
        )


def at(path: str) -> list[tuple[SavedLabel, File | None]]:
    """Returns the labels of one file or of a folder, each with its image if that is still there."""
    files, names = _files_at(path)
    return _with_images(files, _holding(files, names))


def dropped_at(path: str) -> list[str]:
    """Returns the digest of each image that one file or a folder of them drops."""
    return [one.digest for one in _latest(*_files_at(path)) if one.is_dropped]


def _files_at(path: str) -> tuple[Tree, list[str]]:
    folder, name = posixpath.split(path)
    return (Tree(folder, ""), [name]) if storage.at(path).stat(path) else (Tree(path, ""), files_in(path))


def _with_images(files: Tree, labels: list[SavedLabel]) -> list[tuple[SavedLabel, File | None]]:
    """Gives each label the copy of its image, under whichever name it was copied, or else the original."""
    folder = files.path(PICTURES)
    names = sorted(entry.name for entry in storage.at(folder).walk(folder) if not image_names.is_hidden(entry.name))
    copies = {PICTURES + posixpath.dirname(name): PICTURES + name for name in reversed(names)}
    return list(zip(labels, files.find([copies.get(one.copy_folder, one.path) for one in labels]), strict=True))


def copy_pictures(folder: str, inboxes: Sequence[str]) -> None:
    """Copies each labelled image into the folder of labels, so that its label outlasts the original.

    An image that has been moved is sought by its name in the `inboxes`.
    """

    def copy(label: SavedLabel, path: str) -> bool:
        with contextlib.suppress(Rejected):  # The build names it.
            entry = storage.at(path).stat(path)
            if entry and digest_of(data := image_files.read(path, entry.size)) == label.digest:
                storage.write(storage.join(folder, f"{label.copy_folder}/{posixpath.basename(path)}"), data)
                return True
        return False

    moved = collections.defaultdict(list)
    for label, file in at(folder):
        has_copy = file and file.source.startswith(PICTURES)
        if label.digest and not has_copy and not copy(label, storage.normalise(label.path, folder)):
            moved[posixpath.basename(label.path)].append(label)
    for inbox in inboxes if moved else ():
        for entry in storage.at(inbox).walk(inbox):
            labels = moved.get(posixpath.basename(entry.name), [])
            labels[:] = [label for label in labels if not copy(label, storage.join(inbox, entry.name))]


class SavedLabelsReader(reader.Reader[int]):
    """People wrote these one by one, so they fit in one task."""

    kind, borrows_fields = "labels", True
    _group_of_other_inputs: str | None = None  # A template over the fields.

    @property
    def _names(self) -> list[str]:
        return [self.files.file] if self.files.file else files_in(self.root)

    @property
    def _labels(self) -> list[SavedLabel]:
        names = self._names
        return self.images.once(("saved labels", names), lambda: _holding(self.images, names))

    def _look(self) -> None:
        self.empty_parts, labels = [] if self._names else [0], self._labels
        self.survey.see_columns(self.parts[0], _fields_of(labels))
        self._has_groups = any(self._groups(labels))

    def meet(self, parts: Sequence[Sequence[Part]]) -> None:
        super().meet(parts)
        self._group_of_other_inputs = next((part.group for own in parts for part in own if part.group), None)

    def _groups(self, labels: Sequence[SavedLabel]) -> list[str]:
        """A group that a person has typed outranks the one that follows from the fields."""
        derived = fields.rendered(_fields_of(labels), self.parts[0].group or self._group_of_other_inputs)
        return [one.group or base.label_name(other) for one, other in zip(labels, derived, strict=True)]

    @property
    def has_groups(self) -> bool:
        return self._has_groups

    def details(self) -> dict[str, Any]:
        return {"image_root": self.images.root}

    def sampled_fields(self, number: int) -> fields.Fields:
        return fields.blank(0)

    def _sampled(self) -> Iterator[Rows]:
        return itertools.islice(self._rows(), 1)

    @property
    def watched_paths(self) -> list[str]:
        """Its images may lie anywhere."""
        return []

    def tasks(self, staging: Staging) -> list[int]:
        return [0]

    def scan(self, task: int, staging: Staging) -> Iterator[Rows]:
        return self._rows()

    def _rows(self) -> Iterator[Rows]:
        found = _with_images(self.images, self._labels)
        for chunk in base.chunks(enumerate(found), base.CHUNK_ROWS):
            positions, pairs = zip(*chunk, strict=True)
            saved = [one for one, _ in pairs]
            files = [file or File(one.path, problem="its image is no longer there") for one, file in pairs]
            labels, reasons = zip(*map(self._labelled, saved), strict=True)
            columns: dict[str, Any] = tree.columns(files) | {
                "problem": tuple(file.problem or reason for file, reason in zip(files, reasons, strict=True))
            }
            listed = ListedRow.new(
                len(chunk),
                **columns,
                kind=Kind.INPUT,
                position=positions,
                input_label=labels,
                group=self._groups(saved),
                expected_digest=[one.digest for one in saved],
            )
            yield self.with_fields(0, listed, _fields_of(saved))

    def _labelled(self, one: SavedLabel) -> tuple[str, str]:
        """Returns the label, and the reason why there is none."""
        is_list = isinstance(one.label, list)
        values = [base.label_name(column_types.as_name(value)) for value in (one.label if is_list else [one.label])]
        try:
            return self.target.label(list(filter(None, values)), "" if is_list else tags.PUNCTUATION), ""
        except Rejected as reason:
            return "", str(reason)

    @property
    def side_files(self) -> list[str]:
        return self._names

    def unlisted_paths(self) -> Iterator[str]:
        """A copy whose label has been taken back is no loss."""
        copies = self.images.path(PICTURES) + "/"
        originals = {fields.tidy(self.images.path(one.path)) for one in self._labels}
        return (path for path in super().unlisted_paths() if not (path.startswith(copies) or path in originals))


def _fields_of(labels: Sequence[SavedLabel]) -> fields.Fields:
    """A single value is read as a CSV's would be, since the files of one folder may differ in their types."""
    items = fields.blank(len(labels))
    for name in dict.fromkeys(name for one in labels for name in one.fields):
        cells = [one.fields.get(name) for one in labels]
        if any(isinstance(cell, list | dict) for cell in cells):
            items = items.append_column(name, table_files.to_array(name, cells))
        else:
            texts = [None if cell is None else column_types.as_name(cell) for cell in cells]
            items = items.append_column(column_types.untyped(name), pa.array(texts, pa.string()))
    return items


def digest_of(image: str | bytes) -> str:
    """Returns the digest of a file or of its content, or nothing if it cannot be read."""
    with contextlib.suppress(Rejected):
        return inputs.picture_of(image, ImageOptions.pick({"size": 32})).digest
    return ""
