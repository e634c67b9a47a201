"""Shards whose records hold boxes or a mask beside their image."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import msgpack
import msgspec

from beam_pipeline.sources.annotations import conventions, mask_coding
from beam_pipeline.sources.annotations.mask_coding import MaskCoding
from beam_pipeline.sources.containers.shards import Record, ShardSource
from beam_pipeline.sources.files import archives, tree
from beam_pipeline.sources.files.copies import Copies
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.spec import InputSpec
from beam_pipeline.staging import rows
from beam_pipeline.staging.row_types import ListedRow
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected
from shardmill.targets import TARGETS
from shardmill.targets.boxes import BoxAnnotation

_DECODER = msgspec.msgpack.Decoder(BoxAnnotation)


class AnnotatedShards(ShardSource):
    """A format gives each Record its `annotation`. That is copied to staging as the image is."""

    coding: MaskCoding | None = None  # None for boxes.
    box_format: str | None = None  # None if the format leaves no doubt about it.
    _assumption = ""
    _classes: collections.Counter[str]

    def of_boxes(self, sample: InputSample) -> Self:
        """Returns the source for the boxes, once a sample of them has been checked."""
        self.target = TARGETS["boxes"]
        records = self._checked_sample()
        found = [(_DECODER.decode(one.annotation), conventions.size_of(one.data or b"")) for one in records]
        if self.box_format:
            self.supported_flags = (*self.supported_flags, "box_format")
            conventions.check(sample, found, self.box_format, is_declared=False)
        self._assumption = conventions.assumption((annotation for annotation, _ in found), self.box_format)
        self._classes = collections.Counter(box.name for annotation, _ in found for box in annotation.boxes)
        return self

    def of_masks(self, sample: InputSample, names: dict[int, str], are_ids: bool = False) -> Self:
        """Returns the source for the masks. Unless they `are_ids` for certain, a sample shows how they are coded."""
        self.target, self.supported_flags = TARGETS["mask"], (*self.supported_flags, "mask_values")
        masks = mask_coding.sampled(record.annotation for record in self._checked_sample())
        if are_ids and not sample.options.mask_values:
            sample = dataclasses.replace(
                sample, last=dataclasses.replace(sample.last, spec=InputSpec(is_black_and_white=False))
            )
        self.coding, warnings = mask_coding.infer_coding(sample, masks, names, {})
        self.warn(*warnings)
        self.class_list, self._assumption = self.coding.class_list, self.coding.assumption
        self._classes = collections.Counter(self.class_list)
        return self

    def _is_labelled(self, subset: str, sample: list[Record]) -> bool:
        if self.target.name == "boxes" and subset == "test":  # Its boxes are often withheld, and left as empty lists.
            return any(record.annotation and _DECODER.decode(record.annotation).boxes for record in sample)
        return super()._is_labelled(subset, sample)

    def _checked_sample(self) -> list[Record]:
        return [record for records in self.checked()._sample().values() for record in records if record.annotation]

    @property
    def description(self) -> str:
        return f"images with {'masks' if self.coding else 'boxes'}, in {super().description}"

    @property
    def assumptions(self) -> list[str]:
        return [self._assumption]

    def sampled_classes(self) -> collections.Counter[str]:
        return self._classes

    def labelled(self, values: Sequence[str]) -> tuple[str, str]:
        return "", ""  # The label follows from the annotation.

    @property
    def spec(self) -> InputSpec:
        is_black_and_white = self.coding.is_black_and_white if self.coding else None
        return msgspec.structs.replace(super().spec, box_format=self.box_format, is_black_and_white=is_black_and_white)

    def origin(self, task: str) -> str:
        return ""  # The index does not hold the annotations, so a shard has to be listed again.

    def _row(self, shard: str, record: Record, copies: Copies) -> dict[str, Any]:
        if not (record.annotation or record.file.problem):
            record = record._replace(file=record.file._replace(problem="it has no mask"))
        settings = repr(self.coding.settings() if self.coding else "").encode()
        return super()._row(shard, record, copies) | {
            "annotation": msgpack.packb(copies.add(File(""), record.annotation)),
            "annotation_stamp": rows.hash_bytes(settings + record.annotation),
        }

    def annotations(self, table: Rows) -> Iterator[Any]:
        files = [File(*msgpack.unpackb(packed)) for packed in table["annotation"].to_pylist()]
        for data in archives.read_within(ListedRow.new(len(files), **tree.columns(files))):
            try:
                if not isinstance(data, bytes):
                    raise Rejected(f"its annotation cannot be read: {data}")
                yield self.coding.parse(data) if self.coding else _DECODER.decode(data)
            except Rejected as reason:
                yield reason
