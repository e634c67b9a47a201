"""Shards that can be read only from front to back. Each shard is a task, which copies its images to staging."""

import abc
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files import archives, patterns, tree
from beam_pipeline.sources.files.copies import Copies
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.read import fields, reader
from beam_pipeline.sources.read.annotations import parsing
from beam_pipeline.sources.read.annotations.parsing import Item
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.tables import column_types
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.options import as_list
from shardmill.targets.boxes import BoxAnnotation
from shardmill.text import natural_key

_RECORDS_SAMPLED, _SHARDS_SAMPLED = 16, 4  # Of each part.


class Record(NamedTuple):
    """One image of a shard. `data` is None if the file has a `container` already, or a `problem`."""

    file: File
    data: bytes | None = None
    fields: Mapping[str, Sequence[str]] = {}  # The values of each. One that holds a file has none.
    other_images: Sequence[str] = ()  # The fields that hold further images.
    boxes: BoxAnnotation | None = None
    mask: bytes = b""


def field_of(template: str | list[str] | None) -> str | None:
    """Returns the field of a record that holds its image or its mask."""
    return templates.only_field(next(iter(as_list(template)), None))


class ShardReader(reader.Reader[str]):
    """A format says how to get the `records` of one shard."""

    images_are_files = stores_columns = False

    @abc.abstractmethod
    def records(self, shard: str, number: int) -> Iterator[Record]:
        """Yields the images of a shard in order. `number` is that of its part."""

    @functools.cached_property
    def shards(self) -> dict[str, int]:
        """The number of the part of each shard."""
        return dict(sorted(self.matching_files().items(), key=lambda shard: natural_key(shard[0])))

    def sampled_records(self, number: int) -> list[tuple[str, Record]]:
        """Returns the first records of a few shards of a part, each with its shard."""
        own = base.sample_evenly([name for name, part in self.shards.items() if part == number], _SHARDS_SAMPLED)
        part, names = self.parts[number], self.roles[number].classes.names
        key = own, part.image, part.mask, part.boxes, part.boxes and names
        firsts = ((name, one) for name in own for one in itertools.islice(self.records(name, number), _RECORDS_SAMPLED))
        return self.files.tree.once(key, lambda: list(firsts))

    def sampled_fields(self, number: int) -> Fields:
        return self._items(number, self.sampled_records(number), is_sample=True)

    def _items(self, number: int, records: Sequence[tuple[str, Record]], is_sample: bool = False) -> Fields:
        part, items = self.parts[number], fields.blank(len(records))
        for name in dict.fromkeys(name for _, record in records for name in record.fields):
            cells = [record.fields.get(name, ()) for _, record in records]
            items = items.append_column(*self._column(part, name, cells))
        captures = {shard: patterns.first_match(part.patterns, shard) or {} for shard in dict(records)}
        wanted = dict.fromkeys(name for found in captures.values() for name in found)
        items = fields.with_captures(items, wanted, [captures[shard] for shard, _ in records])
        return self.joined(number, items, is_checked=is_sample)

    def _column(self, part: Part, name: str, cells: list[Sequence[str]]) -> tuple[pa.Field | str, pa.Array]:
        if name != templates.only_field(part.label):
            return column_types.untyped(name), pa.array(map(",".join, cells), pa.string())
        no_label = "" if self.target.name == "number" else "-1"
        return name, pa.array([[one for one in cell if one != no_label] for cell in cells], pa.list_(pa.string()))

    def _look(self) -> None:
        self.empty_parts = [number for number in range(len(self.parts)) if number not in self.shards.values()]
        paths = {name: self.files.tree.path(name) for name in self.shards}
        self.containers = dict(zip(paths, storage.at(self.root).each(tree.version_at, paths.values()), strict=True))

    def _sampled(self) -> Iterator[Rows]:
        self.parsers = self._new_parsers()
        examples, masks = list[Item](), dict[str, bytes]()
        for number in range(len(self.parts)):
            if records := self.sampled_records(number):
                items = self._items(number, records, is_sample=True)
                self.check_fields(number, items)
                yield self.listed(number, items, [record.file for _, record in records])
                examples += (_item(number, one, File(one.file.source)) for _, one in records if one.boxes or one.mask)
                masks |= {record.file.source: record.mask for _, record in records}
        if self.parts[0].is_annotated:
            self._describe_annotations(examples, lambda file: masks[file.source], {})

    def sampled_annotations(self, number: int) -> Iterator[parsing.Example]:
        for _, record in self.sampled_records(number):
            yield parsing.Example("", record.boxes, lambda one=record: one.mask, lambda one=record: one.data or b"")  # type: ignore[misc]

    def sampled_images(self) -> Iterator[bytes]:
        for _, (file, data, *_) in self.sampled_records(next(iter(self.shards.values())))[: base.SAMPLED_IMAGES]:
            if not file.problem:
                yield data or storage.at(file.container).read(file.container, file.offset, file.size)

    @property
    def side_files(self) -> list[str]:
        return [*super().side_files, *self.shards]

    def tasks(self, staging: Staging) -> Iterator[str]:
        return iter(self.shards)

    def origin(self, task: str) -> str:
        return "" if self.parts[0].is_annotated else task  # The index holds no annotations, so those are listed again.

    def scan(self, task: str, staging: Staging) -> Iterator[Rows]:
        number, start = self.shards[task], list(self.shards).index(task) * base.ROWS_PER_FILE
        with Copies(staging) as copies:
            staged = (self._staged(task, record, copies) for record in self.records(task, number))
            for chunk in base.chunks(staged, base.CHUNK_ROWS):
                records = [(task, record) for record, _ in chunk]
                listed = self.listed(number, self._items(number, records), [record.file for record, _ in chunk])
                if self.parts[number].is_annotated:
                    own = self.parsers[number].columns([_item(number, *one) for one in chunk])
                    listed = rows.put(listed, **own | {"annotation_file": ""})
                yield rows.put(listed, position=range(start, start := start + len(chunk)))

    def _staged(self, shard: str, record: Record, copies: Copies) -> tuple[Record, File]:
        """Copies a record's image and its mask to staging. Returns the record less its bytes, and the mask's file."""
        file = record.file._replace(stamp=rows.hash_bytes(self.containers[shard].encode()))
        if self.parts[self.shards[shard]].mask and not (record.mask or file.problem):
            file = file._replace(problem="it has no mask")
        mask = copies.add(File("", stamp=rows.hash_bytes(record.mask)), record.mask) if record.mask else File("")
        file = file if file.problem or record.data is None else copies.add(file, record.data)
        return record._replace(file=file, data=None, mask=b""), mask

    def read(self, table: Rows) -> Iterator[base.Image]:
        return archives.read_within(table)


def _item(number: int, record: Record, mask: File) -> Item:
    return Item(number, record.file.source, [] if record.boxes else [("", mask)], record.boxes)
