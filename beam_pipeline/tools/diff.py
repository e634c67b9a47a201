"""`diff`: what differs between two versions. Their indexes are joined through temporary files, in bounded memory."""

import collections
import heapq
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from beam_pipeline.sources.base import chunks
from beam_pipeline.staging import rows
from shardmill.format import index
from shardmill.format.manifest import Dataset
from shardmill.targets import TARGETS
from shardmill.text import printable

KINDS = ("added", "removed", "changed", "relabelled", "moved", "renamed")
PARTITION_ROWS = 100_000


class Record(NamedTuple):
    """A row of the old or the new index."""

    is_new: bool
    source: str
    digest: str
    label: str
    split: str
    group: str
    payload_hash: int
    values_hash: int


class Change(NamedTuple):
    """One difference. A record may have several, such as a new name and a new label."""

    change: str
    source: str
    before: str = ""
    after: str = ""


def changes(old: Dataset, new: Dataset) -> Iterator[Change]:
    """Yields every difference, in no particular order. Records are paired by their image, and else by their name."""
    count = math.ceil((old.manifest.records + new.manifest.records) / PARTITION_ROWS) or 1
    records = (record for is_new, dataset in ((False, old), (True, new)) for record in _records(dataset, is_new, new))
    with tempfile.TemporaryDirectory() as folder:
        by_picture, by_name = (_Partitions(Path(folder, key), key, count) for key in ("digest", "source"))
        by_picture.add(records)
        for partition in by_picture:
            same_name, others = _paired(partition, lambda one: (one.digest, one.source))
            renamed, others = _paired(others, lambda one: one.digest)
            yield from (change for pair in (*same_name, *renamed) for change in _differences(*pair))
            by_name.add(others)
        for partition in by_name:
            edited, others = _paired(partition, lambda one: one.source)
            yield from (change for pair in edited for change in _differences(*pair))
            for one in others:
                place = ", ".join(filter(None, (one.label, one.split)))
                yield Change("added", one.source, after=place) if one.is_new else Change("removed", one.source, place)


def _records(dataset: Dataset, is_new: bool, named_as: Dataset) -> Iterator[Record]:
    """Yields a version's records, under the names that they would have in the version `named_as`."""
    describe, ours, theirs = TARGETS[dataset.manifest.target].describe, _prefixes(dataset), _prefixes(named_as)
    renamed = {own: theirs[path] for path, own in ours.items() if path in theirs}
    for table in index.records(dataset, Record._fields[1:]):
        for source, digest, label, *others in rows.tuples(table, *table.column_names):
            prefix = source[: source.find("/") + 1] if len(ours) > 1 else ""
            yield Record(is_new, renamed.get(prefix, prefix) + source[len(prefix) :], digest, describe(label), *others)


def _prefixes(dataset: Dataset) -> dict[str, str]:
    """Returns what the names of each input's records begin with, by the input's path. That depends on the others."""
    info = dataset.manifest.source_info
    return {one.path: f"{name}/" for name, one in info.inputs.items()} or {info.path: ""}


class _Partitions:
    """Files in which records with an equal value of the field `key` lie together."""

    def __init__(self, folder: Path, key: str, count: int) -> None:
        folder.mkdir()
        self._folder, self._key, self._count = folder, key, count

    def add(self, records: Iterable[Record]) -> None:
        for chunk in chunks(records, PARTITION_ROWS):
            packed = collections.defaultdict(list)
            for record in chunk:
                packed[rows.hash_bytes(getattr(record, self._key).encode()) % self._count].append(msgpack.packb(record))
            for number, pieces in packed.items():
                with open(self._folder / str(number), "ab") as file:
                    file.writelines(pieces)

    def __iter__(self) -> Iterator[list[Record]]:
        for path in sorted(self._folder.iterdir()):
            with open(path, "rb") as file:
                yield sorted(map(Record._make, msgpack.Unpacker(file)))


def _paired(records: list[Record], key: Callable[[Record], object]) -> tuple[list[tuple[Record, Record]], list[Record]]:
    """Returns pairs of an old and a new record with one key, and the records that are left."""
    sides: dict[object, tuple[list[Record], list[Record]]] = collections.defaultdict(lambda: ([], []))
    for record in records:
        sides[key(record)][record.is_new].append(record)
    pairs, left = list[tuple[Record, Record]](), []
    for old, new in sides.values():
        pairs += zip(old, new, strict=False)
        left += old[len(new) :] + new[len(old) :]
    return pairs, left


def _differences(old: Record, new: Record) -> Iterator[Change]:
    for kind, field in (("renamed", "source"), ("relabelled", "label"), ("moved", "split")):
        if getattr(old, field) != getattr(new, field):
            yield Change(kind, new.source, getattr(old, field), getattr(new, field))
    parts = {
        "digest": "image",
        "payload_hash": "stored image",
        "values_hash": "columns or annotation",
        "group": "group",
    }
    if differing := [name for field, name in parts.items() if getattr(old, field) != getattr(new, field)]:
        yield Change("changed", new.source, after=f"its {differing[0]}")


def summary(found: Iterable[Change], head: int) -> dict[str, Any]:
    """Returns the `counts` of each kind, and as `examples` the first `head` of each by name."""
    counts, examples = dict.fromkeys(KINDS, 0), {kind: list[Change]() for kind in KINDS}
    for chunk in chunks(found, PARTITION_ROWS):
        for kind in KINDS:
            own = [change for change in chunk if change.change == kind]
            counts[kind] += len(own)
            examples[kind] = heapq.nsmallest(head, examples[kind] + own)
    return {"counts": counts, "examples": [change._asdict() for kind in KINDS for change in examples[kind]]}


def as_text(found: dict[str, Any]) -> str:
    """Returns a summary as text for the terminal."""
    lines = []
    for kind, count in found["counts"].items():
        shown = [one for one in found["examples"] if one["change"] == kind]
        lines += [f"{kind.capitalize()}: {count:,}"] if count else []
        lines += [f"  {one['source']} ({' -> '.join(filter(None, (one['before'], one['after'])))})" for one in shown]
        lines += [f"  and {count - len(shown):,} more, which --csv lists"] if count > len(shown) else []
    return "\n".join(map(printable, lines)) or "The two versions have the same records."
