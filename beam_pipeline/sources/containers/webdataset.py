"""WebDataset shards: tar files in which the neighbours `17.jpg` and `17.cls` or `17.json` are one record."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from beam_pipeline.sources.containers.shards import Record, ShardSource
from beam_pipeline.sources.evidence import Evidence
from beam_pipeline.sources.files import archives, tree
from shardmill.images import image_names

_SHARD = re.compile(r"\.(tar|tgz|tar\.gz)$", re.IGNORECASE)
_NUMBERED = re.compile(r"[0-9]{3,}\.t[a-z.]+$")
_LABEL_KEYS = ("cls", "class", "label", "class_name", "category")
_MOST_NOTE_BYTES = 1 << 20
_MEMBERS_LOOKED_AT = 20


class WebDataset(ShardSource):
    """A label is a member such as `17.cls`, or a key of `17.json`."""

    kind, format_name = "webdataset", "WebDataset"

    def records(self, shard: str) -> Iterator[Record]:
        members = (one for one in archives.members(self.tree.path(shard)) if _is_part_of_a_record(one))
        for _, together in itertools.groupby(members, lambda member: _key_and_field(member.file.source)[0]):
            if record := self._record(shard, together):
                yield record

    def _record(self, shard: str, members: Iterable[archives.Member]) -> Record | None:
        image, data = None, None
        fields: dict[str, Any] = {}
        for file, content in members:
            field = _key_and_field(file.source)[1]
            if image_names.extension(file.source) not in image_names.IMAGE_EXTENSIONS:
                text = content().decode(errors="replace").strip() if file.size <= _MOST_NOTE_BYTES else ""
                fields |= _json_fields(text) if field == "json" else {field: text}
            elif image is None or "." in _key_and_field(image.source)[1]:  # 17.jpg comes before 17.mask.png.
                image = file
                if file.size > image_names.MAX_FILE_BYTES:
                    image = file._replace(reason=f"it is over {image_names.MAX_FILE_BYTES:,} bytes")
                data = None if image.container or image.reason else content()
        if image is None:
            return None
        labels = (fields.get(key) for key in ([self.label_key] if self.label_key else _LABEL_KEYS))
        label = next(
            (str(label) for label in labels if isinstance(label, str | int) and label not in ("", -1, "-1")), ""
        )
        return Record(image._replace(source=tree.as_utf8(f"{shard}/{image.source}")), data, label, list(fields))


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


def find(evidence: Evidence) -> WebDataset | None:
    """Returns the shards of this input. A tar of folders is not one: it is read as the folders would be."""
    shards = evidence.containers(_SHARD)
    if not shards:
        return None
    first = next(iter(shards))
    members = filter(_is_part_of_a_record, archives.members(evidence.tree.path(first)))
    names = [member.file.source for member in itertools.islice(members, _MEMBERS_LOOKED_AT)]
    keys = [_key_and_field(name)[0] for name in names]
    has_images = any(image_names.extension(name) in image_names.IMAGE_EXTENSIONS for name in names)
    has_pairs = sum(key == following for key, following in itertools.pairwise(keys)) * 3 > len(keys)
    is_marked = _NUMBERED.search(first) or evidence.options.label_column or any(name.endswith(".cls") for name in names)
    return WebDataset.from_shards(evidence, shards).checked() if has_images and has_pairs and is_marked else None
