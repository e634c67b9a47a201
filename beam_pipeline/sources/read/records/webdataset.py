"""WebDataset shards: tar files in which the neighbours `17.jpg` and `17.cls` or `17.json` are one record."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from beam_pipeline.sources import base, words
from beam_pipeline.sources.files import archives, tree
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.read.records.shards import Record, ShardReader, field_of
from beam_pipeline.sources.recipe.parts import Part
from shardmill.images import image_names

SHARD = re.compile(r"\.(tar|tgz|tar\.gz)$", re.IGNORECASE)
_MOST_NOTE_BYTES = 1 << 20
_NOT_THE_PHOTO = words.MASKS | {"seg", "depth", "normal", "normals", "thumb", "thumbnail", "edge", "edges", "alpha"}


class WebDatasetReader(ShardReader):
    """A field is a member such as `17.cls`, or a key of `17.json`."""

    kind = "webdataset"

    def records(self, shard: str, number: int) -> Iterator[Record]:
        samples = itertools.groupby(members(self.files.tree.path(shard)), lambda one: key_and_field(one.file.source)[0])
        return filter(None, (_record(shard, self.parts[number], together) for _, together in samples))


def members(path: str) -> Iterator[archives.Member]:
    """Yields the members of a shard that are parts of records."""
    for member in archives.members(path):
        if (name := member.file.source) and not (name.endswith("/") or image_names.is_hidden(name)):
            yield member


def key_and_field(name: str) -> tuple[str, str]:
    """Splits a member's name into its sample's key and its field, at the first dot of the file's own name."""
    folder, _, own = name.rpartition("/")
    key, _, field = own.partition(".")
    return f"{folder}/{key}", field.lower()


def _record(shard: str, part: Part, together: Iterable[archives.Member]) -> Record | None:
    images: dict[str, tuple[File, bytes | None]] = {}
    fields: dict[str, list[str]] = {}
    wanted, of_mask, mask = field_of(part.image), field_of(part.mask), b""
    for file, content in together:
        field = key_and_field(file.source)[1]
        if not image_names.has_image_extension(file.source):
            text = base.text_of(content(), "replace").strip() if file.size <= _MOST_NOTE_BYTES else ""
            fields |= _fields(field, text)
            continue
        fields |= {name: [] for name in _spellings(field) if name not in fields}
        if file.size > image_names.MAX_FILE_BYTES:
            file = file._replace(problem=f"it is over {image_names.MAX_FILE_BYTES:,} bytes")
        if of_mask in _spellings(field):
            mask = b"" if file.problem else content()
        else:
            images[field] = file, None if file.container or file.problem else content()
    if not images:
        return None
    main, *others = sorted(images, key=lambda field: _rank(field, wanted))
    image, data = images[main]
    if wanted and wanted not in _spellings(main):
        image = image._replace(problem=f"its sample has no image called {wanted}")
    return Record(image._replace(source=tree.as_utf8(f"{shard}/{image.source}")), data, fields, others, mask=mask)


def _spellings(field: str) -> list[str]:
    """An image such as `17.left.jpg` may be named with its extension or without."""
    return list(filter(None, [field, field.rpartition(".")[0]]))


def _rank(field: str, wanted: str | None) -> tuple[bool, ...]:
    """Returns a sort key that puts the photo first among a sample's images: 17.jpg comes before 17.mask.png."""
    is_another = bool(words.tokens(field) & _NOT_THE_PHOTO)
    return wanted not in _spellings(field), is_another, "." in field, field.endswith("png")


def _fields(field: str, text: str) -> dict[str, list[str]]:
    if field != "json":
        are_several = field == "cls" and re.fullmatch(r"[0-9]+([\s,]+[0-9]+)+", text)
        return {field: re.findall("[0-9]+", text) if are_several else [text]}
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return {key: _texts(value) for key, value in (found if isinstance(found, dict) else {"json": found}).items()}


def _texts(value: Any) -> list[str]:
    return [str(one) for one in (value if isinstance(value, list) else [value]) if isinstance(one, str | int | float)]
