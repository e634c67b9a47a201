"""Accounts for what a reading of a tree leaves unused. If that suggests that the labels are wrong, the build stops."""

import collections
import posixpath
import re
from collections.abc import Collection, Iterator

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, InputWarning, flag
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.folder import detection, packaging, structure
from beam_pipeline.sources.folder.layout import LABEL, Layout, shown
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.table import column_types, image_paths, roles, selection
from beam_pipeline.sources.table.selection import Candidate
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.text import abbreviate

_TEXT = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml")
_BINARY = (".mat", ".parquet", ".xlsx", ".xls", ".npy", ".npz", ".pkl")
_OF_LABELS = frozenset("label labels imagelabels annotation annotations annos gt truth groundtruth solution".split())
_OF_A_SPLIT = frozenset([*words.PARTS, *"split splits setid trainval partition".split()])
_FILES_OPENED, _BYTES_READ, _FEWEST_MENTIONS = 20, 1 << 18, 3
_RECIPE = "To use them, join them into one table with a row for each image, as the page on inputs shows."


def check_layout(sample: InputSample, layout: Layout, tables: list[Candidate]) -> list[InputWarning]:
    """Returns what a layout that was guessed leaves unused. Raises AmbiguousInput if its labels look wrong."""
    top = packaging.unpacked(sample)
    labels = {layout.place(path).label for path in top.image_paths(20)} - {""}
    roots = [place.partition(LABEL)[0] for place in layout.places if place.endswith(f"{LABEL}/")]
    classes = (
        [one for one in structure.inner(top.below(roots[0].removeprefix(top.path))) if one.is_listed] if roots else []
    )
    repeated = [table for table in tables if _repeats_the_labels(sample, layout, table)]
    found = [
        *_further_level(classes),
        *_archive_names(sample),
        *unused_files(sample, labels, [table.files[0] for table in repeated], tables),
    ]
    if doubt := _doubt(classes, labels):
        choices = [choice for one in found for choice in one.choices] + detection.field_choices(
            sample, top.image_paths(200)
        )
        if found or (choices and len(labels) > 1):
            as_guessed = Choice(f"--labels={layout.labels}", "takes them as classes all the same")
            raise AmbiguousInput(" ".join([doubt, *(one.problem for one in found)]), [*choices, as_guessed])
        found += [InputWarning(doubt)] if len(labels) > 1 else []
    return found + list(_merged_parts(layout))


def _doubt(classes: list[Folder], labels: set[str]) -> str:
    """Returns why the labels may not be labels at all, or nothing."""
    names = abbreviate(sorted(labels), 3)
    if len(labels) == 1:
        return f"Every image would get the label {names}."
    if classes and all(words.is_packaging(one.name) and not one.name.isdigit() for one in classes):
        return f"The classes {names} look like dates or numbered pieces."
    inside = [(one.name, inner.name) for one in classes for inner in _named_folders(one)]
    if inside and sum(_is_filed_under(*pair) for pair in inside) >= 0.9 * len(inside):
        return f"The classes {names} look like an alphabetical index."
    return ""


def _is_filed_under(letters: str, name: str) -> bool:
    """Whether a name belongs under a heading such as `a`, `ab` or `a-f`."""
    heading = re.fullmatch(r"([a-z]{1,2})(?:[-_]([a-z]))?", letters.lower())
    if not heading or words.tokens(letters) <= words.tokens(name):
        return False
    return heading[1] <= name.lower()[: len(heading[1])] <= (heading[2] or heading[1])


def _named_folders(label_folder: Folder) -> list[Folder]:
    """Returns the folders within a label's folder that could themselves be classes."""
    inside = structure.inner(label_folder) if label_folder.is_nested else []
    own = structure.folded(label_folder.name)
    return [one for one in inside if words.could_be_a_class(one.name) and structure.folded(one.name) != own]


def _further_level(classes: list[Folder]) -> Iterator[InputWarning]:
    inside = list(filter(None, map(_named_folders, classes)))
    names = sorted({one.name for folders in inside for one in folders})
    if len(inside) * 2 > len(classes) > 1 and len(names) > 1:
        above = "^" + "[^/]+/" * (classes[0].path.count("/") - 1)
        yield InputWarning(
            f"The label folders hold further folders ({abbreviate(names, 3)}), whose names are not used.",
            [
                Choice(flag("labels", f"{above}[^/]+/(?P<label>.+)/"), "takes the labels from those"),
                Choice(flag("labels", f"{above}(?P<label>[^/]+)/(?P<group>[^/]+)/"), "keeps each in one split"),
            ][: 1 if len(structure.shared_folders(classes)) > 1 else 2],
        )


