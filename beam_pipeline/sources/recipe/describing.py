"""Says in one line what the parts of an input read."""

from collections.abc import Mapping, Sequence

from beam_pipeline.sources import words
from beam_pipeline.sources.recipe import regexes, templates
from beam_pipeline.sources.recipe.parts import BY_FOLDER, Part
from shardmill.options import as_list
from shardmill.text import abbreviate

FORMATS = {
    "voc": "Pascal VOC boxes",
    "yolo": "YOLO boxes",
    "coco": "COCO boxes",
    "labelme": "LabelMe shapes",
    "cvat": "CVAT shapes",
    "columns": "boxes in a table",
}
_RECORDS = {
    "webdataset": "WebDataset shards",
    "tfrecord": "TFRecord shards",
    "idx": "IDX records",
    "cifar": "CIFAR records",
}


def described(parts: Sequence[Part], kind: str, target: str, splits: Mapping[str, str]) -> str:
    """Returns words that follow "Read INPUT as". `kind` is the reader's, and `splits` has that of each subset."""
    first = parts[0]
    if first.saved_labels:
        return "labels that were saved on the page of predictions"
    places = [text + _split_of(part, splits) for part in parts for text in part.patterns]
    facts = [
        f"{_items(first, kind)} {abbreviate(places, 4)}",
        _labels(parts, target),
        *([f"the split in {_named(first.split)}"] if splits and "{" in (first.split or "") else []),
        *(["the split in their folders"] if splits and first.split == BY_FOLDER else []),
        *([f"the split in {abbreviate(list(first.split_lists), 3)}"] if splits and first.split_lists else []),
        *([f"groups in {_named(first.group)}"] if first.group else []),
        *(["each image checked against its digest"] if first.digest else []),
        *(["the copies of one source as a group"] if first.group_copies else []),
    ]
    return ", ".join(facts)


def _items(part: Part, kind: str) -> str:
    if part.files:
        return "the images"
    if part.records:
        return f"the {_RECORDS.get(kind, 'Parquet files')}"
    return f"the images {abbreviate(as_list(part.image), 3)} of the table" if part.image else "the plain table"


def _split_of(part: Part, splits: Mapping[str, str]) -> str:
    split = None if "{" in (part.split or "") else splits.get(words.subset(part.split or ""))
    return f" ({split})" if split and part.split != BY_FOLDER and not part.split_lists else ""


def _labels(parts: Sequence[Part], target: str) -> str:
    first, files = parts[0], list(dict.fromkeys(text for part in parts for text in part.annotation_files))
    if first.is_annotated:
        what = FORMATS.get(first.boxes.format, "boxes") if first.boxes else "masks"
        what = f"masks drawn from {what.split()[0]} outlines" if first.boxes and target == "mask" else what
        return (
            f"with {'black and white ' * (first.mask_values == 'binary')}{what}"
            + f" at {abbreviate(files, 3)}" * bool(files)
        )
    if not first.has_labels:
        return "without labels"
    if first.regex in regexes.FORMS:
        return f"named {regexes.FORMS[first.regex]}"
    where = abbreviate(list(map(repr, first.label_columns)), 3) or _named(first.label)
    how = " (one-hot)" * bool(first.label_columns and target == "class") + " (divided at spaces)" * (
        " " in (first.separator or "")
    )
    return f"with {'labels' if target == 'class' else target} in {where}{how}"


def _named(template: str | None) -> str:
    return repr(templates.only_field(template) or template)
