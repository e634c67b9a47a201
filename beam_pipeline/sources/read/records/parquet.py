"""Parquet files that hold the images themselves, as Hugging Face writes them. Groups of rows are read in parallel."""

import itertools
from collections.abc import Iterator

import numpy as np

from beam_pipeline.sources import base
from beam_pipeline.sources.files import tree
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.fields import Fields, Finder
from beam_pipeline.sources.read.table import TableReader
from beam_pipeline.sources.tables import table_files
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected

NO_IMAGE = "its row holds no image, or only a path"
_IMAGES_AT_ONCE = 8


class ParquetReader(TableReader):
    """A row is named FILE#NUMBER, and that number is its `offset`. Listing does not touch the images."""

    images_are_files, joined_chunks = False, None

    def _survey(self) -> None:
        self.containers = {name: tree.version_at(self.files.tree.path(name)) for _, name in self.tables}
        super()._survey()

    def field_names(self, number: int, items: Fields) -> list[str]:
        schema = table_files.schema(self.files.tree, next(name for own, name in self.tables if own == number))
        return list(dict.fromkeys([*schema.names, *fields.names(items)]))

    def sampled_images(self) -> Iterator[bytes]:
        first = self.read(self.sample.slice(0, base.SAMPLED_IMAGES))
        return (image for image in first if isinstance(image, bytes))

    @property
    def joins(self) -> set[int]:
        return set()

    def tasks(self, staging: Staging) -> range:
        return range(len(self.tables))

    def scan(self, task: int, staging: Staging) -> Iterator[Rows]:
        with table_files.parquet(self.files.tree, self.tables[task][1]) as file:
            size = sum(file.metadata.row_group(number).total_byte_size for number in range(file.num_row_groups))
            mean_size = size // max(1, file.metadata.num_rows)
        for items in self.items(task):
            yield rows.put(self.rows_of(task, items, self.files_of(task, items)), size=mean_size)

    def files_of(self, table: int, items: Fields, *finders: Finder) -> list[File]:
        name = self.tables[table][1]
        stamp, numbers = rows.hash_bytes(self.containers[name].encode()), fields.row_numbers(items).tolist()
        return [File(f"{name}#{row}", 0, stamp, "", name, row) for row in numbers]

    def read(self, table: Rows) -> Iterator[base.Image]:
        columns = {name: self._source_of(number)[3] for number, (_, name) in enumerate(self.tables)}
        for name, places in itertools.groupby(rows.tuples(table, "container", "offset"), lambda place: place[0]):
            with table_files.parquet(self.files.tree, name) as file:
                sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
                starts = np.cumsum([0, *sizes]).tolist()
                images: Iterator[bytes | None] = iter(())
                at = end = 0
                for _, row in places:
                    if not at <= row < end:
                        group = int(np.searchsorted(starts, row, "right")) - 1
                        batches = file.iter_batches(_IMAGES_AT_ONCE, [group], [columns[name]], use_threads=False)
                        images = (image for batch in batches for image in table_files.image_bytes(batch[0]))
                        at, end = starts[group : group + 2]
                    image, at = next(itertools.islice(images, row - at, None)), row + 1
                    yield Rejected(NO_IMAGE) if image is None else image
