"""The parts of a recipe. Each makes items of some files, rows or records, and gives their fields a role."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import msgspec

from beam_pipeline.sources.files.patterns import pattern
from beam_pipeline.sources.recipe import templates
from shardmill.options import as_list

Texts = str | list[str] | None
ORIGINS = ("files", "table", "records", "saved_labels")  # A part has exactly one of these keys.
BY_FOLDER = "by_folder"  # As a split: the last folder of the image's path that names one.
HAVE_NUMBERS = ("yolo", "coco", "columns", "objects")  # The formats whose four numbers may follow any convention.
DOCUMENT_FORMATS, ROW_FORMATS = ("coco", "cvat"), ("columns", "objects")


class _Keys(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Join(_Keys, frozen=True):
    """Adds the columns of the row whose `column`, or else whose `key`, equals the item's field `key`."""

    table: str
    key: str
    column: str | None = None
    delimiter: str | None = None
    header: list[str] = []


class Boxes(_Keys, frozen=True):
    """Where an item's boxes or outlines are."""

    format: Literal["voc", "yolo", "coco", "labelme", "cvat", "columns", "objects", "tfrecord"]
    file: Texts = None
    columns: list[str] = []  # Four, or one that has four numbers or a list of objects in each cell.
    numbers: Literal["xyxy", "xywh", "cxcywh", "polygon"] | None = None
    size: list[str] = []  # The columns of the image's width and height.
    crowd: str | None = None
    keypoints: bool = False  # Whether the numbers after the fourth of a YOLO line are points, and no polygon.


class Part(_Keys, frozen=True):
    """docs/recipes.md describes each key. Where one takes several patterns or templates, the first that fits counts."""

    input: str | None = None
    files: Texts = None
    table: Texts = None
    records: Texts = None
    saved_labels: str | None = None
    exclude: Texts = None
    delimiter: str | None = None
    header: list[str] = []
    join: list[Join] = []
    regex: str | None = None
    image_root: str | None = None
    image: Texts = None
    label: str | None = None
    label_columns: list[str] = []
    split: str | None = None
    split_lists: dict[str, str] = {}
    group: str | None = None
    group_copies: bool = False
    mask: Texts = None
    mask_values: str | None = None
    boxes: Boxes | None = None
    classes: str | list[str] | dict[int, str] | None = None
    colours: dict[str, str] = {}
    rename: dict[Literal["label", "split", "group"], dict[str, str]] = {}
    store: list[str] | None = None
    as_text: list[str] = []
    separator: str | None = None
    keep_decimals: bool = False
    digest: str | None = None
    class_id: str | None = None
    transposed: bool = False

    def but(self, **keys: Any) -> "Part":
        """Returns the part with other values for some keys."""
        return msgspec.structs.replace(self, **keys)

    def with_boxes(self, **keys: Any) -> "Part":
        """Returns the part with other values for some keys of its `boxes`."""
        return self.but(boxes=self.boxes and msgspec.structs.replace(self.boxes, **keys))

    def with_labels_in(self, fields: list[str]) -> "Part":
        """Returns the part with one field as its label, or with several as its `label_columns`."""
        if fields[1:]:
            return self.but(label=None, label_columns=fields)
        return self.but(label=templates.of_field(fields[0]) if fields else None, label_columns=[])

    @property
    def origin(self) -> str:
        """The key that says what its items are."""
        return next(key for key in ORIGINS if getattr(self, key))

    @property
    def patterns(self) -> list[str]:
        """The value of that key."""
        return as_list(getattr(self, self.origin))

    @property
    def captured_fields(self) -> set[str]:
        """The fields that those patterns take from a path."""
        return {name for text in self.patterns for name in pattern(text).fields}

    @property
    def is_annotated(self) -> bool:
        return bool(self.mask or self.boxes)

    @property
    def boxes_format(self) -> str | None:
        return self.boxes.format if self.boxes else None

    @property
    def has_labels(self) -> bool:
        return bool(self.label or self.label_columns or self.is_annotated or self.saved_labels)

    @property
    def annotation_files(self) -> list[str]:
        """The templates for the files of its masks or boxes."""
        return [] if self.records else as_list(self.boxes.file if self.boxes else self.mask)

    @property
    def has_class_in_paths(self) -> bool:
        """Whether a template for those files has the field `class`."""
        return any(templates.of_field(templates.CLASS) in text for text in self.annotation_files)

    def with_paths(self, of_images: Callable[[str], str], of_others: Callable[[str], str]) -> "Part":
        """Returns the part with each path changed by one of two functions."""

        def each(texts: Texts, change: Callable[[str], str]) -> Texts:
            return one_or_list(map(change, as_list(texts)))

        others = ("table", "records") + (() if self.records else ("mask",))
        images = ("files", "exclude") + (() if self.records else ("image",))
        return self.but(
            **{key: each(getattr(self, key), of_others) for key in others},
            **{key: each(getattr(self, key), of_images) for key in images},
            join=[msgspec.structs.replace(one, table=of_others(one.table)) for one in self.join],
            split_lists={of_others(name): split for name, split in self.split_lists.items()},
            classes=posixpath.normpath(of_others(self.classes)) if isinstance(self.classes, str) else self.classes,
        ).with_boxes(file=self.boxes and each(self.boxes.file, of_others))

    def templates_by_key(self) -> list[tuple[str, str]]:
        """Returns each template over the item's fields, with its key."""
        found = {key: getattr(self, key) for key in ("image", "label", "split", "group", "digest", "class_id", "mask")}
        found["boxes.file"] = self.boxes and self.boxes.file
        return [(key, template) for key, texts in found.items() for template in as_list(texts)]

    def fields_in(self, known: Sequence[str], *keys: str) -> set[str]:
        """Returns the fields that the templates of some keys use, or those of all keys."""
        texts = (template for key, template in self.templates_by_key() if key in keys or not keys)
        return {reference.field for template in texts for reference in templates.references(template, known)}


def one_or_list(texts: Iterable[str]) -> Texts:
    """Returns distinct texts in the form in which a person would write them."""
    found = list(dict.fromkeys(texts))
    return found if found[1:] else found[0] if found else None


def merged(parts: Iterable[Part], key: str) -> list[Part]:
    """Joins the parts that differ only in the patterns of one key."""
    alike: dict[bytes, list[Part]] = {}
    for part in parts:
        alike.setdefault(msgspec.json.encode(part.but(**{key: None})), []).append(part)
    return [
        group[0].but(**{key: one_or_list(text for part in group for text in as_list(getattr(part, key)))})
        for group in alike.values()
    ]


def target_of(parts: Sequence[Part], asked: str | None) -> str:
    """Returns the name of the target that some parts give, where `asked` is the option."""
    if any(part.mask for part in parts):
        return "mask"
    if any(part.boxes for part in parts):
        return "mask" if asked == "mask" else "boxes"
    return asked or "class"
