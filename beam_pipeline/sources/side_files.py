"""Looks at the sample's files that are neither images nor used, for labels or a split that would otherwise be lost."""

import collections
import posixpath
import re
from collections.abc import Collection, Iterator

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, InputWarning, flag
from beam_pipeline.sources.folder.layout import Layout
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.table import column_types, image_paths, roles, selection
from beam_pipeline.sources.table.selection import Candidate
from shardmill.images import image_names
from shardmill.text import abbreviate

_TEXT = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml")
_BINARY = (".mat", ".parquet", ".xlsx", ".xls", ".npy", ".npz", ".pkl")
_OF_LABELS = frozenset("label labels imagelabels annotation annotations annos gt truth groundtruth solution".split())
_OF_A_SPLIT = frozenset([*words.SUBSETS, *"split splits setid trainval partition".split()])
_FILES_OPENED, _FEWEST_MENTIONS = 20, 3
_RECIPE = "To use them, join them into one table with a row for each image, as the page on inputs shows."


def beside_each_image(sample: InputSample) -> Iterator[InputWarning]:
    """Yields a warning for each kind of file that most images have. A build that goes on has its exact inventory."""
    for extension, paths in sample.sidecars.items():
        order = " In a WebDataset they must be neighbours, as `tar --sort=name` makes them." * (extension == ".cls")
        yield InputWarning(
            f"The images have {extension} files, such as {paths[0]}, which are not used.{order} {_RECIPE}"
        )


def about_many_images(
    sample: InputSample, labels: Collection[str], used: Collection[str], tables: list[Candidate]
) -> Iterator[InputWarning]:
    """Yields a warning if files that are not `used` name the images, their labels or a split."""
    images = {posixpath.basename(path) for path in sample.top.image_paths()}
    stems = {posixpath.splitext(name)[0] for name in images}
    known = {table.files[0]: table for table in tables if table.files[0] not in used}
    # A bare number is no evidence that a file is about an image.
    names = images | {stem for stem in stems if len(stem) > 3 and not stem.isdigit()}
    others = (path for path in sample.documents if path not in used and path not in known)
    candidates = [
        path for path in others if path.lower().endswith(_TEXT + _BINARY) and not selection.NOT_DATA.search(path)
    ]
    unknown = [path for path in candidates[:_FILES_OPENED] if _describes_images(sample, path, names, labels)]
    if known or unknown:
        choices = list(_table_choices(sample, list(known.values())))
        problem = (
            "These files name the images, their labels or a split, and are not used: "
            f"{abbreviate([*known, *unknown], 8)}."
        )
        yield InputWarning(f"{problem} {_RECIPE}" if unknown else problem, choices)


def _table_choices(sample: InputSample, tables: list[Candidate]) -> Iterator[Choice]:
    root = "" if sample.tree.containers else f" {flag('image_root', sample.path)}"
    subsets = {table.subset: table.files[0] for table in reversed(tables) if table.subset}
    if len(subsets) > 1:
        flags = " ".join(sample.input_flag(subsets[subset]) for subset in sorted(subsets, key="train eval test".index))
        is_bare = all(table.first.num_columns == 1 for table in tables)  # Such names may fit masks too.
        yield Choice(flags + (root if is_bare else ""), "reads those tables")
    else:
        yield from (Choice(sample.input_flag(table.files[0]), "reads that table") for table in tables[:3])


def _describes_images(sample: InputSample, path: str, names: set[str], labels: Collection[str]) -> bool:
    """Judges a file by its name, and by whether its start mentions the images."""
    tokens = words.tokens(posixpath.splitext(posixpath.basename(path))[0])
    if image_names.extension(path) in _BINARY:
        return bool(tokens & (_OF_LABELS | _OF_A_SPLIT))
    text = base.label_name(sample.start_of(path))
    cells = re.findall(r"[^\s,;|\"'/\\:<>\[\]{}]+", text)
    is_a_list = len(cells) >= len(names) / 4
    is_more_than_classes = sum(map(str.isdigit, cells)) > 2 * len(labels) or text.count("\n") > 2 * len(labels) + 2
    is_named = tokens & _OF_A_SPLIT or (tokens & _OF_LABELS and is_more_than_classes)
    return len(names.intersection(cells)) >= _FEWEST_MENTIONS or bool(is_named and is_a_list)


def repeats_the_labels(sample: InputSample, layout: Layout, table: Candidate) -> bool:
    """Whether a table says only what the folders do. Raises AmbiguousInput if its labels cut across them."""
    column = roles.usual_label(table.first, table.first.column_names)
    if not (column and table.image and table.image.path_patterns):
        return table.first.num_columns == 1 and (not table.subset or bool(layout.splits))
    first = table.first.take(list(range(0, len(table.first), 1 + len(table.first) // 200)))
    values = [image_paths.tidy(value) for value in column_types.names_in(first, table.image.name)]
    labels = column_types.names_in(first, column)
    by_folder: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    is_left_out = False
    for file, label in zip(
        image_paths.files(sample.tree, values, table.image.path_patterns, labels), labels, strict=True
    ):
        placed = layout.place(posixpath.relpath(sample.tree.path(file.source), sample.tree.root)) if file else None
        if placed and placed.label:
            by_folder[placed.label][label] += 1
        is_left_out |= bool(placed and not placed.label)
    if sum(max(found.values()) for found in by_folder.values()) < 0.9 * sum(
        found.total() for found in by_folder.values()
    ):
        raise AmbiguousInput(
            f"{sample.path} has labels both in its {'folders' if layout.labels == 'folder' else 'names'} and in "
            f"{table.files[0]}, and they differ.",
            [
                Choice(f"--labels={layout.labels}", "ignores the table"),
                Choice(flag("label_column", column), "takes the table's"),
            ],
        )
    adds_a_split = table.subset and len(layout.splits) < 2
    return table.first.num_columns == 2 and not (is_left_out or adds_a_split)
