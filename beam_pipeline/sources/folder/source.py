"""Image files, labelled by their folders or their names."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from beam_pipeline.sources import base
from beam_pipeline.sources.advice import InputWarning
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.tree import File, Tree, Walk
from beam_pipeline.sources.folder import layout, name_labels
from beam_pipeline.sources.folder.layout import Layout
from beam_pipeline.sources.spec import InputSpec
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import Kind, ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill.format import inventory
from shardmill.images import image_names
from shardmill.targets import TARGETS, Target
from shardmill.text import abbreviate

_EXAMPLES = 2000
_COLUMNS = (*File._fields, "kind", "input_label", "group", "input_split", "skipped_as")


@dataclasses.dataclass
class FolderSource(base.Source[Walk]):
    """The images of a tree, read by one layout. `within` is the folder of the tree that is the input."""

    kind = "folder"
    images_are_files = lists_every_file = True

    root: str
    tree: Tree
    layout: Layout
    within: str = ""
    warnings: Sequence[InputWarning] = ()
    target: Target = TARGETS["class"]

    def __post_init__(self) -> None:
        labels = self.layout.labels
        self.has_labels = labels != "none"
        self.is_sorted_by_label = labels in ("folder", "prefix") and self.target.is_one_class
        self.splits = self.layout.splits
        self._only_subset = "" if self.has_own_split else next(iter(self.splits), "")
        self.has_groups = self.layout.groups_copies or "group" in name_labels.pattern(labels).groupindex
        self.containers = self.tree.containers
        by_reason = collections.defaultdict(list)
        for place, reason in self.layout.left_out.items():
            by_reason[reason].append(layout.shown(place))
        left_out = [f"The images at {abbreviate(places)} are left out, as {why}." for why, places in by_reason.items()]
        pairs = [f"{name} as {label}" for name, label in sorted(self.layout.spellings.items())]
        spellings = [
            f"The predefined splits spell some labels differently. These were read as one: {abbreviate(pairs)}."
        ]
        self.warnings = [*map(InputWarning, left_out + (spellings if pairs else [])), *self.warnings]

    @property
    def description(self) -> str:
        return self.layout.description

    def examples(self) -> Iterator[base.Example]:
        top = self.tree.top.below(self.within)
        for path in top.image_paths(max(4, _EXAMPLES // sum(1 for _ in top.walk()))):
            found = self.layout.place(path)
            label, problem = self.labelled([found.label])
            if not (found.problem or found.is_left_out or problem):
                yield base.Example(path, label, found.split or self._only_subset)

    def sampled_images(self) -> Iterator[bytes]:
        return self.tree.sampled_images([example.source for example in self.examples()])

    def sampled_other_files(self) -> list[str]:
        return self.tree.top.below(self.within).other_paths()

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.kind, layout=self.layout)

    def details(self) -> dict[str, Any]:
        return {"labels": self.layout.labels}

    def tasks(self, staging: Staging) -> Iterator[Walk]:
        return self.tree.walks(self.layout.tops)

    def origin(self, task: Walk) -> str:
        return task.archive

    def scan(self, task: Walk, staging: Staging) -> Iterator[Rows]:
        files = (file for file in self.tree.files(task, staging) if file.source.startswith(self.within))
        for chunk in base.chunks(filter(None, map(self._row, files)), base.CHUNK_ROWS):
            yield ListedRow.new(len(chunk), **dict(zip(_COLUMNS, zip(*chunk, strict=True), strict=True)))

    def read(self, table: Rows) -> Iterator[base.Image]:
        return self.tree.read(table, others_may_be_there=True)

    def unlisted_paths(self, image_folders: set[str]) -> Iterator[str]:
        return map(self.tree.path, self.tree.loose_names())

    def _row(self, file: File) -> tuple[Any, ...] | None:
        name = file.source
        if image_names.is_hidden(name):
            return _skipped(name, inventory.HIDDEN)
        if image_names.extension(name) in image_names.OTHER_EXTENSIONS:
            return _skipped(name)
        found = self.layout.place(name)
        problem = file.problem or (found.problem if tree.is_utf8(name) else "its name is not valid UTF-8; rename it")
        if not name or name.endswith("/"):
            is_label_folder = (
                self.layout.labels == "folder" and found.label and not problem and self.target.is_one_class
            )
            return (*File(name), Kind.LABEL_FOLDER, found.label, "", "", "") if is_label_folder else None
        if found.is_left_out and not file.problem:
            return _skipped(name, inventory.LEFT_OUT)
        label, problem = ("", problem) if problem else self.labelled([found.label])
        if not problem:
            return *file, Kind.INPUT, label, found.group, found.split or self._only_subset, ""
        if self.tree.is_image(name):
            return *File(tree.as_utf8(name), problem=tree.as_utf8(problem)), Kind.INPUT, "", "", "", ""
        return _skipped(name)


def _skipped(source: str, reason: str = "") -> tuple[Any, ...]:
    return *File(tree.as_utf8(source)), Kind.SKIPPED, "", "", "", reason
