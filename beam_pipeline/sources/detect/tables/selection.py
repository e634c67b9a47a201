"""Proposes parts for tables: the one that was given, those beside images, or Parquet files that hold images."""

import collections
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect import shards
from beam_pipeline.sources.detect.proposals import Doubt, Proposal, offer
from beam_pipeline.sources.detect.sample import NOT_DATA, Sample
from beam_pipeline.sources.detect.tables import image_column, image_paths, roles
from beam_pipeline.sources.detect.tables.image_column import ImageColumn
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.read import fields, saved_labels
from beam_pipeline.sources.read.class_files import Classes
from beam_pipeline.sources.read.roles import Roles
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import Part, one_or_list
from beam_pipeline.sources.tables import column_types, columns, in_memory, table_files
from beam_pipeline.sources.tables.table_files import RowsTree
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.options import as_list
from shardmill.targets import TARGETS
from shardmill.text import abbreviate

PARQUET = re.compile(r"\.parquet$", re.IGNORECASE)
_PARQUET_SHARD = re.compile(r"-[0-9]{5}-of-[0-9]{5}[^/]*\.parquet$")
_DIGEST = re.compile(r"[0-9a-f]{64}")
_MOST_TABLES, _MOST_IN_ONE_FOLDER = 200, 12
_DIGESTS_TRIED, _FEWEST_DIGESTS = 8, 3


class Candidate(NamedTuple):
    """A table, as far as the first chunk of its first file tells. `patterns` match all its files."""

    name: str
    patterns: list[str]
    first: pa.Table
    image: ImageColumn | None

    @property
    def subset(self) -> str:
        return words.subset_in_path(self.name)


def of_given_table(sample: Sample) -> Proposal | None:
    """Returns the part for an input that is one table, a DataFrame or a collection."""
    if not (table_files.is_table(sample.file) or isinstance(sample.tree, RowsTree)):
        return None
    own = in_memory.COLLECTION_FILES if sample.path == in_memory.COLLECTION else patterns.escaped(sample.file)
    candidate = _candidate(sample, sample.file, [own])
    return None if sample.file.lower().endswith(".txt") and not candidate.image else proposal(sample, [candidate])


def of_parquet_shards(sample: Sample) -> Proposal | None:
    """Returns the parts for a folder of Parquet files that hold images, as a download from Hugging Face is."""
    parts, warnings = shards.shard_parts(sample, list(sample.files.containers(PARQUET)))
    found = list(_of_shards(sample, parts))
    if not (found and all(one.image and not one.image.path_patterns for one in found)):
        return None
    return proposal(sample, found).with_warnings(*warnings)


def _of_shards(sample: Sample, parts: list[Part]) -> Iterator[Candidate]:
    return (_candidate(sample, sample.files.matching(part.patterns[0])[0], part.patterns) for part in parts)


def beside_images(sample: Sample) -> tuple[list[Candidate], list[ShardmillError]]:
    """Returns the tables in a folder that name its images, and why others could not be read."""
    names, of_shards = [], [name for name in sample.other_paths if _PARQUET_SHARD.search(name)]
    for folder in sample.top.walk():
        tables = [name for name in sorted(folder.others) if table_files.is_table(name) and not NOT_DATA.search(name)]
        if len(tables) > _MOST_IN_ONE_FOLDER:  # One text file for each image is a note about it.
            tables = [name for name in tables if not name.endswith(".txt") or words.is_subset(name[:-4])]
        names += [folder.path + name for name in tables[:_MOST_IN_ONE_FOLDER]]
    found, errors = list(_of_shards(sample, shards.shard_parts(sample, of_shards)[0])), []
    for name in (name for name in names[:_MOST_TABLES] if name not in of_shards):
        try:
            found.append(_candidate(sample, name, [patterns.escaped(name)]))
        except ShardmillError as error:
            errors += [] if name.endswith(".txt") else [error]
    named = (one for one in found if one.image and one.image.is_found)
    return [one for one in named if not columns.usual(one.first.column_names, ["newlabel"])], errors


def _images_of(sample: Sample) -> Tree:
    """Returns the tree that a table's paths start from."""
    root, own = sample.options.image_root, sample.tree
    return Tree(storage.normalise(root) if root else own.root, own.output) if root or isinstance(own, RowsTree) else own


def _candidate(sample: Sample, name: str, own_patterns: list[str]) -> Candidate:
    first = table_files.first_chunk(sample.tree, name, sample.dialect)
    in_tree = "" if sample.path == in_memory.DATAFRAME else name
    return Candidate(name, own_patterns, first, image_column.find(sample, _images_of(sample), in_tree, first))


def proposal(sample: Sample, candidates: Sequence[Candidate]) -> Proposal:
    """Returns the parts that read those of some tables that have labels and belong together.

    The train table, or the widest, sets the pattern.
    """
    main, *others = sorted(candidates, key=lambda one: (one.subset != "train", -one.first.num_columns, one.name))
    first, unlabelled = _part(sample, main), []
    found, labels = [(main, first)], {*first.fields_in(main.first.column_names, "label"), *first.label_columns}
    for one in others:
        part = _part(sample, one) if not labels or not labels.isdisjoint(one.first.column_names) else None
        if part and (not labels or any(_labels(sample, one, part))):
            found.append((one, part))
        else:
            unlabelled.append(one.name)
    chosen = _belonging_together(sample, found)
    unused = [one.name for one, _ in found if one.name not in {kept.name for kept, _ in chosen}]
    said = {"are left out, as they have no labels": unlabelled, "also name images, and are left out": unused}
    warnings = [f"These tables {text}: {abbreviate(names)}." for text, names in said.items() if names]
    warnings += _other_folder(main)
    parts = [with_subset(part, one.subset if chosen[1:] else "") for one, part in chosen]
    if main.image and main.image.path_patterns and (are_ours := _are_digests(sample, main, first)) is not None:
        parts = [
            part.but(digest="{digest}" if are_ours and "digest" in one.first.column_names else None)
            for part, (one, _) in zip(parts, chosen, strict=True)
        ]
        warnings += [
            "No image that was tried has the `digest` in its row. The column was taken for another kind of hash, and "
            "is only stored. If it is from Shardmill, the files have been replaced by other images."
        ] * (not are_ours)
    return Proposal(parts, list(map(Doubt, warnings)))


