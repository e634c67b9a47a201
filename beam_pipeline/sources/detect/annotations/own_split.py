"""The split that comes with boxes or masks: the folders and lists that a YAML file names, or lists of images."""

import collections
import contextlib
import posixpath
import re
from collections.abc import Iterator

from beam_pipeline.options import SPLITS
from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect import class_names
from beam_pipeline.sources.detect.annotations.scope import Found, Scope
from beam_pipeline.sources.detect.tables import roles
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.read import class_files, fields, split_lists
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import BY_FOLDER, Part
from beam_pipeline.sources.tables import table_files
from shardmill.errors import ShardmillError

_EXTENSIONS = (".txt", ".csv", ".tsv", ".lst", ".list")
_MOST_OPENED = 40


def with_split(scope: Scope, found: Found) -> list[Part]:
    """Returns the parts with their subsets: by a configuration, by lists, or by the folders of their images."""
    folders, lists = _configured(scope, found.places[0])
    images = [folder + name for folder, names in scope.image_folders.items() for name in names]
    sample, parts = scope.sample, list(found.parts)
    if any(words.subset_in_path(base.folder_of(image)) for image in found.images):
        parts = [part.but(split=part.split or BY_FOLDER) for part in parts]
    if len(set(folders.values()) | set(lists.values())) > 1:
        parts = [one for part in parts for one in _by_configuration(part, found, folders)]
    if not lists and any(part.split not in (None, BY_FOLDER) for part in parts):
        return parts
    for candidate in [lists] if lists else _candidates(scope, found, images):
        lines = split_lists.lines(sample.tree, candidate, sample.options.table_encoding)
        subsets = set(split_lists.subsets(lines, images).values())
        if subsets and len({*subsets, *folders.values()}) > 1:
            return [part if part.split in SPLITS else part.but(split_lists=candidate) for part in parts]
    return parts


def _by_configuration(part: Part, found: Found, folders: dict[str, str]) -> Iterator[Part]:
    """Yields a part for each folder that the configuration names, unless the names of the folders say the same."""
    subsets = {}
    for image in found.images if part.files else ():
        end = max((end for end in folders if f"/{end}/" in f"/{image}"), key=len, default=None)
        if end and patterns.first_match(part.patterns, image) is not None:
            subsets[image[: f"/{image}".index(f"/{end}/") + len(end) + 1]] = folders[end]
    if all(words.subset_in_path(folder) == subset for folder, subset in subsets.items()):
        yield part
        return
    for folder, subset in subsets.items():
        yield _narrowed(part, next(one for one in found.images if one.startswith(folder))).but(split=subset)


def _narrowed(part: Part, image: str) -> Part:
    """Returns a part that has the folders of one image in the place of its fields for any folders."""
    captured = patterns.first_match(part.patterns, image) or {}
    known = {name: patterns.escaped(value and f"{value}/") for name, value in captured.items()}

    def narrowed(text: str) -> str:
        return re.sub(r"\{(\w+)\*\*\}/", lambda field: known[field[1]], text)

    return part.with_paths(narrowed, narrowed)


def _configured(scope: Scope, folder: str) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the subset of each folder and of each list that the configuration names."""
    named, name = dict[str, str](), class_names.configuration(scope.sample, folder)
    configuration = class_files.configuration(scope.sample.tree, name) if name else {}
    for key in sorted(filter(words.is_subset, configuration), key=lambda key: SPLITS.index(words.subset(key))):
        value = configuration[key].get("images") if isinstance(configuration[key], dict) else configuration[key]
        for path in value if isinstance(value, list) else [value]:
            if isinstance(path, str) and (end := re.sub(r"^[./]+", "", fields.tidy(path))):
                named.setdefault(end, words.subset(key))
    folders, lists, others = {}, dict[str, str](), scope.sample.tree.top.other_paths()
    for end, subset in named.items():
        if not end.lower().endswith(_EXTENSIONS):
            folders[end] = subset
            continue
        ends = (end.split("/", start)[-1] for start in range(end.count("/") + 1))
        if file := next((path for one in ends for path in others if f"/{path}".endswith(f"/{one}")), None):
            lists.setdefault(file, subset)
    return folders, lists


def _candidates(scope: Scope, found: Found, images: list[str]) -> Iterator[dict[str, str]]:
    """Yields sets of files that may be the lists of a split, the likeliest first."""
    stems, sample = {posixpath.splitext(posixpath.basename(image))[0] for image in images}, scope.sample
    together, others = collections.defaultdict[tuple[str, frozenset[str]], dict[str, str]](dict), []
    annotations = [text for part in found.parts for text in part.annotation_files]
    for path in sample.tree.top.other_paths() if sample.file else sample.other_paths:
        folder, stem = posixpath.split(posixpath.splitext(path)[0])
        if not path.lower().endswith(_EXTENSIONS) or stem in stems or path in found.places:
            continue
        plain = re.sub("train_?val", "train", stem, flags=re.IGNORECASE)
        if subset := words.subset(plain):
            together[folder, words.other_tokens(plain)][path] = subset if plain == stem else "trainval"
        elif (subset := words.subset_in_path(folder)) and patterns.first_match(annotations, path) is None:
            together["", words.tokens(stem)][path] = subset
        else:
            others.append(path)
    task = "segmentation" if found.parts[0].mask or scope.draws_masks else "main"  # Pascal VOC has lists for several.
    ranked = sorted(together, key=lambda key: (len(key[1]), task not in key[0].lower(), key[0], sorted(key[1])))
    for key in ranked[:_MOST_OPENED]:
        # An image that two subsets name is in the first.
        lists = {path: subset for one in SPLITS for path, subset in together[key].items() if subset == one}
        if "train" not in lists.values():
            lists |= {path: "train" for path, subset in together[key].items() if subset == "trainval"}
        if len(set(lists.values())) > 1 and len(lists) <= _MOST_OPENED:
            yield lists
    for path in others[:_MOST_OPENED]:
        if words.tokens(sample.start_of(path)[:4000]) & words.SUBSETS.keys():
            yield from ({path: templates.of_field(column)} for column in _split_columns(scope, path))


def _split_columns(scope: Scope, path: str) -> list[str]:
    with contextlib.suppress(ShardmillError):
        first = table_files.first_chunk(scope.sample.tree, path, scope.sample.dialect)
        return [name for name in first.column_names if len(roles.subsets_in(first, name)) > 1][:1]
    return []
