"""What a place that holds files must offer. Every name is literal, never a pattern."""

import abc
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import IO, NamedTuple, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Entry(NamedTuple):
    """A file or folder in a listing."""

    name: str
    size: int = 0
    stamp: int = 0  # Changes when the file does. 0 means unknown.
    is_folder: bool = False
    identity: int = 0  # Of a local file: changes when another file takes its name, even one of the same size and date.


class Range(NamedTuple):
    """Some consecutive bytes of a file."""

    path: str
    offset: int
    size: int


class Span(NamedTuple):
    """The names from `start` up to `stop`. An empty `stop` means to the end."""

    start: str
    stop: str

    def holds(self, name: str) -> bool:
        """Whether the name is one of them."""
        return self.start <= name and (name < self.stop or not self.stop)


EVERYTHING = Span("", "")


class Store(abc.ABC):
    """Every failure is an OSError. A passing one has been retried by the time it is raised."""

    @abc.abstractmethod
    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        """Returns a whole file, or up to `size` bytes from `offset` on."""

    @abc.abstractmethod
    def open(self, path: str) -> IO[bytes]:
        """Returns a seekable stream."""

    @abc.abstractmethod
    def stat(self, path: str) -> Entry | None:
        """Returns the file at `path`; None for a folder or for nothing."""

    @abc.abstractmethod
    def children(self, folder: str) -> Iterator[Entry]:
        """Yields what lies directly in a folder, in no order. A missing folder is empty."""

    @abc.abstractmethod
    def walk(self, folder: str, leave_out: str = "") -> Iterator[Entry]:
        """Yields every file at any depth, named relative to `folder`, except those in the folder `leave_out`."""

    @abc.abstractmethod
    def create(self, path: str, durable: bool = True) -> AbstractContextManager[IO[bytes]]:
        """Returns a file that appears whole when the block ends, or not at all. A durable one survives a power cut."""

    @abc.abstractmethod
    def compare_and_swap(self, path: str, expected: bytes | None, data: bytes) -> bool:
        """Atomically writes `data` if the file holds `expected`, or is absent for None. Returns whether it did."""

    @abc.abstractmethod
    def link(self, source: str, target: str) -> None:
        """Makes `target` a copy of `source` without moving the bytes through this machine, if possible."""

    @abc.abstractmethod
    def delete(self, path: str) -> None:
        """Deletes one file, if it is there."""

    @abc.abstractmethod
    def delete_within(self, folder: str, chosen: Callable[[str], object]) -> None:
        """Deletes the files whose relative names are chosen, and folders left empty. Follows no link."""

    @abc.abstractmethod
    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Works as `map` does, but overlaps a bounded number of calls where requests have latency."""

    def spans(self, folder: str) -> list[Span]:
        """Returns ranges of names that hold all the files below a folder, if they can be listed apart cheaply."""
        return []

    def walk_span(self, folder: str, leave_out: str, span: Span) -> Iterator[Entry]:
        """Yields what `walk` gives within one span."""
        return (entry for entry in self.walk(folder, leave_out) if span.holds(entry.name))

    def names(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Yields the name of each of the `children`, and whether it is a folder. This may be faster."""
        return ((entry.name, entry.is_folder) for entry in self.children(folder))

    def expect(self, ranges: Iterable[Range]) -> None:  # noqa: B027
        """Hints that these bytes are about to be read. It never fails."""

    def read_ranges(self, ranges: Iterable[Range]) -> list[bytes]:
        """Returns the bytes of each range, in the order given."""
        return list(self.each(lambda where: self.read(*where), ranges))

    def read_if_present(self, path: str) -> bytes | None:
        """Returns a whole file, or None if there is none."""
        try:
            return self.read(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
