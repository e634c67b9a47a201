"""The files below one root. This class reads a disk or a bucket, and `ArchiveTree` does the same for archives."""

import contextlib
import dataclasses
import functools
import io
import math
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from beam_pipeline.sources import base
from beam_pipeline.sources.files import sampling
from beam_pipeline.sources.files.patterns import Pattern
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import FileRow
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.format import file_stamps
from shardmill.images import image_files, image_names
from shardmill.storage import Range, Span

_MOST_TASKS = 128
_FILES_ANNOUNCED = 128


class NotText(ShardmillError):
    """A file is not in the encoding that it was opened with."""


class File(NamedTuple):
    """A file, as the columns of its ListedRow. A name that ends in a slash is a folder's."""

    source: str
    size: int = 0
    stamp: int = 0
    problem: str = ""
    container: str = ""
    offset: int = 0
    packed_size: int = 0


class Walk(NamedTuple):
    """A task: some folders to list, with or without the folders inside them, a span of one folder, or one archive."""

    folders: list[str]
    deep: bool = False
    archive: str = ""
    span: Span | None = None


@dataclasses.dataclass
class Tree:
    """Names are relative to `root`. The folder `output` is never part of the tree."""

    root: str
    output: str
    opens_files: bool = dataclasses.field(default=True, kw_only=True)  # Whether its sample may look into any.

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the sample out of the pickle, and so out of the job graph."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def containers(self) -> dict[str, str]:
        """The archives that hold the files, each with its size and stamp."""
        return {}

    @functools.cached_property
    def top(self) -> sampling.Folder:
        """A bounded look at the tree."""
        return sampling.at_folder(self.root, self.output, self.opens_files)

    @functools.cached_property
    def _remembered(self) -> dict[str, Any]:
        return {}

    def once(self, key: object, look: Callable[[], base.T]) -> base.T:
        """Returns what a look at the start of a file gave. Detection asks for that several times."""
        if repr(key) not in self._remembered:
            self._remembered[repr(key)] = look()
        return self._remembered[repr(key)]

    def path(self, name: str) -> str:
        """Returns the full path of a name, which may be absolute or may lead out of the root."""
        root = self.root
        while name.startswith("../") and storage.is_remote(root):  # An object's name is literal.
            root, name = posixpath.dirname(root), name[3:]
        return name if storage.is_absolute(name) else f"{root}/{name}".removesuffix("/")

    def walks(self, tops: list[str]) -> Iterator[Walk]:
        """Yields tasks that together list every file.

        Each folder directly inside one of `tops` may go to another task. With a folder, `tops` has those above it, up
        to the one that is to be listed.
        """
        store, outermost = storage.at(self.root), [top for top in tops if not any(lies_in(top, one) for one in tops)]
        if spans := [Walk([top], span=span) for top in outermost for span in store.spans(self.path(top))]:
            yield from spans
            return
        yield from (Walk([top]) for top in tops)
        folders = [
            f"{top}{name}/"
            for top in tops
            for name, is_folder in store.names(self.path(top))
            if is_folder and f"{top}{name}/" not in tops
        ]
        size = max(1, math.ceil(len(folders) / _MOST_TASKS))
        yield from (Walk(chunk, deep=True) for chunk in base.chunks(folders, size))

    def files(self, walk: Walk, staging: Staging) -> Iterator[File]:
        """Yields the folders of a task, and their files. A hidden folder is not entered."""
        store = storage.at(self.root)
        if walk.span:
            yield from self._in_span(walk.folders[0], walk.span)
            return
        for folder in walk.folders:
            path = self.path(folder)
            if path == self.output:
                continue
            yield File(folder)
            if not is_hidden(folder):
                entries = store.walk(path, self.output) if walk.deep else store.children(path)
                yield from (
                    File(folder + one.name, one.size, file_stamps.of(one)) for one in entries if not one.is_folder
                )

    def names_under(self, folder: str) -> Iterator[str]:
        """Yields the name of each file at any depth of a folder."""
        return (folder + entry.name for entry in storage.at(self.root).walk(self.path(folder), self.output))

    def matching(self, pattern: Pattern) -> Iterator[str]:
        """Yields the name of each visible file that a pattern matches."""
        if pattern.literal is not None:
            return (file.source for file in self.find([pattern.literal]) if file)
        names = (name for name in self.names_under(pattern.folder) if pattern.match(name) is not None)
        return (name for name in names if not image_names.is_hidden(name.removeprefix(pattern.folder)))

    def loose_names(self) -> Iterator[str]:
        """Yields the files that lie beside the archives of a folder of archives. No `walk` lists those."""
        return iter(())

    def _in_span(self, top: str, span: Span) -> Iterator[File]:
        """Yields the files in a range of a bucket's names, and each folder before its first file."""
        last_folder = None
        for name, size, stamp, *_ in storage.at(self.root).walk_span(self.path(top), self.output, span):
            name = top + name
            if "//" in f"/{name}":
                shown = posixpath.basename(self.root) + "/" + name if name.startswith("/") else name
                yield File(shown, problem="its name has a doubled slash, which leaves its folder in doubt; rename it")
                continue
            folder = base.folder_of(name)
            if folder != last_folder and not image_names.is_hidden(folder):
                yield File(last_folder := folder)
            yield File(name, size, stamp)

    def find(self, names: list[str]) -> list[File | None]:
        """Returns the file of each name, if there is one."""

        def one(name: str) -> File | None:
            path = self.path(name)
            entry = storage.at(path).stat(path) if name and "\0" not in name else None
            return File(name, entry.size, file_stamps.of(entry)) if entry else None

        return list(storage.at(self.path(names[0])).each(one, names)) if names else []

    def open(self, name: str) -> IO[bytes]:
        """Returns a seekable stream of one file, such as a table."""
        return storage.at(self.path(name)).open(self.path(name))

    @contextlib.contextmanager
    def open_text(self, name: str, encoding: str = "utf-8") -> Iterator[IO[str]]:
        """Returns a file as text. One in another encoding raises NotText when it is read."""
        with self.open(name) as file:
            try:
                yield io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")
            except UnicodeError as error:
                raise NotText(
                    f"{self.path(name)} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, such "
                    "as --table_encoding=cp1252 for Excel's CSV or --table_encoding=utf-16 for its Unicode text."
                ) from None

    def start_of(self, name: str, size: int = image_names.MAX_FILE_BYTES) -> bytes:
        """Returns up to `size` bytes of a regular file. It is empty if that cannot be read."""
        with contextlib.suppress(OSError, ShardmillError):
            if self.containers or self.find([name])[0]:
                with self.open(name) as file:
                    return file.read(size)
        return b""

    def sampled_images(self, names: list[str]) -> Iterator[bytes]:
        """Yields the files of a few of these images."""
        return filter(None, map(self.start_of, base.sample_evenly(names, base.SAMPLED_IMAGES)))

    def is_image(self, name: str) -> bool:
        """Whether a file is an image, by its extension or else by its first bytes."""
        return image_files.looks_like_image(self.path(name))

    def read(self, table: Rows, others_may_be_there: bool) -> Iterator[base.Image]:
        """Reads the files that the rows name, overlapping the requests where that helps."""

        def read(file: tuple[str, int]) -> base.Image:
            path, size = file
            try:
                if others_may_be_there and not image_files.looks_like_image(path):
                    return base.NotAnImage()
                return image_files.read(path, size)
            except Rejected as reason:
                return reason

        def announced() -> Iterator[tuple[str, int]]:
            for chunk in base.chunks(files, _FILES_ANNOUNCED):
                store.expect(Range(path, 0, size) for path, size in chunk)
                yield from chunk

        files = [(self.path(source), size) for source, size in rows.tuples(table, "source", "size")]
        store = storage.at(files[0][0])
        return store.each(read, announced())


