"""Finds the file that names the classes of a part."""

import posixpath
import re
from collections.abc import Iterable

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect import shards
from beam_pipeline.sources.detect.proposals import Doubt, offer
from beam_pipeline.sources.detect.sample import YAML, Sample
from beam_pipeline.sources.read import class_files
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import Part
from shardmill.format import examples
from shardmill.text import abbreviate

NO_CLASS = re.compile(r"_*(background|bg|unlabell?ed|void|none|ignored?)_*", re.IGNORECASE)
_FOLDERS_COMPARED = 50
_LIST = re.compile(r"(^|/)(_?classes\.txt|class_?names\.txt|labels\.txt|[^/]*\.names|_darknet\.labels)$", re.IGNORECASE)
_NAMES_CLASSES = re.compile(r"""(?m)^[\s{"']*(names|classes)["']?\s*:""")
_NOT_A_NAME = re.compile(r"\.(jpe?g|png|bmp|tiff?|webp)\b|([0-9.]+[ \t]+){4}[0-9.]", re.IGNORECASE)
_OF_A_TABLE = frozenset("class classes label labels labelmap color colors colour colours colormap palette".split())
_NUMBERED_FIELDS = (*shards.LABEL_FIELDS["webdataset"], "target", examples.CLASS_ID_KEY)


def configuration(sample: Sample, folder: str) -> str | None:
    """Returns the nearest YAML file that names classes."""
    names = (name for name in sample.nearby(folder) if name.endswith(YAML) and not name.endswith("recipe.yaml"))
    return next((name for name in names if _NAMES_CLASSES.search(sample.start_of(name))), None)


def _text(sample: Sample, name: str) -> str:
    with sample.tree.open_text(name, sample.options.table_encoding) as file:
        return file.read()


def _list(sample: Sample, folder: str, is_of_masks: bool) -> str | None:
    """A file such as `labels.txt` is no list of classes if it holds boxes, or names images."""
    for name in filter(_LIST.search, sample.nearby(folder)):
        lines = _text(sample, name).strip().splitlines()
        if lines and not any(_NOT_A_NAME.search(line[:300]) for line in lines[:20]):
            # Unless a list for masks begins with the background, its first line may be id 1.
            return name if NO_CLASS.fullmatch(lines[0].strip()) or not is_of_masks else None
    return None


def _table(sample: Sample, folder: str) -> str | None:
    tables = (name for name in sample.nearby(folder) if name.endswith((".csv", ".tsv", ".txt")))
    named = (name for name in tables if words.tokens(posixpath.basename(name)) & _OF_A_TABLE)
    return next((name for name in named if class_files.table_in(sample.tree.path(name), _text(sample, name))), None)


def of_annotations(sample: Sample, part: Part, files: Iterable[str]) -> str | None:
    """Returns the file of classes that lies nearest to some annotations. Raises Doubt if their folders disagree."""

    def nearest(folder: str) -> str | None:
        found = _table(sample, folder) if part.mask else None
        found = found or (None if part.boxes_format == "labelme" else configuration(sample, folder))
        return found or _list(sample, folder, bool(part.mask))

    folders = base.sample_evenly(sorted(set(map(base.folder_of, files))), _FOLDERS_COMPARED)
    found = {folder: nearest(folder) for folder in folders}
    names = sorted(filter(None, set(found.values())))
    loaded = {name: repr(class_files.load(sample.tree, name, sample.options.table_encoding)) for name in names}
    if len(contents := {loaded.get(name or "") for name in found.values()}) > 1:
        alike = ([folder for folder, name in found.items() if loaded.get(name or "") == one] for one in contents)
        places = sorted(map(posixpath.commonpath, alike))
        raise Doubt(
            f"In {sample.path}, {abbreviate(places)} number their classes differently, as {abbreviate(names)} say. To "
            "join them by their names, give each as an --input of its own, or as a part with its own classes.",
            [offer(annotations=place) for place in places],
        )
    return next(iter(names), None)


def of_records(sample: Sample, part: Part, kind: str, shard: str) -> str | None:
    """Returns the file that the makers of some records put beside them. `kind` is that of their reader."""
    folder, field = base.folder_of(shard), templates.only_field(part.label)
    if part.boxes:
        maps = [path for path in sample.tree.top.other_paths() if path.endswith(".pbtxt") and "map" in path.lower()]
        return max(maps, key=lambda path: len(posixpath.commonprefix([path, folder])), default=None)
    names = {
        "webdataset": ["classnames.txt"] * (field in _NUMBERED_FIELDS),
        "tfrecord": [
            f"{field}.labels.txt",
            *["label.labels.txt", "labels.txt", "features.json"] * (field in _NUMBERED_FIELDS),
        ],
        "cifar": ["coarse_label_names.txt"]
        if field == "coarse_label"
        else ["batches.meta.txt", "fine_label_names.txt"],
        "parquet": ["id2label.json"] * bool(part.mask),
    }.get(kind, [])
    is_a_subset = words.subset(posixpath.basename(sample.tree.path(folder)))
    folders = [folder, *([f"{folder}../"] if is_a_subset else []), *([""] if part.mask else [])]
    paths = [posixpath.normpath(one + name) for one in folders for name in names]
    return next((path for path in paths if sample.tree.start_of(path, 1)), None)
