"""WebDataset shards: tar files in which the neighbours `17.jpg` and `17.cls` or `17.json` are one record."""

import itertools
import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

from beam_pipeline.sources import base, words
from beam_pipeline.sources.containers.shards import Record, ShardSource
from beam_pipeline.sources.files import archives, tree
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.input_sample import InputSample
from shardmill import storage
from shardmill.images import image_names

_SHARD = re.compile(r"\.(tar|tgz|tar\.gz)$", re.IGNORECASE)
_NUMBERED = re.compile(r"[0-9]{3,}\.t[a-z.]+$")
_LABEL_KEYS = ("cls", "class", "label", "class_name", "category", "labels", "tags")
_MOST_NOTE_BYTES = 1 << 20
_MEMBERS_LOOKED_AT = 20
_NOT_THE_PHOTO = words.MASKS | {"seg", "depth", "normal", "normals", "thumb", "thumbnail", "edge", "edges", "alpha"}


class WebDataset(ShardSource):
    """A label is a member such as `17.cls`, or a key of `17.json`."""

    kind, format_name = "webdataset", "WebDataset"
    supported_flags = ("label_column", "path_column")
    image_field: str | None = None  # The value of --path_column.

    def records(self, shard: str) -> Iterator[Record]:
        members = (one for one in archives.members(self.tree.path(shard)) if _is_part_of_a_record(one))
        for _, together in itertools.groupby(members, lambda member: _key_and_field(member.file.source)[0]):
            if record := self._record(shard, together):
                yield record

    def _record(self, shard: str, members: Iterable[archives.Member]) -> Record | None:
        images: dict[str, tuple[File, bytes | None]] = {}
        fields: dict[str, Any] = {}
        for file, content in members:
            field = _key_and_field(file.source)[1]
            if not image_names.has_image_extension(file.source):
                text = content().decode(errors="replace").strip() if file.size <= _MOST_NOTE_BYTES else ""
                fields |= _json_fields(text) if field == "json" else {field: text}
                continue
            if file.size > image_names.MAX_FILE_BYTES:
                file = file._replace(problem=f"it is over {image_names.MAX_FILE_BYTES:,} bytes")
            images[field] = file, None if file.container or file.problem else content()
        if not images:
            return None
        main, *others = sorted(images, key=self._rank)
        image, data = images[main]
        if self.image_field and self._rank(main)[0]:
            image = image._replace(problem=f"its sample has no image called {self.image_field}")
        image = image._replace(source=tree.as_utf8(f"{shard}/{image.source}"))
        return Record(image, data, self._labels(fields), list(fields), others)

    def _rank(self, field: str) -> tuple[bool, ...]:
        """Returns a sort key that puts the photo first among a sample's images: 17.jpg comes before 17.mask.png."""
        is_asked_for = self.image_field in (field, field.rpartition(".")[0])
        return not is_asked_for, bool(words.tokens(field) & _NOT_THE_PHOTO), "." in field, field.endswith("png")

    def _labels(self, fields: dict[str, Any]) -> list[str]:
        for key in [self.label_key] if self.label_key else _LABEL_KEYS:
            values = value if isinstance(value := fields.get(key), list) else [value]
            labels = [
                str(one) for one in values if isinstance(one, str | int | float) and str(one) not in self._no_label
            ]
            if len(labels) == 1 and key == "cls" and re.fullmatch(r"[0-9]+([\s,]+[0-9]+)+", labels[0]):
                labels = re.findall("[0-9]+", labels[0])
            if labels:
                names = self.class_names[""] if key in _LABEL_KEYS else {}  # They do not name another field's numbers.
                return [names.get(label, label) for label in labels]
        return []


def _is_part_of_a_record(member: archives.Member) -> bool:
    name = member.file.source
    return bool(name) and not (name.endswith("/") or image_names.is_hidden(name))


def _key_and_field(name: str) -> tuple[str, str]:
    """Splits a member's name into its sample's key and its field, at the first dot of the file's own name."""
    folder, _, own = name.rpartition("/")
    key, _, field = own.partition(".")
    return f"{folder}/{key}", field.lower()


def _json_fields(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {"json": value}


def find(sample: InputSample) -> WebDataset | None:
    """Returns the shards of this input. A tar of folders is not one: it is read as the folders would be."""
    shards = sample.containers(_SHARD)
    if not shards:
        return None
    first = next(iter(shards))
    members = filter(_is_part_of_a_record, archives.members(sample.tree.path(first)))
    names = [member.file.source for member in itertools.islice(members, _MEMBERS_LOOKED_AT)]
    keys = [_key_and_field(name)[0] for name in names]
    has_images = any(image_names.has_image_extension(name) for name in names)
    has_pairs = sum(key == following for key, following in itertools.pairwise(keys)) * 3 > len(keys)
    is_marked = _NUMBERED.search(first) or sample.options.label_column or any(name.endswith(".cls") for name in names)
    if not (has_images and has_pairs and is_marked):
        return None
    source = WebDataset.from_shards(sample, shards)
    source.image_field = sample.options.path_column
    # A dataset that began with numbers as its labels keeps them.
    is_numbered = sample.spec.kind == source.kind and not sample.spec.class_names[""]
    class_names, warnings = base.distinct_class_names({} if is_numbered else _class_names(sample, first))
    source.class_names = {"": class_names}
    source.warn(*warnings)
    return source.checked()


def _class_names(sample: InputSample, shard: str) -> dict[str, str]:
    """Returns the names by number, from a `classnames.txt` beside a shard or in the folder above."""
    folder = posixpath.dirname(sample.tree.path(shard))
    for place in (folder, *([posixpath.dirname(folder)] if words.subset(posixpath.basename(folder)) else [])):
        if lines := sample.text_at(storage.join(place, "classnames.txt")).splitlines():
            return {str(number): line for number, line in enumerate(lines) if line.strip()}
    return {}
