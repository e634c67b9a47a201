"""Finds which of a table's columns hold the label and the split."""

import re

import pyarrow as pa

from beam_pipeline.sources import words
from beam_pipeline.sources.detect.proposals import AS_TAGS, Doubt, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.detect.tables import image_column
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.roles import NO, TAG_NO, TAG_YES, YES, Roles
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.tables import column_types, columns
from beam_pipeline.sources.tables.column_types import names_in
from shardmill.errors import UsageError
from shardmill.targets import TARGETS, number
from shardmill.text import abbreviate

_LABEL_NAMES = ("label", "class", "classname")
_ALL_LABEL_NAMES = (*_LABEL_NAMES, *"labels labelname category target classid finelabel diagnosis tags".split())
_SPLIT_NAMES = ("set", "subset", "partition", "dataset", "usage")
_BOX_NAMES = ("xmin", "x1", "xcenter", "cx", "bbox", "bboxes", "box", "boxes", "bboxx", "objects")
_MASK_NAMES = ("encodedpixels", "rle", "rlemask", "mask", "maskpath", "annotation", "segmentation")
_FRACTION = re.compile(r"-?[0-9]*\.[0-9]*[1-9][0-9]*(e[-+]?[0-9]+)?")


def find(sample: Sample, where: str, first: pa.Table, image: str | None) -> Part:
    """Returns a part with the roles, judged by a table's first chunk. `where` is for messages."""
    options, target = sample.options, sample.options.target or "class"
    free = [name for name in first.column_names if name != image]
    split = split_column(sample, first, free, has_images=bool(image))
    part = Part(split=split and templates.of_field(split))
    if options.is_unlabelled:
        return part
    if image:
        _refuse_boxes(where, first, image)
        folders = fields.texts(first, f"{image}[-2]") if first.num_columns == 1 and not options.label_column else [""]
        if all(folders) and not any(map(words.is_filler, folders)):
            return part.but(label=templates.of_field(f"{image}[-2]"))
    if options.label_column:
        labels = columns.label_columns(first.column_names, options.label_column)
    elif image:
        taken = [columns.simplified(name or "") for name in (split, options.group)]
        labels = _GUESSES[target](where, first, [name for name in free if columns.simplified(name) not in taken])
    else:  # In a plain table, a `label` may be a measurement.
        labels = [name for name in columns.usual(free, _LABEL_NAMES) if _are_categories(first, name)][:1]
    part = part.with_labels_in(labels)
    if target == "class":
        _refuse_several(where, first, part)
    elif not (image and labels) or (labels[1:] and target != "tags"):
        need = "one --label_column" if image else "images, and a plain table keeps its columns as features"
        raise UsageError(f"--target={target} needs {need}. Check {where}.")
    return part


def split_column(sample: Sample, first: pa.Table, free: list[str], has_images: bool = True) -> str | None:
    """Returns the one of some columns that is called split, or that names subsets and nothing else."""
    if wanted := sample.options.split_column:
        return None if wanted == "none" else columns.named(first.column_names, "split_column", wanted)
    usual = [name for name in columns.usual(free, ("split",)) if column_types.is_text(first[name])]
    of_labels = {*columns.usual(free, _ALL_LABEL_NAMES), sample.options.label_column}
    subsets = {name: subsets_in(first, name) for name in free if has_images and name not in of_labels}
    named = [name for name in columns.usual(list(subsets), _SPLIT_NAMES) if subsets[name]]
    return next(iter([*usual, *named, *(name for name, found in subsets.items() if "train" in found)]), None)


def subsets_in(first: pa.Table, name: str) -> set[str]:
    """Returns the subsets that a column names, if each of its values names one."""
    cells = set(names_in(first, name)) if column_types.is_text(first[name]) else set()
    values = {cell.lower() for cell in cells if cell}
    return {words.SUBSETS[value] for value in values} if values <= words.SUBSETS.keys() else set()


def _are_categories(first: pa.Table, name: str) -> bool:
    values = [value for value in first[name].slice(0, 1000).to_pylist() if value is not None and value == value]
    return not any(isinstance(value, list | dict) or _FRACTION.fullmatch(str(value).strip()) for value in values)


def usual_label(first: pa.Table, names: list[str]) -> str | None:
    """Returns the column whose name says that it holds the labels of images. One of categories comes first."""
    usual = columns.usual(names, _ALL_LABEL_NAMES)
    fitting = [name for name in usual if not pa.types.is_struct(first[name].type)]
    return min(fitting, key=lambda name: not _are_categories(first, name), default=None)