def columns(files: Iterable[File]) -> dict[str, tuple[Any, ...]]:
    """Returns files as columns for `ListedRow.new`."""
    return dict(zip(File._fields, zip(*files, strict=True), strict=True))


def as_rows(files: Sequence[File]) -> Rows:
    """Returns files as FileRows."""
    return FileRow.new(len(files), **columns(files) if files else {})


def from_rows(table: Rows) -> Iterator[File]:
    """Yields the file of each FileRow or ListedRow."""
    return map(File._make, rows.tuples(table, *File._fields))


def is_hidden(name: str) -> bool:
    """Whether a name is hidden, though it may begin by leaving its tree."""
    return image_names.is_hidden(name.replace("../", ""))


def lies_in(folder: str, other: str) -> bool:
    """Whether one folder of a tree lies inside another, at any depth."""
    return folder != other and folder.startswith(other) and not folder.removeprefix(other).startswith("../")


def with_those_above(folders: Iterable[str], outermost: Iterable[str]) -> list[str]:
    """Returns the `tops` for listing the outermost folders, in which these other ones may be crowded."""
    above = {one[: place + 1] for one in folders for place, letter in enumerate(one) if letter == "/"}
    return sorted({top for outer in outermost for top in [outer, *(one for one in above if lies_in(one, outer))]})


def file_version(entry: storage.Entry) -> str:
    """Returns a file's size and stamp as text, which changes when the file does."""
    return f"{entry.size}-{entry.stamp}"


def version_at(path: str) -> str:
    """Returns the `file_version` of the file at a path, or nothing if there is none."""
    entry = storage.at(path).stat(path)
    return file_version(entry) if entry else ""


def is_utf8(name: str) -> bool:
    """Whether a name can be stored as it is."""
    return name.isascii() or as_utf8(name) == name


def as_utf8(name: str) -> str:
    """Returns a name with the bytes that are not UTF-8 spelled out."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
