"""The options of `build` and of `predict`."""

import codecs
import dataclasses
import re
from fractions import Fraction
from typing import Any

from shardmill import storage
from shardmill.errors import UsageError
from shardmill.format import upgrade
from shardmill.format.manifest import Manifest
from shardmill.images.options import ImageOptions, NamedFunction, function_name
from shardmill.options import Options, one_of, option, switch, whole_number

SPLITS = ("train", "eval", "test")
OF_ONE_RUN = ("resplit", "max_rejected", "keep", "force", "reread", "workers")
_TABLE_FLAGS = ("group", "path_column", "label_column", "split_column", "image_root")
_ANNOTATION_FLAGS = ("annotations", "box_format", "mask_values")
READING_FLAGS = ("recipe", "choice", "labels", *_TABLE_FLAGS, *_ANNOTATION_FLAGS)  # They end up in a recipe's parts.
Flags = dict[str, Any]  # The options that were given, by name. The value `auto` takes one out of the recipe.
ANNOTATED = ("boxes", "mask")  # With the others, they repeat `shardmill.targets`, which `--help` must not load.
_TARGETS = ("class", "tags", "number", *ANNOTATED)
_LABEL_METHODS = ("folder", "filename", "prefix", "none")
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"


def _split(text: str) -> str:
    if text.lower() == "none":
        return "none"
    shares = (
        [Fraction(share) for share in text.split("/")] if re.fullmatch(rf"{_NUMBER}(/{_NUMBER}){{1,2}}", text) else []
    )
    if sum(shares) != 100 or 0 in shares:
        raise ValueError("two or three shares above 0 that add up to 100, such as 70/30 or 80/10/10, or none")
    return "/".join(f"{float(share):g}" for share in shares)


def _labels(text: str) -> str:
    try:
        if text in (*_LABEL_METHODS, "auto") or "label" in re.compile(text).groupindex:
            return text
    except re.error as error:
        raise ValueError(f"folder, filename, prefix, none or a valid regex ({error})") from None
    raise ValueError("folder, filename, prefix, none, or a regex with a label group, such as '(?P<label>[a-z]+)_'")


def _share_or_count(text: str) -> str:
    if re.fullmatch(r"[0-9]+", text) or (re.fullmatch(f"{_NUMBER}%", text) and float(text[:-1]) <= 100):
        return text
    raise ValueError("a share such as 10%, or a count such as 25")


def mask_values(text: str) -> str:
    """Parses what the pixels of masks mean."""
    values = [value.strip() for value in text.split(",")]
    if text in ("auto", "ids", "levels", "binary", "nonzero", "colours"):
        return text
    if not all(re.fullmatch("[0-9]{1,3}", value) and int(value) < 256 for value in values) or len(values) > 255:
        raise ValueError(
            "ids, levels, binary, nonzero, colours, or up to 255 pixel values from 0 to 255, such as 0,128,255"
        )
    return ",".join(dict.fromkeys(str(int(value)) for value in values))


def _file_or_none(text: str) -> str:
    """Makes a path absolute, since the recipe keeps it, and later builds may run in another folder."""
    return text if text in ("none", "auto") else storage.normalise(text)


def _text_encoding(text: str) -> str:
    try:
        "".encode(text)
        return codecs.lookup(text).name
    except LookupError:
        raise ValueError("the name of a text encoding, such as cp1252, utf-16 or shift_jis") from None


def _date_order() -> Any:
    return option(
        None, one_of("dmy", "mdy"), "dmy or mdy: the order in dates such as 01/02/2026, if no date shows it.", rare=True
    )


