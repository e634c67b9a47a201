"""Finds which of a table's columns hold the label, the split and the group."""

import dataclasses
import re

import pyarrow as pa

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AS_TAGS, AmbiguousInput, Choice, flag
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.table import column_types, columns, delimited, image_column
from beam_pipeline.sources.table.column_types import names_in
from shardmill.errors import ShardmillError, UsageError
from shardmill.targets import number
from shardmill.text import abbreviate

LABEL_NAMES = ("label", "class", "classname")
_MORE_LABEL_NAMES = ("labels", "labelname", "category", "target", "classid", "finelabel", "diagnosis", "tags")
_MORE_SPLIT_NAMES = ("set", "subset", "partition", "dataset", "usage")  # Only if every value is a subset's name.
_BOX_NAMES = ("xmin", "x1", "xcenter", "cx", "bbox", "bboxes", "box", "boxes", "bboxx", "objects")
_MASK_NAMES = ("encodedpixels", "rle", "rlemask", "mask", "maskpath", "annotation", "segmentation")
_FRACTION = re.compile(r"-?[0-9]*\.[0-9]*[1-9][0-9]*(e[-+]?[0-9]+)?")
_YES, _NO = {"1", "1.0", "true"}, {"0", "0.0", "false", ""}
TAG_YES, TAG_NO = _YES | {"yes", "y", "x"}, _NO | {"-1", "-1.0", "no", "n"}  # In a column for each tag.


@dataclasses.dataclass(frozen=True)
class Roles:
    """The names of the columns that have a role. Several label columns are one-hot, and are named as the labels."""

    labels: tuple[str, ...] = ()
    split: str | None = None
    group: str | None = None
    labels_are_folders: bool = False  # The label column holds paths, such as cat/17.jpg.
    are_tags: bool = False

    def labels_in(self, chunk: pa.Table) -> list[list[str]]:
        """Returns all the labels of each row."""
        if self.labels_are_folders:
            return [path.replace("\\", "/").split("/")[-2:-1] for path in names_in(chunk, self.labels[0])]
        if len(self.labels) > 1:
            rows, yes = (
                zip(*(names_in(chunk, name) for name in self.labels), strict=True),
                TAG_YES if self.are_tags else _YES,
            )
            return [[name for name, cell in zip(self.labels, row, strict=True) if cell.lower() in yes] for row in rows]
        cells = column_types.column_in(chunk, self.labels[0] if self.labels else None).to_pylist()
        lists = (cell if isinstance(cell, list) else [cell] for cell in cells)
        return [list(filter(None, map(column_types.as_name, labels))) for labels in lists]


def find(sample: InputSample, where: str, first: pa.Table, image: str | None) -> Roles:
    """Returns the roles, judged by the table's first chunk.

    `image` is its column of images, and `where` is for messages.
    """
    options, spec = sample.options, sample.spec
    # A column that the last version stored as a feature does not gain a role unasked.
    free = [name for name in first.column_names if name != image and not (image and name in spec.features)]
    group = columns.named(first, "group", options.group) if options.group not in (None, "none") else None
    if options.split_column:
        split = None if options.split_column == "none" else columns.named(first, "split_column", options.split_column)
    else:
        usual = [name for name in columns.usual(free, ("split",)) if column_types.is_text(first[name])]
        others = [name for name in columns.usual(free, _MORE_SPLIT_NAMES) if image and are_subsets(first, name)]
        split = next(iter([*usual, *others]), None)
    if options.is_unlabelled:
        return Roles((), split, group)
    if image:
        _refuse_boxes(where, first, image)
        by_folder = Roles((image,), labels_are_folders=True)
        if first.num_columns == 1 and not options.label_column and _name_classes(by_folder.labels_in(first)):
            return by_folder
    if wanted := options.label_column:
        is_one = "," not in wanted or wanted in first.column_names
        labels = [columns.named(first, "label_column", name) for name in ([wanted] if is_one else wanted.split(","))]
    elif image:
        kept = [list(one.labels) for one in spec.tables if set(one.labels) <= set(free)]
        single = [labels for labels in kept if len(labels) == 1]
        labels = (
            single[0]
            if single
            else _GUESSES[sample.target.name](where, first, [n for n in free if n not in (split, group)])
        )
    else:  # In a plain table, a `label` may be a measurement.
        labels = [name for name in columns.usual(free, LABEL_NAMES) if _are_categories(first, name)][:1]
    roles = Roles(tuple(labels), split, group, are_tags=options.target == "tags")
    if sample.target.is_one_class:
        _refuse_several(where, first, roles)
    elif not (image and labels) or (len(labels) > 1 and not roles.are_tags):
        need = "one --label_column" if image else "images, and a plain table keeps its columns as features"
        raise UsageError(f"--target={options.target} needs {need}. Check {where}.")
    return roles


def _name_classes(folders: list[list[str]]) -> bool:
    return all(folders) and not any(words.is_filler(name) for (name,) in folders)


def are_subsets(first: pa.Table, name: str) -> bool:
    """Whether each value of a column is the name of a subset."""
    values = set(names_in(first, name)) - {""}
    return bool(values) and all(value.lower() in words.SUBSETS for value in values)


