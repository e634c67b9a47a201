"""Parquet files that hold the images themselves, as Hugging Face writes them. Groups of rows are read in parallel."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.table import image_column, table_files
from beam_pipeline.sources.table.source import Piece, TableSource
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected

_IMAGES_AT_ONCE = 8


class ParquetImages(TableSource):
    """A row is named FILE#NUMBER, and that number is its `offset`. Listing does not touch the images."""

    def sampled_images(self) -> Iterator[bytes]:
        main = self.tables[0]
        with table_files.parquet(self.tree, main.files[0]) as file:
            yield from filter(
                None, image_column.image_bytes(next(file.iter_batches(base.SAMPLED_IMAGES, columns=[main.image]))[0])
            )

    def tasks(self, staging: Staging) -> Iterator[Piece]:
        for number, table in enumerate(self.tables):
            yield from (Piece(number, file, 0, None) for file in range(len(table.files)))

    def scan(self, task: Piece, staging: Staging) -> Iterator[Rows]:
        table = self.tables[task.table]
        name = table.files[task.file]
        with table_files.parquet(self.tree, name) as file:
            mean_size = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
            task = task._replace(where=mean_size // max(1, file.metadata.num_rows))
        for chunk in filter(len, self.chunks(table, name)):
            yield self._with_values(self._listed(task, chunk), task, chunk, staging)
            task = task._replace(start=task.start + len(chunk))

    def _files(self, task: Piece, chunk: pa.Table, own: list[File], labels: list[str]) -> list[File]:
        name = self.tables[task.table].files[task.file]
        stamp = rows.hash_bytes(self.containers[name].encode())
        return [File(row.source, task.where or 0, stamp, "", name, task.start + n) for n, row in enumerate(own)]

    def read(self, table: Rows) -> Iterator[base.Image]:
        columns = {name: one.image for one in self.tables for name in one.files}
        for name, places in itertools.groupby(rows.tuples(table, "container", "offset"), lambda place: place[0]):
            with table_files.parquet(self.tree, name) as file:
                sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
                starts = np.cumsum([0, *sizes]).tolist()
                images: Iterator[bytes | None] = iter(())
                at = end = 0
                for _, row in places:
                    if not at <= row < end:
                        group = int(np.searchsorted(starts, row, "right")) - 1
                        batches = file.iter_batches(_IMAGES_AT_ONCE, [group], [columns[name]], use_threads=False)
                        images = (image for batch in batches for image in image_column.image_bytes(batch[0]))
                        at, end = starts[group : group + 2]
                    image, at = next(itertools.islice(images, row - at, None)), row + 1
                    yield Rejected("its row holds no image, or only a path") if image is None else image
