"""`manifest.json`: what one version of a dataset holds. docs/format.md describes the main fields."""

import dataclasses
import functools
import hashlib
import json
import os
import posixpath
import re
from typing import Any

import msgspec

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format import upgrade
from shardmill.format.inventory import Inventory, UnusedFiles
from shardmill.images.options import ImageOptions

MANIFEST, RECIPE = "manifest.json", "recipe.yaml"
CHECKSUM_BYTES = 2_000_000_000  # A larger split is checked by its sizes, its counts and each record's CRC.
SMALL_SIDE = 64  # Up to here a network learns well from scratch, and a pretrained one has little to see.


@dataclasses.dataclass(frozen=True)
class Shard:
    """One TFRecord file. Later builds reuse it by its `fingerprint` and `first_key`."""

    path: str
    records: int
    bytes: int
    sha256: str
    fingerprint: str
    first_key: str
    addition: int = 0  # The version that added it beside the main shards, or 0 for one of those.


@dataclasses.dataclass(frozen=True)
class Split:
    """Train, eval, test or all. `classes` counts the records of each label."""

    records: int
    payload_bytes: int
    classes: dict[str, int]
    shards: list[Shard]

    @property
    def record_bytes(self) -> float:
        """About how much memory one record takes: its image, and 400 bytes for the rest."""
        return self.payload_bytes / self.records + 400


@dataclasses.dataclass(frozen=True)
class Column:
    """A field, such as a table's column, and the feature that holds it."""

    name: str
    feature: str
    kind: str  # int, bool, float, time, text or bytes
    is_list: bool
    dtype: str  # What pandas called it; empty when it came from a file.

    @property
    def stored_as(self) -> str:
        """The type of its feature in an Example."""
        return {"int": "int64", "bool": "int64", "float": "float"}.get(self.kind, "bytes")


@dataclasses.dataclass(frozen=True)
class Leak:
    """The images or the groups that one cause has put in two splits."""

    of: str  # pictures or groups
    cause: str  # input, order, groups or history
    records: dict[str, int]  # By split.
    message: str


class InputInfo(msgspec.Struct, omit_defaults=True):
    """One input, and how it was read."""

    kind: str
    path: str
    description: str
    parts: list[dict[str, Any]] = []  # Those of the recipe.
    reading: dict[str, Any] = {}  # What a version from before recipes has in their place.
    labels: str | None = None  # In such a version: where the labels of a folder are, as --labels says it.
    image_root: str | None = None  # Of a table: the folder that its paths start from.
    first_numbers: dict[str, int] = {}  # Of IDX and CIFAR files: the number of each file's first record.
    containers: dict[str, str] = {}  # The size and stamp of each, if all the images lie in containers.
    other_files: dict[str, str] | None = None  # Likewise the tables and the lists that go with them.
    inputs: dict[str, "InputInfo"] = {}  # Where several were given: each of them, by its name.

    def each_input(self) -> dict[str, "InputInfo"]:
        """Returns each input by its name, which is empty if there is only one."""
        return self.inputs or {"": self}

    @property
    def has_parts(self) -> bool:
        """Whether it was built by a recipe."""
        return all(one.parts for one in self.each_input().values())

    @property
    def image_choices(self) -> tuple[bool, list[str]]:
        """What decides which pixels a record of a container gives: whether they are transposed, and their field."""
        if not self.parts:
            first = self.reading.get("tables", [])[:1]
            held = [one["image"] for one in first if one["image"] and not one.get("path_patterns", one.get("ways"))]
            return bool(self.reading.get("is_transposed")), held
        part = self.parts[0]
        is_held = "records" in part and "image" in part and self.kind != "parquet"
        return bool(part.get("transposed")), [str(part["image"]).strip("{}")] if is_held else []


class Listing(msgspec.Struct, omit_defaults=True):
    """The files that a build has read. While their hash stays the same, another build has nothing to do."""

    paths: list[str]  # Of files and folders.
    hash: str
    warnings: list[str] = []  # About files that have come since the version, and that the recipe does not read.


class SourceInfo(InputInfo, kw_only=True):
    """The manifest's `source`: the whole input, and what decides whether a later build has work to do."""

    split: str  # Shares such as 70/30, `none`, or `input`.
    grouped: bool
    corrections: str  # A hash of the corrections' effects.
    listing: Listing | None = None
    containers_to_list: list[str] | None = None  # Those that hold dropped images. None means all.
    unused_in_containers: dict[str, list[UnusedFiles]] = {}  # For the nights on which they are not listed.
    without_own_split: int = 0  # Records that the input's own split does not place.
    records: dict[str, dict[str, int]] = {}  # Where several inputs were given: the records of each, by split.