def _labels_in(first: pa.Table, part: Part) -> list[list[str]]:
    return Roles(part, TARGETS["class"]).values(first)


def _image_labels(where: str, first: pa.Table, names: list[str]) -> list[str]:
    if usual := usual_label(first, names):
        return [usual]
    possible = [name for name in names if column_types.could_be_names(first[name]) and name != "unnamed"]
    binary = _holding_only(first, possible, YES | NO)
    marked = _labels_in(first, Part(label_columns=binary)) if len(binary) > 1 else []
    if marked and (binary == possible or sum(len(labels) == 1 for labels in marked) >= 0.9 * len(first)):
        return binary
    repeating = [name for name in possible if len(first[name].unique()) * 2 <= len(first)]
    masks = columns.usual(names, _MASK_NAMES) or image_column.embedded(first.select(names))
    if len(names) == 1 and repeating and not masks:
        return repeating
    offers = [offer("takes the labels from that column", label_column=name) for name in (repeating or possible)[:8]]
    numbers = [name for name in possible if not _are_categories(first, name)]
    offers += [offer("takes it as a number", target="number", label_column=name) for name in numbers[:3]]
    offers += [AS_TAGS] if len(_holding_only(first, possible, TAG_YES | TAG_NO)) > 1 else []
    problem = f"has masks in {masks[0]!r}." if masks else "has no column that is plainly the label."
    raise Doubt(f"{where} {problem}", [*offers, offer("stores the images without labels", label_column="none")])


def _holding_only(first: pa.Table, names: list[str], cells: set[str]) -> list[str]:
    possible = (name for name in names if column_types.could_be_names(first[name]))
    return [name for name in possible if {cell.lower() for cell in names_in(first, name)} <= cells]


def _tag_labels(where: str, first: pa.Table, names: list[str]) -> list[str]:
    each = _holding_only(first, names, TAG_YES | TAG_NO)
    usual = next(iter(columns.usual(names, ("tags", "labels"))), None) or usual_label(first, names)
    if usual and usual not in each:
        return [usual]
    return each if len(each) > 1 else _only(where, [name for name in names if name != "unnamed"])


def _number_labels(where: str, first: pa.Table, names: list[str]) -> list[str]:
    possible = (name for name in names if name != "unnamed" and column_types.could_be_names(first[name]))
    numeric = [name for name in possible if sum(map(number.is_plain, names_in(first, name))) * 2 > len(first)]
    return columns.usual(numeric, ("number", "target", "label", "value", "score"))[:1] or _only(where, numeric or names)


def _only(where: str, names: list[str]) -> list[str]:
    if len(names) != 1:
        raise Doubt(f"{where} has no column that is plainly the label.", [offer(label_column=name) for name in names])
    return names


_GUESSES = {"class": _image_labels, "tags": _tag_labels, "number": _number_labels}


def _refuse_boxes(where: str, first: pa.Table, image: str) -> None:
    """A table with one box for each image, beside its label, can also be read as classes."""
    sized = columns.usual(first.column_names, ("x", "y", "w", "h", "width", "height"))
    if boxes := columns.usual(first.column_names, _BOX_NAMES) or (sized if len(sized) > 3 else []):
        has_label = usual_label(first, first.column_names)
        repeats = column_types.could_be_names(first[image]) and len(first[image].unique()) < len(first)
        if repeats or (pa.types.is_nested(first[boxes[0]].type) and not has_label):
            raise Doubt(
                f"{where} holds boxes around objects (column {boxes[0]!r}), several for an image. If the images lie "
                "elsewhere, name their folder with --image_root.",
                [offer("stores the images and the columns without labels", label_column="none")],
            )


def _refuse_several(where: str, first: pa.Table, part: Part) -> None:
    """A few such rows are rejects. Many mean that the data is for another task."""
    several = [labels for labels in _labels_in(first, part) if len(labels) > 1]
    if len(several) * 10 > len(first):
        one = [offer("learns that one as yes or no", label_column=name) for name in part.label_columns[:1]]
        raise Doubt(
            f"{where} gives an image several labels, such as {abbreviate(several[0])}.",
            [AS_TAGS, *one, offer("stores the images with these columns as features", label_column="none")],
        )
