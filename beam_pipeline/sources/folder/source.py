"""Image files, labelled by their folder, by a name such as `12-7.jpg`, or by a regex."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator
from typing import Any

from beam_pipeline.sources import base, reading
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import ListedRow, Status
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.images import image_files, image_names
from shardmill.storage import Entry

INDEX_LABEL = re.compile(r"(?:^|/)[0-9]+-(?P<label>[^/]+?)(?:\.[A-Za-z][A-Za-z0-9]{1,4})?$")
_MOST_TASKS = 256
_FEWEST_FOLDERS_PER_TASK = 4
_COLUMNS = ("source", "size", "stamp", "status", "reason", "file_type", "label", "group", "split")


@dataclasses.dataclass(frozen=True)
class Walk:
    """A task: some folders to list, with or without the folders inside them."""

    folders: list[str]  # Relative, each with a trailing slash unless it is the root.
    deep: bool


@dataclasses.dataclass
class FolderSource(base.Source[Walk]):
    """`labelling` is folder, filename or a regex. `parts` gives the split of each top folder that is a part."""

    kind = "folder"
    root: str
    output: str
    labelling: str
    parts: dict[str, str]

    def __post_init__(self) -> None:
        self.has_own_split = any(self.parts.values())
        self.is_sorted_by_label = self.labelling == "folder"

    def tasks(self, staging: Staging) -> Iterator[Walk]:
        tops = ["", *(f"{part}/" for part in self.parts)]
        yield Walk(tops, deep=False)
        folders = [
            f"{top}{entry.name}/"
            for top in tops
            for entry in storage.at(self.root).children(self._path(top))
            if entry.is_folder and f"{top}{entry.name}/" not in tops
        ]
        size = max(_FEWEST_FOLDERS_PER_TASK, math.ceil(len(folders) / _MOST_TASKS))
        yield from (Walk(chunk, deep=True) for chunk in base.chunks(folders, size))

    def scan(self, task: Walk, staging: Staging) -> Iterator[Rows]:
        found = (row for folder in task.folders for row in self._scan_folder(folder, task.deep))
        for chunk in base.chunks(found, base.CHUNK_ROWS):
            yield ListedRow.new(len(chunk), **dict(zip(_COLUMNS, zip(*chunk, strict=True), strict=True)))

    def read(self, table: Rows) -> Iterator[base.Image]:
        return reading.read_files(self.root, table, others_may_be_there=True)

    def details(self) -> dict[str, Any]:
        return {"labels": self.labelling}

    def _path(self, folder: str) -> str:
        return f"{self.root}/{folder}".removesuffix("/")

    def _scan_folder(self, folder: str, deep: bool) -> Iterator[tuple[Any, ...]]:
        store, path = storage.at(self.root), self._path(folder)
        if path == self.output:
            return
        if image_names.is_litter(folder):
            yield _passed_over(folder, "hidden")
            return
        top, _, below = folder.partition("/")
        split = self.parts.get(top, "")
        label = base.label_name(below.rstrip("/") if top in self.parts else top)
        if self.parts and top not in self.parts:
            problem = f"it lies outside {', '.join(f'{part}/' for part in self.parts)}"
        else:
            problem = "it is not in a label folder" if self.labelling == "folder" and not label else ""
        if self.labelling == "folder" and not problem and _is_utf8(folder):
            yield folder, 0, 0, Status.LABEL_FOLDER, "", "", label, "", ""
        pattern = self._pattern()
        for entry in store.walk(path, self.output) if deep else store.children(path):
            if not entry.is_folder:
                yield self._row(folder + entry.name, entry, pattern, label, split, problem)

    def _pattern(self) -> re.Pattern[str] | None:
        if self.labelling == "folder":
            return None
        return INDEX_LABEL if self.labelling == "filename" else re.compile(self.labelling)

    def _row(
        self, source: str, entry: Entry, pattern: re.Pattern[str] | None, label: str, split: str, problem: str
    ) -> tuple[Any, ...]:
        extension = image_names.extension(source)
        if image_names.is_litter(entry.name):
            return _passed_over(source, "hidden")
        if extension in image_names.OTHER_EXTENSIONS:
            return _passed_over(source, extension)
        group = ""
        if not _is_utf8(source):
            problem = "its name is not valid UTF-8; rename it"
        elif pattern:
            match = pattern.search(base.label_name(source))
            if match and match["label"]:
                label, group = match["label"], match.groupdict().get("group") or ""
            else:
                problem = f"its name does not match {'INDEX-LABEL' if self.labelling == 'filename' else '--labels'}"
        if not problem:
            return source, entry.size, entry.stamp, Status.UNREAD, "", "", label, group, split
        if image_files.looks_like_image(self._path(source)):
            return _as_utf8(source), 0, 0, Status.REJECTED, _as_utf8(problem), "", "", "", ""
        return _passed_over(source, extension)


def _is_utf8(name: str) -> bool:
    return name.isascii() or _as_utf8(name) == name


def _as_utf8(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _passed_over(source: str, file_type: str) -> tuple[Any, ...]:
    return _as_utf8(source), 0, 0, Status.PASSED_OVER, "", _as_utf8(file_type), "", "", ""
