"""`manifest.json`: what one version of a dataset holds. docs/format.md describes each field."""

import dataclasses
import hashlib
import json
import os
import posixpath
from typing import Any

from shardmill import storage
from shardmill.errors import ShardmillError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


@dataclasses.dataclass(frozen=True)
class Shard:
    path: str
    records: int
    bytes: int
    sha256: str
    fingerprint: str
    first_key: str


@dataclasses.dataclass(frozen=True)
class Split:
    records: int
    payload_bytes: int
    classes: dict[str, int]
    shards: list[Shard]


@dataclasses.dataclass(frozen=True)
class Column:
    """A table's column, and the feature that holds it."""

    name: str
    feature: str
    kind: str  # int, bool, float, text or bytes
    is_list: bool
    dtype: str  # What pandas called it; empty when it came from a file.


@dataclasses.dataclass(frozen=True)
class Manifest:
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
    source: dict[str, Any]
    index: list[str]
    rejected: int
    passed_over: dict[str, int]
    changes: dict[str, int]
    conflicts: dict[str, int]
    warnings: list[str]
    format_version: int = FORMAT_VERSION

    @property
    def records(self) -> int:
        return sum(split.records for split in self.splits.values())

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def has_images(self) -> bool:
        return bool(self.encodings)

    def to_json(self) -> bytes:
        return json.dumps({"format_version": self.format_version} | dataclasses.asdict(self), indent=1).encode()

    @classmethod
    def from_json(cls, data: bytes, path: str) -> "Manifest":
        try:
            fields = json.loads(data)
            if fields["format_version"] > FORMAT_VERSION:
                raise ShardmillError(
                    f"{path} has format version {fields['format_version']}, and this Shardmill reads up to "
                    f"{FORMAT_VERSION}. Upgrade Shardmill."
                )
            fields["columns"] = [Column(**column) for column in fields["columns"]]
            fields["splits"] = {
                name: Split(**split | {"shards": [Shard(**shard) for shard in split["shards"]]})
                for name, split in fields["splits"].items()
            }
            return cls(**{field.name: fields[field.name] for field in dataclasses.fields(cls)})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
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
            raise ShardmillError(
                f"There is no dataset at {folder}: it has no {MANIFEST}. Give the --output folder of a finished "
                "build, or a version in it that was not pruned, such as DIR/v3."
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
        return storage.join(self.root, relative)

    def split(self, name: str) -> Split:
        if name not in self.manifest.splits:
            raise ShardmillError(f"{self.folder} has no split {name!r}. It has: {', '.join(self.manifest.splits)}.")
        return self.manifest.splits[name]

    def damage(self, shard: Shard, checksum: bool) -> str | None:
        """How a shard's file differs from what was written, if it does."""
        path = self.path(shard.path)
        found = storage.at(path).stat(path)
        if found is None:
            return "it is missing"
        if found.size != shard.bytes:
            return f"it has {found.size:,} bytes, not {shard.bytes:,}"
        if checksum:
            sha256 = hashlib.sha256()
            with storage.at(path).open(path) as file:
                while block := file.read(1 << 20):
                    sha256.update(block)
            if sha256.hexdigest() != shard.sha256:
                return "its SHA-256 checksum differs"
        return None
