"""`restore`: records back to image files."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from beam_pipeline.sources.recipe import regexes
from beam_pipeline.tools.detector_layouts import LAYOUTS
from beam_pipeline.tools.records import RecordFiles, dataset_files
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError, UsageError
from shardmill.format import examples
from shardmill.format.examples import Features
from shardmill.images import decoding, image_names, pictures
from shardmill.images.options import ImageOptions
from shardmill.targets import AnnotatedTarget
from shardmill.text import abbreviate

_QUALITY = 95
_MOST_LABEL_BYTES = 200
_UNSAFE = re.compile(r"[/\\\x00-\x1f]|^\.")


class _File(NamedTuple):
    """A file to write. It has its content, or the record whose image it holds."""

    name: str
    content: bytes | Features


def restore(records: RecordFiles, folder: str, extension: str, layout: str, overwrite: bool) -> int:
    """Writes each record's image, and the files for its boxes or its mask. Returns how many images were written."""
    folder = storage.normalise(folder)
    store, files = storage.at(folder), _for_a_detector if layout in LAYOUTS else _by_label
    if (layout in LAYOUTS or not overwrite) and (existing := {entry.name for entry in store.walk(folder)}):
        # Checked first, so that a refusal leaves nothing half done.
        names = {name for name, _ in files(records, extension, layout)}
        if layout in LAYOUTS and (stale := _stale_images(existing, names)):
            raise ShardmillError(
                f"{folder} holds images that this dataset does not have in that split: {abbreviate(stale, 3)}. They "
                "would be trained on or scored too. Give an empty folder. Nothing was written."
            )
        if not overwrite and (taken := existing & names):
            raise ShardmillError(
                f"{folder}/{min(taken)} exists. Give an empty folder, or --overwrite. Nothing was written."
            )

    def write(one: _File) -> bool:
        try:
            data = (
                one.content
                if isinstance(one.content, bytes)
                else _file(one.content, "jpeg" if extension == "jpg" else "png")
            )
        except Rejected as reason:
            raise ShardmillError(f"The record for {one.name} cannot be restored: {reason}.") from None
        with store.create(storage.join(folder, one.name), durable=False) as file:
            file.write(data)
        return not isinstance(one.content, bytes)

    return sum(store.each(write, files(records, extension, layout)))


def _stale_images(existing: set[str], written: set[str]) -> list[str]:
    """Returns the existing images that would stay in the folders to which images are written."""
    folders = set(map(posixpath.dirname, filter(image_names.has_image_extension, written)))
    images = (name for name in existing - written if image_names.has_image_extension(name))
    return sorted(name for name in images if posixpath.dirname(name) in folders and not image_names.is_hidden(name))


def _for_a_detector(records: RecordFiles, extension: str, layout_name: str) -> Iterator[_File]:
    dataset = records.dataset
    if dataset is None or dataset.manifest.target != "boxes":
        raise UsageError(
            f"--layout={layout_name} needs the folder of a dataset of boxes. Give flat or folders instead."
        )
    layout = LAYOUTS[layout_name](dataset.manifest.labels)
    for split in dataset.manifest.splits:
        is_wanted = dataset_files(dataset, split).files.keys() <= records.files.keys()
        for features in dataset_files(dataset, split) if is_wanted else ():
            name, further = layout.add(split, features, extension)
            yield from map(_File._make, [(name, features), *further.items()])
    yield from map(_File._make, layout.closing_files().items())


def _by_label(records: RecordFiles, extension: str, layout: str) -> Iterator[_File]:
    for name, features in _named(records, extension, layout):
        yield _File(name, features)
        stem = name.rpartition(".")[0]
        yield from (_File(stem + ending, content) for ending, content in records.target.sidecars(features).items())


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


def _own_number(features: Features, first_numbers: dict[str, int]) -> int | None:
    source = features["source"][0].decode()
    file, _, number = source.rpartition("#")
    if file in first_numbers:
        return first_numbers[file] + int(number)
    return int(source.rpartition("/")[2].partition("-")[0]) if regexes.search("filename", source) else None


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