@dataclasses.dataclass(frozen=True)
class BuildOptions(ImageOptions):
    """Each field is a flag of `build`, a keyword in Python, and a parameter of the Dataflow template."""

    recipe: str | None = option(
        None,
        lambda text: text if text == "auto" else storage.normalise(text),
        "A YAML file that says how the dataset is made. By default the last version's, or else one is detected. auto "
        "detects how to read the input afresh.",
    )
    choice: str | None = option(
        None, str, "Takes one of the recipes that a question or a warning has offered.", rare=True
    )
    fit: str = option(
        "auto",
        one_of("auto", "crop", "pad", "stretch"),
        "How to reach the size: crop, pad or stretch. auto pads boxes and masks, and stretches the rest.",
    )
    target: str | None = option(
        None,
        one_of(*_TARGETS, "auto"),
        "The kind of label: class, tags, number, boxes or mask. Boxes and masks are detected without it.",
    )
    annotations: str | None = option(
        None,
        str,
        "The file or folder of boxes or masks to use, if the input has several, or a pattern such as '*_labelIds.png'.",
    )
    box_format: str | None = option(
        None,
        one_of("xyxy", "xywh", "cxcywh", "polygon", "auto"),
        "What the numbers of a box are, where its file does not say: xyxy (two corners), xywh (a corner and a size), "
        "cxcywh (the centre and a size) or polygon.",
        rare=True,
    )
    mask_values: str | None = option(
        None,
        mask_values,
        "The pixel values of masks that are classes, such as 0,128,255. Others are ignored. With nonzero, every value "
        "but 0 is one class.",
        rare=True,
    )
    split: str | None = option(
        None,
        _split,
        "Shares of train/eval or train/eval/test, or none. By default the input's own split, or else 70/30.",
    )
    where: str | None = option(
        None, str, "Use only the items for which this SQL condition on their fields holds, such as \"site != 'north'\"."
    )
    holdout: str | None = option(
        None, str, "The items for which this SQL condition holds are the test split, and --split divides the rest."
    )
    limit: int | None = option(
        None, whole_number(1), "Use at most so many images of each class, or in all if an image has no single class."
    )
    date_order: str | None = _date_order()
    split_by: str = option(
        "hash",
        one_of("hash", "order"),
        "hash is stratified and shuffled; with order the first images are train.",
        rare=True,
    )
    resplit: bool = option(
        False, switch, "Forget the splits of earlier versions. With --split, also mix in the input's test split."
    )
    keep_test: bool = option(
        True, switch, "With --split, leave the input's own test split as it is, and divide the rest.", rare=True
    )
    seed: int = option(0, whole_number(0), "Decides the split and the order of records.")
    near_duplicates: bool = option(
        True,
        switch,
        "Keep resized, cropped and tilted copies in one split. With false, only identical images are.",
        rare=True,
    )
    duplicates: str = option(
        "auto",
        one_of("auto", "keep", "drop"),
        "auto drops from train the confirmed copies and the groups of held-out images. keep drops nothing. "
        "drop also keeps only one of any images whose pixels confirm that they are copies.",
    )
    corrections: str | list[str] | None = option(
        None,
        _file_or_none,
        "A table of images and classes to drop or relabel, or a folder of such tables. It may be repeated. Later "
        "builds keep using it, until you give none.",
        repeatable=True,
    )
    labels: str | None = option(
        None,
        _labels,
        "folder, filename (12-cat.jpg), prefix (cat.12.jpg), none, or a regex with a label group, and "
        "perhaps a group and a split. By default worked out, and then kept; auto works it out afresh.",
    )
    group: str | None = option(
        None,
        str,
        "A table's column, such as a patient id, whose rows share a split; or none. For files of boxes or masks, a "
        "regex.",
    )
    path_column: str | None = option(
        None, str, "A table's column of image paths, or none for a table without images.", rare=True
    )
    label_column: str | None = option(None, str, "A table's column of labels, one-hot columns as a,b,c, or none.")
    split_column: str | None = option(None, str, "A table's column of split names, or none.", rare=True)
    image_root: str | None = option(None, str, "The folder that a table's paths start from. By default the table's.")
    table_encoding: str = option(
        "utf-8", _text_encoding, "The text encoding of a CSV, TSV or JSON Lines file.", rare=True
    )
    compression: str = option("gzip", one_of("gzip", "zlib", "none"), "Of the shards: gzip, zlib or none.", rare=True)
    shards: int | None = option(
        None,
        whole_number(1, 99_999),
        "Exactly so many shards per split, also in later builds. By default about 100 MB each.",
        rare=True,
    )
    max_rejected: str = option("10%", _share_or_count, "The share or count of unusable inputs that is tolerated.")
    keep: int | None = option(None, whole_number(1), "Keep only this many versions. By default none is deleted.")
    force: bool = option(
        False, switch, "Publish even if much would be lost, or the labels or the pixels look misread.", rare=True
    )
    reread: bool = option(
        False, switch, "Read every file again, even if its size and time stamp are unchanged.", rare=True
    )
    workers: int | None = option(
        None, whole_number(1, 1024), "Processes of a local run. By default one per core.", rare=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split_by == "order" and self.group != "none" and (self.group or self.grouped_by_regex):
            raise UsageError("--split_by=order would cut through groups. Leave out either it or the group.")
        if self.holdout and self.split == "none":
            raise UsageError("--holdout makes a test split, and --split=none makes no splits. Leave out one of them.")
        if isinstance(self.corrections, list) and {"none", "auto"} & set(self.corrections):
            raise UsageError("--corrections=none cannot stand beside other corrections. Leave out one or the other.")
        if self.encoding == "raw" and not self.may_store_raw:
            raise UsageError("Records with boxes or masks hold JPEG or PNG files. Leave out --encoding=raw.")
        if self.is_unlabelled and self.target not in (None, "auto", "class"):
            raise UsageError(f"--target={self.target} needs labels. Leave out either it or the flag that says none.")

    @classmethod
    def given(cls, keywords: Flags) -> Flags:
        """Returns those of some options that have a value, each checked and in its usual form."""
        if callable(function := keywords.get("transform")):
            keywords = keywords | {"transform": NamedFunction.of(function)}
        lifted = (name for name in ("where", "holdout", "limit", "transform") if keywords.get(name) in ("", "none"))
        keywords = keywords | dict.fromkeys(lifted, "auto")
        found = {name: value for name, value in keywords.items() if value not in (None, [], ())}
        checked = cls.from_keywords({name: None if value == "auto" else value for name, value in keywords.items()})
        as_given = {name for name, value in found.items() if value == "auto" or isinstance(value, NamedFunction)}
        return {name: value if name in as_given else getattr(checked, name) for name, value in found.items()}

    @property
    def for_any_target(self) -> "BuildOptions":
        """The options for a look at an input's fields, before it is known which of them are labels."""
        return BuildOptions(table_encoding=self.table_encoding, target=self.target if self.target == "number" else None)

    @property
    def needs_all_fields(self) -> bool:
        """Whether fields that are not stored may be used."""
        return bool(self.where or self.holdout or self.passes_fields_on)

    @property
    def passes_fields_on(self) -> bool:
        """Whether each listed row carries its fields, for a transform or for a file of predictions."""
        return bool(self.transform or self.takes_every_image)

    @property
    def leaves_target_open(self) -> bool:
        """Whether no flag says what kind of labels the input has."""
        return not (self.target or self.labels or self.is_unlabelled)

    @property
    def may_store_raw(self) -> bool:
        return self.target not in ANNOTATED

    @property
    def takes_every_image(self) -> bool:
        """Whether a folder is read whole, with no regard to its layout."""
        return False

    @property
    def grouped_by_regex(self) -> bool:
        """Whether --labels is a regex with a `group`."""
        return "group" in re.compile(self.labels or "").groupindex

    @property
    def may_group(self) -> bool:
        """Whether groups that the input itself shows are to be used."""
        return self.group != "none" and self.split_by != "order"

    @property
    def is_unlabelled(self) -> bool:
        """Either flag says so, whatever the kind of input."""
        return "none" in (self.labels, self.label_column)

    @property
    def asks_for_annotations(self) -> bool:
        """Whether a flag says that the input has boxes or masks."""
        return self.target in ANNOTATED or any(getattr(self, name) for name in _ANNOTATION_FLAGS)

    @property
    def asks_for_a_table(self) -> bool:
        """Whether a flag names a table's column."""
        names = (name for name in _TABLE_FLAGS if not (name == "group" and self.grouped_by_regex))
        return any(getattr(self, name) not in (None, "none") for name in names)

    def rejects_allowed(self, inputs: int) -> int:
        """Returns the most rejects that a build of this many inputs may have."""
        if self.max_rejected.endswith("%"):
            return int(Fraction(self.max_rejected[:-1]) * inputs / 100)
        return int(self.max_rejected)

    def recorded(self) -> dict[str, object]:
        """Returns the options that describe the dataset, rather than one run."""
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in OF_ONE_RUN}

    def are_those_of(self, manifest: Manifest, but_for: str = "") -> bool:
        """Whether a version was built with these options. The reading flags count through the recipe's parts."""
        before = self.recorded_in(manifest)
        return all(
            before[name] == value for name, value in self.recorded().items() if name not in (*READING_FLAGS, but_for)
        )

    @classmethod
    def recorded_in(cls, manifest: Manifest) -> Flags:
        """Returns what `recorded` gave when the version was built, with the options that have been added since."""
        stored = upgrade.options(cls, upgrade.build_options(manifest.options))
        return {name: stored[name] for name in cls.names() if name not in OF_ONE_RUN}