@dataclasses.dataclass(frozen=True)
class Manifest:
    """One version of a dataset. A new field needs a default, which older manifests then get."""

    version: int
    build_id: str
    created: str
    fingerprint: str
    rows_hash: str
    compression: str
    labels: list[str]
    splits: dict[str, Split]
    schema: dict[str, str]
    columns: list[Column]
    encodings: dict[str, int]
    shapes: dict[str, int]
    shape_range: dict[str, list[int]]
    options: dict[str, Any]
    source: dict[str, Any]  # Callers of `build` index it. Our own code reads `source_info`.
    index: list[str]
    rejected: int
    passed_over: dict[str, int]
    changes: dict[str, int]
    conflicts: dict[str, int]
    warnings: list[str]
    notes: list[str] = dataclasses.field(default_factory=list)
    leaks: list[Leak] = dataclasses.field(default_factory=list)
    groups: dict[str, int] = dataclasses.field(default_factory=dict)
    flagged: dict[str, int] = dataclasses.field(default_factory=dict)
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)
    relabelled: int = 0
    searched_for_near_duplicates: bool = False
    target: str = "class"
    histograms: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    repairs: dict[str, int] = dataclasses.field(default_factory=dict)
    inventory: Inventory | None = None
    sketches: dict[str, int] | None = None  # The size of each file of them. None if any image lacks its sketch.
    format_version: int = 1

    @functools.cached_property
    def source_info(self) -> SourceInfo:
        return msgspec.convert(self.source, SourceInfo)

    @property
    def records(self) -> int:
        return sum(split.records for split in self.splits.values())

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def present_labels(self) -> list[str]:
        """The classes that have records."""
        return [label for label in self.labels if any(split.classes[label] for split in self.splits.values())]

    @property
    def has_images(self) -> bool:
        return bool(self.encodings)

    @property
    def has_large_images(self) -> bool:
        return self.has_images and max(self.shape_range["max"][:2]) > SMALL_SIDE

    @functools.cached_property
    def has_labels(self) -> bool:
        counts = (count for split in self.splits.values() for count in split.classes.values())
        return self.target != "class" or any(counts)

    def to_json(self) -> bytes:
        """Returns the content of `manifest.json`."""
        return json.dumps({"format_version": self.format_version} | dataclasses.asdict(self), indent=1).encode()

    @classmethod
    def from_json(cls, data: bytes, path: str) -> "Manifest":
        """Reads a manifest of this or any earlier release. `path` is for messages."""
        try:
            stored = json.loads(data)
            fields = upgrade.DATASET.upgraded(stored, path) | {"format_version": stored["format_version"]}
            fields["options"] = upgrade.options(ImageOptions, fields["options"])
            fields["source"] = upgrade.manifest_source(fields)
            return msgspec.convert(fields, cls)
        except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
            raise ShardmillError(
                f"{path} is damaged or is not a Shardmill manifest ({error!r}). Check the folder; if it is a "
                f"dataset, copy the newest vN/{MANIFEST} over this file."
            ) from None


@dataclasses.dataclass(frozen=True)
class Dataset:
    """One version of a dataset. Later builds do not change it."""

    root: str
    manifest: Manifest

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Dataset":
        """Opens the current version of `DIR`, or the version `DIR/vN`."""
        folder = storage.normalise(folder)
        path = storage.join(folder, MANIFEST)
        data = storage.at(path).read_if_present(path)
        if data is None:
            _refuse_if_pruned(folder)
            raise ShardmillError(
                f"There is no dataset at {folder}: it has no {MANIFEST}. Give the --output folder of a finished "
                "build, or a version in it, such as DIR/v3."
            )
        manifest = Manifest.from_json(data, path)
        parent, name = posixpath.split(folder)
        # A dataset's own folder may be called v1 too.
        own_copy = storage.join(folder, name, MANIFEST)
        is_version = name == f"v{manifest.version}" and not storage.at(folder).stat(own_copy)
        return cls(parent if is_version else folder, manifest)

    @property
    def folder(self) -> str:
        return self.path(f"v{self.manifest.version}")

    def path(self, relative: str) -> str:
        """Returns the full form of a path that the manifest gives."""
        return storage.join(self.root, relative)

    def split(self, name: str) -> Split:
        """Returns the split of this name, or an error that lists the others."""
        if name not in self.manifest.splits:
            raise ShardmillError(f"{self.folder} has no split {name!r}. It has: {', '.join(self.manifest.splits)}.")
        return self.manifest.splits[name]

    def checked_split(self, name: str) -> Split:
        """Returns a split that has records, and whose shards are as they were written."""
        split = self.split(name)
        if not split.records:
            raise ShardmillError(f"The {name} split of {self.folder} is empty. Build it from more images.")
        self.refuse_damage(split, checksum=sum(shard.bytes for shard in split.shards) <= CHECKSUM_BYTES)
        return split

    def refuse_damage(self, split: Split, checksum: bool) -> None:
        """Raises an error that names the first damaged shard, if there is one."""
        for shard in split.shards:
            if damage := self.damage(shard, checksum):
                _refuse_if_pruned(self.folder)
                raise ShardmillError(
                    f"The shard {self.path(shard.path)} is damaged: {damage}. Copy the dataset again, or build it "
                    "again with --reread."
                )

    def damage(self, shard: Shard, checksum: bool) -> str | None:
        """Returns how a shard's file differs from what was written, if it does."""
        path = self.path(shard.path)
        found = storage.at(path).stat(path)
        if found is None:
            return "it is missing"
        if found.size != shard.bytes:
            return f"it has {found.size:,} bytes, not {shard.bytes:,}"
        if checksum:
            with storage.at(path).open(path) as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != shard.sha256:  # type: ignore[call-overload]
                    return "its SHA-256 checksum differs"
        return None


def _refuse_if_pruned(folder: str) -> None:
    root, name = posixpath.split(folder)
    store = storage.at(folder)
    if (
        re.fullmatch("v[0-9]+", name)
        and store.stat(storage.join(root, MANIFEST))
        and not store.stat(storage.join(folder, MANIFEST))
    ):
        current = Dataset.open(root).manifest.version
        if int(name[1:]) < current:
            raise ShardmillError(
                f"{folder} has been pruned, as a build with --keep does to old versions. The current one is "
                f"v{current}. Use that, and keep enough versions to outlast your runs."
            )
