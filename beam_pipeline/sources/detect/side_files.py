"""Looks at the sample's files that are neither images nor used, for labels or a split that would otherwise be lost."""

import collections
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from beam_pipeline.options import SPLITS
from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect.proposals import Doubt, Offer, offer
from beam_pipeline.sources.detect.sample import NOT_DATA, Sample
from beam_pipeline.sources.detect.tables import image_paths, roles
from beam_pipeline.sources.detect.tables.selection import Candidate
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.read import fields, folder
from beam_pipeline.sources.recipe.parts import Part
from shardmill.images import image_names
from shardmill.text import abbreviate

_TEXT = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml")
_BINARY = (".mat", ".parquet", ".xlsx", ".xls", ".npy", ".npz", ".pkl")
_OF_LABELS = frozenset("label labels imagelabels annotation annotations annos gt truth groundtruth solution".split())
_OF_A_SPLIT = frozenset([*words.SUBSETS, *"split splits setid trainval partition".split()])
_FILES_OPENED, _FEWEST_MENTIONS = 20, 3
_RECIPE = "A recipe can join tables to the images, as the page on recipes shows."


def all_unused(sample: Sample, labels: Collection[str], tables: list[Candidate]) -> Iterator[Doubt]:
    """Yields a warning for each kind of file that most images have, and then those `about_many_images`.

    It is for a build that stops. One that goes on has its exact inventory.
    """
    for extension, paths in sample.sidecars.items():
        order = " In a WebDataset they must be neighbours, as `tar --sort=name` makes them." * (extension == ".cls")
        yield Doubt(f"The images have {extension} files, such as {paths[0]}, which are not used.{order} {_RECIPE}")
    yield from about_many_images(sample, labels, (), tables)


def about_many_images(
    sample: Sample, labels: Collection[str], used: Collection[str], tables: list[Candidate]
) -> Iterator[Doubt]:
    """Yields a warning if files that are not `used` name the images, their labels or a split."""
    images = {posixpath.basename(path) for path in sample.top.image_paths()}
    stems = {posixpath.splitext(name)[0] for name in images}
    known = {table.name: table for table in tables if table.name not in used}
    # A bare number is no evidence that a file is about an image.
    names = images | {stem for stem in stems if len(stem) > 3 and not stem.isdigit()}
    others = (path for path in sample.documents if path not in used and path not in known)
    candidates = [path for path in others if path.lower().endswith(_TEXT + _BINARY) and not NOT_DATA.search(path)]
    unknown = [path for path in candidates[:_FILES_OPENED] if _describes_images(sample, path, names, labels)]
    if known or unknown:
        offers = list(_table_offers(sample, list(known.values())))
        problem = (
            "These files name the images, their labels or a split, and are not used: "
            f"{abbreviate([*known, *unknown], 8)}."
        )
        yield Doubt(f"{problem} {_RECIPE}" if unknown else problem, offers)


def _table_offers(sample: Sample, tables: list[Candidate]) -> Iterator[Offer]:
    own = {table.name: table.name.removeprefix(sample.files.within) for table in tables}
    subsets = {table.subset: own[table.name] for table in reversed(tables) if table.subset}
    if len(subsets) > 1:
        names = [subsets[subset] for subset in sorted(subsets, key=SPLITS.index)]
        yield offer("reads those tables", choice=",".join(names))
    else:
        yield from (offer("reads that table", choice=own[table.name]) for table in tables[:3])


def _describes_images(sample: Sample, path: str, names: set[str], labels: Collection[str]) -> bool:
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


def labels_of(parts: Sequence[Part], paths: Iterable[str]) -> dict[str, str]:
    """Returns the label that the parts of a folder give each of those files which they read."""
    found, rest = dict[str, str](), list(map(File, paths))
    for part in parts:
        items, own, rest = folder.matched(part, rest)
        found |= dict(zip((file.source for file in own), fields.rendered(items, part.label), strict=True))
    return found


def repeats_the_labels(sample: Sample, parts: Sequence[Part], table: Candidate) -> bool:
    """Whether a table says only what the folders do. Raises Doubt if its labels cut across them."""
    column, splits = roles.usual_label(table.first, table.first.column_names), {part.split for part in parts} - {None}
    if not (column and table.image and table.image.path_patterns):
        return table.first.num_columns == 1 and (not table.subset or bool(splits))
    first = table.first.take(base.sample_evenly(range(len(table.first)), 200))
    labels = fields.texts(first, column)
    wanted = image_paths.as_templates(table.image.name, table.image.path_patterns, f"{{{column}}}", labels)
    files = fields.located(first, wanted, sample.tree.find)
    paths = [file and posixpath.relpath(sample.tree.path(file.source), sample.tree.root) for file in files]
    own = labels_of(parts, filter(None, paths))
    by_folder: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for path, label in zip(paths, labels, strict=True):
        if path and own.get(path):
            by_folder[own[path]][label] += 1
    agreeing = sum(max(found.values()) for found in by_folder.values())
    if agreeing < 0.9 * sum(found.total() for found in by_folder.values()):
        method = parts[0].regex or "folder"
        raise Doubt(
            f"{sample.path} has labels both in its {'names' if parts[0].regex else 'folders'} and in {table.name}, and "
            "they differ.",
            [offer("ignores the table", labels=method), offer("takes the table's", label_column=column)],
        )
    is_left_out = any(path and not own.get(path) for path in paths)
    return table.first.num_columns == 2 and not (is_left_out or table.subset and len(splits) < 2)
