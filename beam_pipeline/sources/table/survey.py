"""Streams an input's tables once before the job starts, since a column's type depends on all of its values."""

import collections
import itertools
import re
from typing import Any

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import Choice, flag
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.table import chunking, column_types, columns, group_hints
from beam_pipeline.sources.table.roles import subset_named
from beam_pipeline.sources.table.source import WHOLE_FLOAT, TableSource
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Column

PREFIX = "column_"  # For a column whose name a record's own feature has.
_CLASS_IDS = ("classid", "labelid", "categoryid", "synset", "wnid")
_MOST_CLASSES = 2000  # That are kept, since they travel in the job graph.
_WHOLE = re.compile(r"-?[0-9]+")


def completed(source: TableSource, sample: InputSample, dtypes: dict[str, str]) -> TableSource:
    """Gives the source its columns and its own split. `dtypes` are those of a DataFrame."""
    types: dict[str, column_types.ColumnType] = {}
    unusable: dict[str, str] = {}
    subsets: set[str] = set()
    spellings: dict[str, set[re.Pattern[str]]] = collections.defaultdict(set)
    group_search = group_hints.GroupSearch()
    class_ids: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    is_split = sample.options.split != "none" and (source.has_images or source.has_labels or sample.options.split)
    may_hint = is_split and sample.options.may_group and not source.has_groups
    for table in source.tables:
        roles = table.roles
        consumed = {table.image, roles.split, *roles.labels} if table.image else set()
        chunks = (chunk for file in table.files for chunk in source.chunks(table, file))
        for chunk in itertools.islice(chunks, 1 if sample.trees.is_trial else None):
            if len(source.classes) < _MOST_CLASSES:
                sampled = (source.labelled(values)[0] for values in table.labels_in(chunk))
                source.classes.update(base.count_values(source.target, sampled))
            for name in (
                columns.usual(chunk.column_names, _CLASS_IDS)
                if len(roles.labels) == 1 and table.image and source.target.is_one_class
                else ()
            ):
                for labels, number in zip(table.labels_in(chunk), column_types.names_in(chunk, name), strict=True):
                    if len(labels) == 1 and number and len(class_ids) < _MOST_CLASSES:
                        class_ids[name, labels[0]].add(number)
            for name, values in zip(chunk.column_names, chunk.columns, strict=True):
                if name not in consumed and name not in unusable:
                    try:
                        types.setdefault(name, column_types.ColumnType(name)).see(values, table.is_untyped)
                    except ShardmillError as error:
                        if not table.image:
                            raise
                        unusable[name] = f"A column is left out. {error}"
            chunking.check_width(source.root, len(types))
            for name in filter(None, {roles.group, *roles.labels[:1]}):
                names = set(column_types.names_in(chunk, name))
                spellings[name].update(form for form in (_WHOLE, WHOLE_FLOAT) if any(map(form.fullmatch, names)))
            if may_hint:
                free = [name for name in chunk.column_names if name not in (table.image, *roles.labels)]
                kinds = {
                    name: types[name].kind for name in free if table.image and name in types and not types[name].is_list
                }
                for name in group_search.columns_to_see(free, kinds):
                    group_search.see(
                        name, column_types.names_in(chunk, name), table.subsets_in(chunk), table.labels_in(chunk)
                    )
            if not sample.options.split:
                cells = sorted(set(column_types.names_in(chunk, roles.split)))
                subsets.update(subset_named(cell, roles.split, source.root) or table.subset for cell in cells)

    types = {name: found for name, found in types.items() if name not in unusable}
    source.columns = named_columns(
        source, [(name, found.kind or "text", found.is_list, dtypes.get(name, "")) for name, found in types.items()]
    )
    source.splits = words.named_splits(subsets)
    source.warn(
        *unusable.values(),
        *filter(None, (found.warning() for found in types.values())),
        *group_search.hints(source.has_own_split, has_classes=source.target.name != "number"),
    )
    source.classes = collections.Counter(dict(source.classes.most_common(_MOST_CLASSES)))
    if shared := [(column, label) for (column, label), numbers in class_ids.items() if len(numbers) > 1]:
        column, label = shared[0]
        problem = f"The label {label!r} has several values of {column!r}, and became one class."
        source.warn(problem, choices=[Choice(flag("label_column", column), "keeps them apart")])
    source.features, label = tuple(types), next(iter(source.tables[0].roles.labels), "")
    mixed = (name for name, forms in spellings.items() if len(forms) > 1)
    source.whole_numbers = sorted(name for name in mixed if not (name == label and sample.spec.keeps_decimals))
    has_classes = source.target.name != "number"
    source.keeps_decimals = has_classes and WHOLE_FLOAT in spellings[label] and label not in source.whole_numbers
    return source


def named_columns(source: base.Source[Any], found: list[tuple[str, str, bool, str]]) -> list[Column]:
    """Gives each column, which is a name, a kind, whether it is a list and a dtype, the name of its feature."""
    own = {
        "source",
        *(source.target.image_features if source.has_images else ()),
        *(source.target.features if source.has_images or source.has_labels else ()),
    }
    names, named = {name for name, *_ in found}, []
    for name, kind, is_list, dtype in found:
        feature = name
        while feature in own or (feature != name and feature in names):
            feature = PREFIX + feature
        named.append(Column(name, feature, kind, is_list, dtype))
    return named
