"""`restore`: records back to image files."""

import re
from collections.abc import Iterator

from beam_pipeline.sources.folder.name_labels import INDEX_LABEL
from beam_pipeline.tools.records import RecordFiles
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.format import examples
from shardmill.format.examples import Features
from shardmill.images import decoding, pictures
from shardmill.images.options import ImageOptions
from shardmill.targets import AnnotatedTarget

_QUALITY = 95
_MOST_LABEL_BYTES = 200
_UNSAFE = re.compile(r"[/\\\x00-\x1f]|^\.")


def restore(records: RecordFiles, folder: str, extension: str, layout: str, overwrite: bool) -> int:
    """Returns how many images were written. Boxes and masks go in files beside them."""
    folder = storage.normalise(folder)
    store = storage.at(folder)
    if not overwrite and (existing := {entry.name for entry in store.walk(folder)}):
        # Checked first, so that a refusal leaves nothing half done.
        names = (one for named in _named(records, extension, layout) for one in (named[0], *_sidecars(records, *named)))
        for name in names:
            if name in existing:
                raise ShardmillError(
                    f"{folder}/{name} exists. Give an empty folder, or --overwrite. Nothing was written."
                )

    def write(named: tuple[str, Features]) -> None:
        name, features = named
        try:
            data = _file(features, "jpeg" if extension == "jpg" else "png")
        except Rejected as reason:
            raise ShardmillError(f"The record for {name} cannot be restored: {reason}.") from None
        for path, content in {name: data, **_sidecars(records, name, features)}.items():
            with store.create(storage.join(folder, path), durable=False) as file:
                file.write(content)

    return sum(1 for _ in store.each(write, _named(records, extension, layout)))


def _named(records: RecordFiles, extension: str, layout: str) -> Iterator[tuple[str, Features]]:
    first_numbers = records.dataset.manifest.source_info.first_numbers if records.dataset else {}
    taken: set[tuple[int, str]] = set()
    spare = records.dataset.manifest.records if records.dataset else 0
    for position, features in enumerate(records):
        label = (
            "image" if isinstance(records.target, AnnotatedTarget) else _safe(records.label(features) or "unlabelled")
        )
        own = _own_number(features, first_numbers) if records.dataset else None
        index = position if own is None else own
        # Folded, as many disks do not tell `Cat` from `cat`.
        while (index, label.casefold()) in taken:
            index, spare = spare, spare + 1
        taken.add((index, label.casefold()))
        yield f"{label}/{index}.{extension}" if layout == "folders" else f"{index}-{label}.{extension}", features


def _sidecars(records: RecordFiles, name: str, features: Features) -> dict[str, bytes]:
    stem = name.rpartition(".")[0]
    return {stem + ending: content for ending, content in records.target.sidecars(features).items()}


def _own_number(features: Features, first_numbers: dict[str, int]) -> int | None:
    source = features["source"][0].decode()
    file, _, number = source.rpartition("#")
    if file in first_numbers:
        return first_numbers[file] + int(number)
    match = INDEX_LABEL.search(source)
    return int(match[0].lstrip("/").partition("-")[0]) if match else None


def _safe(label: str) -> str:
    """Returns a single, visible name, so that a label such as `../x` stays inside the folder."""
    return _UNSAFE.sub("_", label).encode()[:_MOST_LABEL_BYTES].decode(errors="ignore")


def _file(features: Features, encoding: str) -> bytes:
    image = examples.image(features)
    if not isinstance(image, bytes):
        return pictures.encode(image, encoding, _QUALITY)
    if encoding == "jpeg" and image.startswith(decoding.JPEG_START):
        return image
    return pictures.prepare(image, ImageOptions(encoding=encoding, quality=_QUALITY)).payload