def with_subset(part: Part, subset: str) -> Part:
    """Returns a part whose rows are in a subset, unless a column of theirs names another."""
    if subset and "{" in (part.split or ""):
        return part.but(rename={"split": {"": subset}})
    return part.but(split=subset or part.split)


def _part(sample: Sample, candidate: Candidate) -> Part:
    name, own, first, image = candidate
    where = sample.path if sample.file else sample.tree.path(name)
    if image and not image.is_found:
        _refuse_lost_ids(sample, where, first, image)
    part = roles.find(sample, where, first, image.name if image else None)
    if image and not image.path_patterns:
        return part.but(records=one_or_list(own), image=templates.of_field(image.name))
    part = part.but(table=one_or_list(own))
    if not image:
        return part
    labels = fields.rendered(first, part.label) if templates.only_field(part.label) in first.column_names else []
    found = image_paths.as_templates(image.name, image.path_patterns, part.label, labels)
    has_copies = sample.groups_copies(fields.texts(first[:100], image.name))
    return part.but(image=one_or_list(found), group_copies=has_copies)


def _labels(sample: Sample, candidate: Candidate, part: Part) -> list[list[str]]:
    column, names = templates.only_field(part.label), dict[int, str]()
    if column and not isinstance(sample.tree, RowsTree):
        names = table_files.class_names(sample.tree, candidate.name, column)
    return Roles(part, TARGETS[sample.options.target or "class"], Classes(names)).values(candidate.first)


def _are_digests(sample: Sample, main: Candidate, part: Part) -> bool | None:
    """Whether a column `digest` says which image each row is about, or is another hash. None if there is no such."""
    filled = [row for row, cell in enumerate(fields.texts(main.first, "digest")) if cell]
    if not filled:
        return None
    rows, images = main.first.take(base.sample_evenly(filled, _DIGESTS_TRIED)), _images_of(sample)
    if not all(map(_DIGEST.fullmatch, digests := fields.texts(rows, "digest"))):
        return None
    files = fields.located(rows, as_list(part.image), images.find)
    found = [(file.source, digest) for file, digest in zip(files, digests, strict=True) if file]
    fit = (saved_labels.digest_of(data) == digest for name, digest in found for data in images.sampled_images([name]))
    return len(found) < _FEWEST_DIGESTS or any(fit)


def _other_folder(candidate: Candidate) -> list[str]:
    """Returns a warning if a table's paths name one folder, and its images were found in another."""
    if (image := candidate.image) and image.path_patterns:
        value = fields.tidy(next(filter(None, column_types.names_in(candidate.first[:100], image.name)), ""))
        names = [pattern.name(value) for pattern in image.path_patterns]
        own, *found = (path.split("/")[-2:-1] for path in (value, *names))
        if own and all(found) and own not in found and not words.is_filler(found[0][0]):
            return [f"There is no {value}, so {names[0]} was read in its place, and likewise for the other rows."]
    return []


def _refuse_lost_ids(sample: Sample, where: str, first: pa.Table, image: ImageColumn) -> None:
    """Raises if a column of ids leads to no files. Values that look like paths become rejects instead."""
    values = list(filter(None, column_types.names_in(first, image.name)))
    if values and not sample.options.path_column and not any(image_names.extension(value) for value in values[:20]):
        raise Doubt(
            f"Column {image.name!r} of {where} seems to name images, such as {abbreviate(values[:2])}, but no such "
            f"files were found in {_images_of(sample).root}. If they lie elsewhere, give their folder as --image_root.",
            [offer("stores the table as it is", path_column="none")],
        )


def _belonging_together(sample: Sample, tables: list[tuple[Candidate, Part]]) -> list[tuple[Candidate, Part]]:
    """Returns one table for each subset, or tables of one name in several folders. Anything else is a choice."""
    with_subsets = [table for table in tables if table[0].subset]
    chosen = with_subsets if len({one.subset for one, _ in with_subsets}) > 1 else tables
    names = collections.defaultdict(list)
    for one, _ in chosen:
        names[one.subset if chosen is with_subsets else ""].append(posixpath.basename(one.name))
    # Parquet shards in two folders are two editions of a dataset. Two metadata.csv are halves of one.
    are_files = not tables[0][1].records
    if sample.options.choice or all(
        len(found) == 1 or (len(set(found)) == 1 and are_files) for found in names.values()
    ):
        return chosen
    places = dict.fromkeys(one.name if are_files else posixpath.dirname(one.name) or one.name for one, _ in tables)
    offers = [offer(choice=place) if are_files else offer(input=sample.as_input(place)) for place in places]
    raise Doubt(f"{sample.path} holds several tables of images, which may overlap.", offers)
