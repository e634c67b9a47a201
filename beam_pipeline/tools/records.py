"""The Examples of a dataset, or of TFRecord files that any other tool wrote."""

import dataclasses
import fnmatch
import posixpath
import re
from collections.abc import Iterator

from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format import examples, tfrecord
from shardmill.format.examples import Features
from shardmill.format.manifest import MANIFEST, Dataset
from shardmill.images import image_names
from shardmill.targets import TARGETS, Target
from shardmill.text import natural_key

_WILDCARD = re.compile(r"[*?[]")


@dataclasses.dataclass(frozen=True)
class RecordFiles:
    """TFRecord files. Iterating gives the features of each record."""

    files: dict[str, int | None]  # Each path, with its count of records if a manifest gives one.
    dataset: Dataset | None = None

    def __iter__(self) -> Iterator[Features]:
        for path, expected in self.files.items():
            for number, record in enumerate(tfrecord.read(path, expected)):
                try:
                    features = examples.decode(record)
                except RuntimeError:
                    raise ShardmillError(f"Record {number} of {path} is not a tf.train.Example.") from None
                yield features

    @property
    def target(self) -> Target:
        """What the records say about their images."""
        return TARGETS[self.dataset.manifest.target if self.dataset else "class"]

    def label(self, features: Features) -> str | None:
        """Returns a record's label as people read it, if it has one."""
        if self.dataset:
            # A plain table may keep the labels of an earlier version, and have a column called label that is none.
            manifest = self.dataset.manifest
            return self.target.describe(self.target.decode(features, manifest.labels)) if manifest.has_labels else None
        return ", ".join(examples.labels(features)) or None


def dataset_files(dataset: Dataset, split: str | None = None) -> RecordFiles:
    """Returns the shards of a dataset, or of one of its splits."""
    shards = dataset.split(split).shards if split else dataset.manifest.shards
    return RecordFiles({dataset.path(shard.path): shard.records for shard in shards}, dataset)


def find(places: list[str], split: str | None) -> RecordFiles:
    """Returns the records at the paths or globs that a user gave."""
    paths = [storage.normalise(place) for place in places]
    if len(paths) == 1 and storage.at(paths[0]).stat(storage.join(paths[0], MANIFEST)):
        return dataset_files(Dataset.open(paths[0]), split)
    if split:
        raise UsageError(f"--split={split} needs a dataset, and {places[0]} has no {MANIFEST}. Name the files instead.")
    return RecordFiles({file: None for path in paths for file in _files(path)})


def _files(path: str) -> list[str]:
    """Returns the TFRecord files at a path. A name that exists is taken literally, and only otherwise as a glob."""
    store = storage.at(path)
    if store.stat(path):
        return [path]
    folder, pattern = path, "*"
    while _WILDCARD.search(folder) and not any(store.children(folder)):
        folder = posixpath.dirname(folder)
        pattern = path[len(folder) + 1 :]
    entries = store.walk(folder) if "/" in pattern else store.children(folder)
    names = (entry.name for entry in entries if not entry.is_folder and not image_names.is_hidden(entry.name))
    files = [f"{folder}/{name}" for name in sorted(names, key=natural_key) if fnmatch.fnmatchcase(name, pattern)]
    files = [file for file in files if tfrecord.compression_of(store.read(file, 0, 12))]
    if not files:
        raise ShardmillError(f"There is no dataset and no TFRecord file at {path}. Check the path or the glob.")
    return files