def _are_categories(first: pa.Table, name: str) -> bool:
    values = [value for value in first[name].slice(0, 1000).to_pylist() if value is not None and value == value]
    return not any(isinstance(value, list | dict) or _FRACTION.fullmatch(str(value).strip()) for value in values)


def usual_label(first: pa.Table, names: list[str]) -> str | None:
    """Returns the column whose name says that it holds the labels of images.

    One of categories comes before any other.
    """
    usual = columns.usual(names, (*LABEL_NAMES, *_MORE_LABEL_NAMES))
    fitting = [name for name in usual if not pa.types.is_struct(first[name].type)]
    return min(fitting, key=lambda name: not _are_categories(first, name), default=None)


def _image_labels(where: str, first: pa.Table, names: list[str]) -> list[str]:
    if usual := usual_label(first, names):
        return [usual]
    possible = [name for name in names if column_types.could_be_names(first[name]) and name != "unnamed"]
    binary = [name for name in possible if {cell.lower() for cell in names_in(first, name)} <= _YES | _NO]
    marked = Roles(tuple(binary)).labels_in(first) if len(binary) > 1 else []
    if marked and (binary == possible or sum(len(labels) == 1 for labels in marked) >= 0.9 * len(first)):
        return binary
    repeating = [name for name in possible if len(first[name].unique()) * 2 <= len(first)]
    masks = columns.usual(names, _MASK_NAMES) or image_column.embedded(first.select(names))
    if len(names) == 1 and repeating and not masks:
        return repeating
    choices = [
        Choice(flag("label_column", name), "takes the labels from that column") for name in (repeating or possible)[:8]
    ]
    numbers = [name for name in possible if not _are_categories(first, name)]
    choices += [Choice(f"--target=number {flag('label_column', name)}", "takes it as a number") for name in numbers[:3]]
    choices += [AS_TAGS] if len(_tag_columns(first, possible)) > 1 else []
    problem = f"has masks in {masks[0]!r}." if masks else "has no column that is plainly the label."
    raise AmbiguousInput(
        f"{where} {problem}", [*choices, Choice("--label_column=none", "stores the images without labels")]
    )


def _tag_columns(first: pa.Table, names: list[str]) -> list[str]:
    possible = (name for name in names if column_types.could_be_names(first[name]))
    return [name for name in possible if {cell.lower() for cell in names_in(first, name)} <= TAG_YES | TAG_NO]


def _tag_labels(where: str, first: pa.Table, names: list[str]) -> list[str]:
    each = _tag_columns(first, names)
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
        choices = [Choice(flag("label_column", name)) for name in names]
        raise AmbiguousInput(f"{where} has no column that is plainly the label.", choices)
    return names


_GUESSES = {"class": _image_labels, "tags": _tag_labels, "number": _number_labels}


def _refuse_boxes(where: str, first: pa.Table, image: str) -> None:
    """A table with one box for each image, beside its label, can also be read as classes."""
    sized = columns.usual(first.column_names, ("x", "y", "w", "h", "width", "height"))
    if boxes := columns.usual(first.column_names, _BOX_NAMES) or (sized if len(sized) > 3 else []):
        has_label = usual_label(first, first.column_names)
        repeats = column_types.could_be_names(first[image]) and len(first[image].unique()) < len(first)
        if repeats or (pa.types.is_nested(first[boxes[0]].type) and not has_label):
            raise AmbiguousInput(
                f"{where} holds boxes around objects (column {boxes[0]!r}), several for an image.",
                [Choice("--label_column=none", "stores the images and the columns without labels")],
            )


def _refuse_several(where: str, first: pa.Table, roles: Roles) -> None:
    """A few such rows are rejects. Many mean that the data is for another task."""
    several = [labels for labels in roles.labels_in(first) if len(labels) > 1]
    if len(several) * 10 > len(first):
        one = (
            [Choice(flag("label_column", roles.labels[0]), "learns that one as yes or no")]
            if len(roles.labels) > 1
            else []
        )
        raise AmbiguousInput(
            f"{where} gives an image several labels, such as {abbreviate(several[0])}.",
            [AS_TAGS, *one, Choice("--label_column=none", "stores the images with these columns as features")],
        )


def label_text(text: str, class_names: tuple[str, ...]) -> str:
    """Returns a label as it is stored. Hugging Face numbers its classes, and gives -1 where there is none."""
    if class_names and re.fullmatch(r"-?[0-9]+", text):
        return base.label_name(class_names[int(text)]) if 0 <= int(text) < len(class_names) else ""
    return base.label_name(text)


def subset_named(cell: str, column: str | None, table: str) -> str:
    """Returns the subset that a cell of the split column names. It is empty for a row that the build is to place."""
    if cell.lower() not in (*words.SUBSETS, delimited.UNASSIGNED, ""):
        raise ShardmillError(
            f"Column {column!r} of {table} has the value {cell!r}, which is not train, validation or test. "
            "Correct it, or give --split_column=none to keep the column as a feature."
        )
    return words.SUBSETS.get(cell.lower(), "")
