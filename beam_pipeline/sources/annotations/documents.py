"""Annotations in files that each describe many images, and name them."""

import abc
import collections
import dataclasses
import functools
import itertools
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from beam_pipeline.sources import base, words
from beam_pipeline.sources.annotations.reader import AnnotationSet, Pair, Reader
from beam_pipeline.sources.annotations.scope import Scope
from beam_pipeline.sources.files.tree import File, Tree
from beam_pipeline.sources.table import image_paths, table_files
from beam_pipeline.sources.table.image_paths import PathPattern
from shardmill.errors import ShardmillError
from shardmill.targets.boxes import BoxAnnotation

_ENTRIES_SAMPLED = 200
_DECODER = msgspec.msgpack.Decoder(BoxAnnotation)


class Entry(NamedTuple):
    """One image of a document, under the name that the document gives it."""

    name: str
    annotation: BoxAnnotation
    subset: str = ""
    group: str = ""


class Document(NamedTuple):
    """A file, and the patterns that lead from its names to images."""

    name: str
    patterns: list[PathPattern]
    sample: list[Pair]


@dataclasses.dataclass
class DocumentReader(Reader):
    """A format says how to get the `entries` of one document."""

    documents: dict[str, list[PathPattern]]

    @abc.abstractmethod
    def entries(self, tree: Tree, document: str) -> Iterator[Entry]:
        """Yields each image that a document names, once."""

    @property
    def places(self) -> list[str]:
        return list(self.documents)

    @property
    def folders(self) -> list[str]:
        return [pattern.folder for patterns in self.documents.values() for pattern in patterns]

    def choices(self) -> dict[str, Any]:
        return {"path_patterns": {name: tuple(patterns) for name, patterns in self.documents.items()}}

    def pairs(self, tree: Tree, files: Mapping[str, File]) -> Iterator[Pair]:
        find = file_finder(files)
        for document, patterns in self.documents.items():
            for name, annotation, subset, group in self.entries(tree, document):
                image = find(name, patterns) or f"{name} in {document}"
                yield Pair(
                    image, msgspec.msgpack.encode(annotation), subset or words.subset_in_path(document), group, document
                )

    def sampled(self, tree: Tree, pairs: list[Pair]) -> Iterator[tuple[str, Any]]:
        document, patterns = next(reversed(self.documents.items()))  # A held-out subset is usually the smallest.
        for entry in itertools.islice(self.entries(tree, document), _ENTRIES_SAMPLED):
            yield patterns[0].name(_relative(entry.name)), entry.annotation

    def parse(self, data: bytes) -> Any:
        return _DECODER.decode(data)


def file_finder(files: Mapping[str, File]) -> Callable[[str, list[PathPattern]], str | None]:
    """Returns a function from a name in a document, and that document's patterns, to one of the files."""
    spellings = {base.label_name(name): name for name in files if not name.isascii()}

    def find(name: str, patterns: list[PathPattern]) -> str | None:
        paths = (pattern.name(_relative(name)) for pattern in patterns)
        return next(filter(files.__contains__, (spellings.get(base.label_name(path), path) for path in paths)), None)

    return find


def tables(scope: Scope) -> Iterator[tuple[str, pa.Table]]:
    """Yields the name and the first chunk of each table that can be read."""
    for name in scope.documents((".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")):
        try:
            chunks = table_files.read(scope.sample.tree, name, scope.sample.options.table_encoding)
            for first in itertools.islice(filter(len, chunks), 1):
                if len(set(first.column_names)) == first.num_columns:
                    yield name, first
        except ShardmillError:
            if name == scope.chosen:
                raise


def _relative(name: str) -> str:
    """A document may have the absolute paths of another machine. A pattern drops their start."""
    return image_paths.tidy(name).rpartition("://")[2].lstrip("/")


def located(scope: Scope, name: str, subsets: Mapping[str, str], may_keep: bool = True) -> Document | None:
    """Finds the images of a document. `subsets` has each name in it, with its subset if it gives one."""
    folder = "" if scope.prefix else name[: name.rfind("/") + 1]
    search = image_paths.Search(scope.images, folder, words.subset_in_path(name))
    subsets = {_relative(value): subset for value, subset in subsets.items()}
    values = [value for value in subsets if search.has_seen(value)]
    patterns = image_paths.kept_or_guessed(
        scope.sample.spec.path_patterns.get(name, ()) if may_keep else (),
        lambda: [one._replace(folder=scope.prefix + one.folder) for one in search.path_patterns(values)],
        values,
        functools.partial(scope.sample.last.has_name_collisions, scope.sample.tree),
    )
    by_subset = collections.defaultdict(list)
    for value in values if patterns else ():
        subset = subsets[value] or words.subset_in_path(name)
        by_subset[subset].append(Pair(patterns[0].name(value), b"", subset))
    return Document(name, patterns, [pair for pairs in by_subset.values() for pair in pairs]) if patterns else None


def chosen(documents: list[Document], reader: DocumentReader) -> AnnotationSet | None:
    """Gives the reader the documents that describe different images. Those named for a subset are preferred."""
    owners: dict[str, Document] = {}
    rivals, is_tie, sample = [], False, []
    for document in sorted(
        documents, key=lambda one: (not words.subset_in_path(posixpath.basename(one.name)), one.name)
    ):
        taken = [owners[pair.image] for pair in document.sample if pair.image in owners]
        if len(taken) * 2 > len(document.sample):
            rivals.append(document.name)
            is_tie |= words.subset_in_path(document.name) == words.subset_in_path(taken[0].name)
            continue
        owners |= {pair.image: document for pair in document.sample}
        reader.documents[document.name] = document.patterns
        sample += document.sample
    choices = [next(iter(reader.documents)), *rivals] if is_tie else []
    return AnnotationSet(reader, sample, rivals, choices) if sample else None