def _archive_names(sample: InputSample) -> Iterator[InputWarning]:
    pieces = packaging.pieces(sample)
    if len({words.tokens(one.name) for one in pieces}) > 1 and not all(words.is_packaging(one.name) for one in pieces):
        above = "^" + "[^/]+/" * (pieces[0].path.count("/") - 1)
        yield InputWarning(
            f"The archives {abbreviate([one.name for one in pieces], 3)} hold the same folders, so their names are not "
            "used.",
            [Choice(flag("labels", f"{above}(?P<label>[^/]+)/"), "takes the labels from the archives' names")],
        )


def _merged_parts(layout: Layout) -> Iterator[InputWarning]:
    for split in ("eval", "test"):
        places = [place.partition(LABEL)[0] for place, own in layout.places.items() if own == split]
        names = {next(filter(words.part, place.split("/")), "") for place in places}
        if len(names) > 1:
            yield InputWarning(f"The parts {abbreviate(sorted(map(shown, names)))} were all read as {split}.")


def unused_files(
    sample: InputSample, labels: Collection[str], used: Collection[str], tables: list[Candidate]
) -> Iterator[InputWarning]:
    """Yields findings for the files that lie beside each image, and for those that name the images or a split."""
    images = {posixpath.basename(path) for path in sample.top.image_paths()}
    stems = {posixpath.splitext(name)[0] for name in images}
    others = [path for path in sample.other_paths if path not in used and not selection.NOT_DATA.search(path)]
    beside = collections.defaultdict(list)
    for path in others:
        stem = posixpath.splitext(posixpath.basename(path))[0]
        beside[image_names.extension(path) if stem in stems or stem in images else ""].append(path)
    rest = beside.pop("", [])
    for extension, paths in sorted(beside.items()):
        if len(paths) * 2 > len(stems) and extension in (*_TEXT, *_BINARY, ".cls"):
            order = (
                " In a WebDataset they must be neighbours, as `tar --sort=name` makes them."
                if extension == ".cls"
                else ""
            )
            yield InputWarning(
                f"The images have {extension} files, such as {paths[0]}, which are not used.{order} {_RECIPE}"
            )

    known = {table.files[0]: table for table in tables if table.files[0] not in used}
    # A bare number is no evidence that a file is about an image.
    names = images | {stem for stem in stems if len(stem) > 3 and not stem.isdigit()}
    candidates = [path for path in rest if image_names.extension(path) in (*_TEXT, *_BINARY) and path not in known]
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
    parts = {table.part: table.files[0] for table in reversed(tables) if table.part}
    if len(parts) > 1:
        flags = " ".join(sample.input_flag(parts[part]) for part in sorted(parts, key="train eval test".index))
        is_bare = all(table.first.num_columns == 1 for table in tables)  # Such names may fit masks too.
        yield Choice(flags + (root if is_bare else ""), "reads those tables")
    else:
        yield from (Choice(sample.input_flag(table.files[0]), "reads that table") for table in tables[:3])


def _describes_images(sample: InputSample, path: str, names: set[str], labels: Collection[str]) -> bool:
    """Judges a file by its name, and by whether its start mentions the images."""
    tokens = words.tokens(posixpath.splitext(posixpath.basename(path))[0])
    if image_names.extension(path) in _BINARY:
        return bool(tokens & (_OF_LABELS | _OF_A_SPLIT))
    try:
        with sample.tree.open(path) as file:
            text = base.label_name(file.read(_BYTES_READ).decode(errors="replace"))
    except (OSError, ShardmillError):
        return False
    cells = re.findall(r"[^\s,;|\"'/\\:<>\[\]{}]+", text)
    is_a_list = len(cells) >= len(names) / 4 and image_names.extension(path) not in (".yaml", ".yml")
    is_more_than_classes = sum(map(str.isdigit, cells)) > 2 * len(labels) or text.count("\n") > 2 * len(labels) + 2
    is_named = tokens & _OF_A_SPLIT or (tokens & _OF_LABELS and is_more_than_classes)
    return len(names.intersection(cells)) >= _FEWEST_MENTIONS or bool(is_named and is_a_list)


def _repeats_the_labels(sample: InputSample, layout: Layout, table: Candidate) -> bool:
    """Whether a table says only what the folders do. Raises AmbiguousInput if its labels cut across them."""
    column = roles.usual_label(table.first, table.first.column_names)
    if not (column and table.image and table.image.path_patterns):
        return table.first.num_columns == 1 and (not table.part or bool(layout.splits))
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
    adds_a_split = table.part and len(layout.splits) < 2
    return table.first.num_columns == 2 and not (is_left_out or adds_a_split)
