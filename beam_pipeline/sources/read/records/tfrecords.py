"""TFRecords of images, as TF-slim, TensorFlow Datasets, the Object Detection API or Shardmill itself writes them."""

import functools
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.read.annotations import conventions
from beam_pipeline.sources.read.class_files import Classes
from beam_pipeline.sources.read.records.shards import Record, ShardReader, field_of
from beam_pipeline.staging import rows
from shardmill.errors import Rejected
from shardmill.format import examples, index, tfrecord
from shardmill.format.manifest import Dataset
from shardmill.images import pictures
from shardmill.targets.boxes import SIDES, Box, BoxAnnotation

SHARD = re.compile(r"(\.(tfrecords?|tfrec|record)|(?<!array_record)-[0-9]{5}-of-[0-9]{5})(\.gz|\.zz)?$", re.IGNORECASE)
_MOST_VALUES, _MOST_BYTES = 500, 500


class TfRecordReader(ShardReader):
    """A record is named FILE#NUMBER, and its features are its fields."""

    kind = "tfrecord"

    def records(self, shard: str, number: int) -> Iterator[Record]:
        for place, data in enumerate(tfrecord.read_or_skip(self.files.tree.path(shard))):
            file = File(f"{shard}#{place}")
            try:
                features = examples.decode(data) if data is not None else None
            except RuntimeError:
                features = None
            yield self._record(file, features, number) if features else Record(file._replace(problem="it is damaged"))

    def _record(self, file: File, features: examples.Features, number: int) -> Record:
        part = self.parts[number]
        found = {
            name: examples.labels(features, name) if _is_small(values) else [] for name, values in features.items()
        }
        record = Record(
            file,
            fields=found,
            other_images=[name for name in examples.other_images(features) if name != field_of(part.mask)],
            boxes=_boxes(features, self.roles[number].classes.names) if part.boxes else None,
            mask=next(iter(features.get(field_of(part.mask) or "", ())), b""),
        )
        try:
            wanted = field_of(part.image)
            image = examples.image({**features, "image": features.get(wanted, [])} if wanted else features)
        except Rejected as reason:
            return record._replace(file=file._replace(problem=str(reason)))
        return record._replace(data=image if isinstance(image, bytes) else pictures.as_pnm(image))


class DatasetReader(TfRecordReader):
    """The version of a Shardmill dataset whose manifest a part names. Records keep their names, splits and groups."""

    @functools.cached_property
    def _splits(self) -> dict[str, str]:
        """The split of each shard. Raises if one is damaged."""
        dataset, found = self._dataset(), {}
        for name, split in dataset.manifest.splits.items():
            for shard in split.shards:
                if damage := dataset.damage(shard, checksum=False):
                    raise tfrecord.DamagedFile(dataset.path(shard.path), damage)
                found[posixpath.relpath(dataset.path(shard.path), self.files.tree.root)] = name
        return dict(sorted(found.items()))

    def _dataset(self) -> Dataset:
        return Dataset.open(posixpath.dirname(self.files.tree.path(self.parts[0].patterns[0])))

    def matching_files(self) -> dict[str, int]:
        return dict.fromkeys(self._splits, 0)

    def _look(self) -> None:
        super()._look()
        self.subsets |= set(self._splits.values()) - {"all"} if self.parts[0].split == "{split}" else set()
        if not self.parts[0].classes:
            self.roles[0].classes = Classes(dict(enumerate(self._dataset().manifest.labels)))

    def records(self, shard: str, number: int) -> Iterator[Record]:
        groups = self._groups(shard)
        for place, record in enumerate(super().records(shard, number)):
            yield record._replace(fields={**record.fields, "group": [groups[place]]}) if groups else record

    def _groups(self, shard: str) -> dict[int, str]:
        """Returns the group of each record of a shard by its place, or nothing if the dataset has no groups."""
        dataset, found = self._dataset(), dict[int, str]()
        if not dataset.manifest.source_info.grouped:
            return found
        position = list(self._splits).index(shard)
        own, parts = sorted(dataset.manifest.shards, key=lambda one: one.path)[position], dataset.manifest.index
        for part in [*parts[position:], *parts[:position]]:  # The files of an index are in the order of their shards.
            table = index.read(dataset.path(part), ["status", "shard", "place", "group"])
            found.update(
                rows.tuples(
                    rows.select(rows.select(table, "status", index.PRESENT), "shard", own.path), "place", "group"
                )
            )
            if len(found) == own.records:
                break
        return found

    def _record(self, file: File, features: examples.Features, number: int) -> Record:
        record = super()._record(File(base.text_of(features["source"][0])), features, number)
        split = self._splits[file.source.rpartition("#")[0]]
        return record._replace(fields={**record.fields, "split": [] if split == "all" else [split]})


def _is_small(values: Sequence[Any]) -> bool:
    """Whether a feature could be a label, a split or a group, and is no image or vector."""
    texts = (one for one in values if isinstance(one, bytes))
    return len(values) <= _MOST_VALUES and all(len(one) <= _MOST_BYTES and b"\0" not in one for one in texts)


def _boxes(features: examples.Features, names: Mapping[int, str]) -> BoxAnnotation:
    corners = [list(map(float, features.get(f"image/object/bbox/{side}", ()))) for side in SIDES]
    labels = examples.labels(features, "image/object/class/text")
    if not any(labels) or (names and all(label.startswith("/m/") for label in labels)):  # Open Images has ids as text.
        labels = [names.get(one, str(one)) for one in features.get("image/object/class/label", ())] or labels
    crowd = "group_of" if "image/object/group_of" in features else "is_crowd"
    flags = [
        list(map(bool, features.get(f"image/object/{name}", ()))) or [False] * len(labels)
        for name in (crowd, "difficult")
    ]
    if {*map(len, corners), *map(len, flags)} != {len(labels)}:
        return BoxAnnotation(problem="its lists of corners and classes are not equally long")
    boxes = [Box(base.label_name(name), *rest) for name, *rest in zip(labels, *corners, *flags, strict=True)]
    return BoxAnnotation(boxes, is_relative=conventions.are_normalised(boxes))
