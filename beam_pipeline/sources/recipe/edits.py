"""The flags that are edits to the parts of a recipe."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.recipe import regexes, templates
from beam_pipeline.sources.recipe.parts import HAVE_NUMBERS, Part, one_or_list
from beam_pipeline.sources.tables import columns
from shardmill import storage
from shardmill.errors import UsageError
from shardmill.options import as_list

ONE_CLASS = "object"  # Of boxes that have no column of classes.
FieldNames = Callable[[], list[str]]  # Gives those of a part's items. That takes a look at the input.


def edited(part: Part, flags: BuildOptions, names: FieldNames) -> tuple[Part, set[str]]:
    """Returns a part as the flags change it, and the names of those flags that apply to it."""
    applied = set()
    for name, edit in _EDITS.items():
        if (value := getattr(flags, name)) and (changed := edit(part, value, names)):
            part = changed
            applied.add(name)
    return part, applied


def _without_labels(part: Part) -> Part:
    part = part.but(label="" if part.records else None, label_columns=[], classes=None, class_id=None, separator=None)
    return part.but(mask=None, mask_values=None, boxes=None, colours={})


def _labels(part: Part, method: str, names: FieldNames) -> Part | None:
    if method == "none":
        return _without_labels(part)
    if not part.files or part.is_annotated or (method == "folder" and part.regex):
        return None
    if method == "folder":
        return part
    captured = regexes.fields(method)
    files = part.patterns
    for name in captured:  # A field of the pattern would hide the regex's.
        files = [text.replace(templates.of_field(name), "*") for text in files]
    roles = {role: templates.of_field(role) for role in ("label", "split", "group") if role in captured}
    return part.but(files=one_or_list(files), regex=method, label_columns=[], **roles)


def _has_fields(part: Part) -> bool:
    """Those of a path count only if they have no role yet."""
    if not part.files:
        return not part.saved_labels
    return bool(part.join or part.regex or part.captured_fields - part.fields_in(()))


def _field(flag: str, wanted: str, names: FieldNames) -> str:
    return templates.of_field(columns.named(names(), flag, wanted))


def _label_column(part: Part, wanted: str, names: FieldNames) -> Part | None:
    if wanted == "none":
        return _without_labels(part)
    if part.mask and part.records:
        return part.but(mask=_field("label_column", wanted, names))
    if not _has_fields(part) or part.mask or part.boxes_format not in (None, "columns"):
        return None
    if part.boxes and wanted == ONE_CLASS and ONE_CLASS not in names():
        return part.but(label=None)
    edited = part.with_labels_in(columns.label_columns(names(), wanted))
    # The names of the classes and their ids were those of the earlier field.
    return edited if edited.label == part.label else edited.but(classes=None, class_id=None)


def _split_column(part: Part, wanted: str, names: FieldNames) -> Part | None:
    if wanted == "none":
        return part.but(split=None) if "{" in (part.split or "") else part
    return part.but(split=_field("split_column", wanted, names)) if _has_fields(part) else None


def _group(part: Part, wanted: str, names: FieldNames) -> Part | None:
    if wanted == "none":
        return part.but(group="", group_copies=False)
    if part.saved_labels:
        return part.but(group=templates.of_field(wanted))
    # A plain word is the name of a field. As a regex, it would put all the images that it matches in one group.
    if part.is_annotated and not part.records and not wanted.isidentifier() and wanted not in names():
        with contextlib.suppress(ValueError):
            captured = [name for name in regexes.fields(wanted) if name != "0"]
            return part.but(regex=wanted, group=templates.of_field([*captured, "0"][0]))
    if part.files and part.is_annotated and not _has_fields(part):
        raise UsageError(f"--group={wanted} must be a regex that finds the group in the paths of the images.")
    return part.but(group=_field("group", wanted, names), group_copies=False) if _has_fields(part) else None


def _path_column(part: Part, wanted: str, names: FieldNames) -> Part | None:
    if part.files or part.saved_labels:
        return None
    if wanted == "none":
        return part.but(image=None, digest=None, group_copies=False)
    field = columns.named(names(), "path_column", wanted)
    return part if field in part.fields_in(names(), "image") else part.but(image=templates.of_field(field))


def _image_root(part: Part, folder: str, names: FieldNames) -> Part | None:
    return part.but(image_root=storage.normalise(folder)) if part.table or part.annotation_files else None


def _box_format(part: Part, numbers: str, names: FieldNames) -> Part | None:
    return part.with_boxes(numbers=numbers) if part.boxes_format in HAVE_NUMBERS else None


def _mask_values(part: Part, values: str, names: FieldNames) -> Part | None:
    return part.but(mask_values=values) if part.mask else None


_EDITS: dict[str, Callable[[Part, str, FieldNames], Part | None]] = {
    "image_root": _image_root,
    "path_column": _path_column,
    "labels": _labels,
    "label_column": _label_column,
    "split_column": _split_column,
    "group": _group,
    "box_format": _box_format,
    "mask_values": _mask_values,
}


def changes(before: Sequence[Part], after: Sequence[Part]) -> Iterator[str]:
    """Yields words for each key in which the same parts now differ."""
    for one, other in zip(before, after, strict=True):
        for key in one.__struct_fields__:
            if (old := _shown(one, key)) != (new := _shown(other, key)):
                yield f"{key} is {new}, and was {old}"


def _shown(part: Part, key: str) -> str:
    value = getattr(part, key)
    if key == "boxes" and value:
        value = [value.format, *as_list(value.numbers)]
    return " ".join(map(str, value)) if value and isinstance(value, list) else str(value or "unset")
