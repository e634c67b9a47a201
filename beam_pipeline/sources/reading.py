"""Fetches the bytes that rows stand for, whether each is a file of its own or lies inside a container."""

import itertools
import posixpath
from collections.abc import Iterator

from beam_pipeline.sources.base import Image, NotAnImage, chunks
from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import Rejected
from shardmill.images import image_files
from shardmill.storage import Range

_FILES_ANNOUNCED = 128


def read_files(root: str, table: Rows, others_may_be_there: bool) -> Iterator[Image]:
    """Reads the files that the rows name, overlapping the requests where that helps."""

    def read(row: tuple[str, int]) -> Image:
        path, size = row
        try:
            if others_may_be_there and not image_files.looks_like_image(path):
                return NotAnImage()
            return image_files.read(path, size)
        except Rejected as reason:
            return reason

    def announced() -> Iterator[tuple[str, int]]:
        for chunk in chunks(files, _FILES_ANNOUNCED):
            store.expect(Range(path, 0, size) for path, size in chunk)
            yield from chunk

    files = [(locate(root, source), size) for source, size in rows.tuples(table, "source", "size")]
    store = storage.at(files[0][0])
    return store.each(read, announced())


def locate(root: str, source: str) -> str:
    """The full path of a source, which may be absolute or may lead out of `root`."""
    while source.startswith("../") and storage.is_remote(root):  # An object's name is literal.
        root, source = posixpath.dirname(root), source[3:]
    return source if source.startswith(("/", "gs://")) else f"{root}/{source}"


def read_within(table: Rows) -> Iterator[bytes]:
    """Reads `size` bytes at each row's `offset` in its `container`. A container that was cut short gives fewer."""
    for path, places in itertools.groupby(rows.tuples(table, "container", "offset", "size"), lambda row: row[0]):
        with storage.at(path).open(path) as file:
            for _, offset, size in places:
                file.seek(offset)
                yield file.read(size)