@dataclasses.dataclass(frozen=True)
class PredictOptions(Options):
    """Each field is a flag of `predict`, and a keyword in Python."""

    recipe: str | None = option(
        None, storage.normalise, "A recipe whose parts say how to read the input, and which fields its images have."
    )
    transform: str | None = option(
        None, function_name, "The function that the model's dataset was built with, as module:function."
    )
    date_order: str | None = _date_order()
    features: bool = option(False, switch, "Also write each image's vector of features.")
    top: int = option(3, whole_number(1, 1000), "How many of the likeliest labels to write.")
    labelled: str | list[str] | None = option(
        None,
        storage.normalise,
        "Saved labels or a dataset, whose images the page does not offer again. It may be repeated.",
        repeatable=True,
    )
    path_column: str | None = option(None, str, "A table's column of image paths.", rare=True)
    image_root: str | None = option(None, str, "The folder that a table's paths start from. By default the table's.")
    table_encoding: str = option(
        "utf-8", _text_encoding, "The text encoding of a CSV, TSV or JSON Lines file.", rare=True
    )
    workers: int | None = option(
        None, whole_number(1, 1024), "Threads in each worker process. By default one per core.", rare=True
    )

    @classmethod
    def and_transform(cls, keywords: Flags) -> tuple["PredictOptions", Any]:
        """Returns the options of a Python call, and its `transform` if that is a function."""
        function = keywords.get("transform") if callable(keywords.get("transform")) else None
        return cls.from_keywords(keywords | ({"transform": None} if function else {})), function

    def for_listing(self) -> BuildOptions:
        """Returns the options under which the sources list every image, and look for no labels."""
        given = {
            name: getattr(self, name)
            for name in ("recipe", "path_column", "image_root", "table_encoding", "date_order")
        }
        return _EveryImage(labels="none", split="none", group="none", **given)


class _EveryImage(BuildOptions):
    takes_every_image = True
