"""MNIST-style IDX files: `train-images-idx3-ubyte.gz` beside `train-labels-idx1-ubyte.gz`."""

import dataclasses
import math
import re
import struct

import numpy as np

from beam_pipeline.sources import words
from beam_pipeline.sources.binary.records import BinarySource, RecordFile, files_in, home, opened
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.spec import InputSpec
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.images.decoding import Pixels
from shardmill.storage import Entry
from shardmill.text import abbreviate

_NAME = re.compile(r"(?P<set>.*?)(?P<role>images|labels)[-.]idx[134]-ubyte(\.gz)?", re.IGNORECASE)
_UNSIGNED_BYTES = b"\0\0\x08"


@dataclasses.dataclass
class IdxSource(BinarySource):
    """Both mappings go by the name of an images file."""

    kind = "idx"
    label_files: dict[str, str]
    shapes: dict[str, tuple[int, ...]]
    is_transposed: bool  # EMNIST stores its images column by column.

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.kind, is_transposed=self.is_transposed)

    def labels(self, file: RecordFile, start: int, stop: int) -> list[str]:
        name = self.label_files[file.name]
        with opened(self.root, name) as stream:
            values = stream.read()[8:]
        if len(values) != file.count:
            raise ShardmillError(
                f"{self.root}/{name} should hold {file.count:,} labels but holds {len(values):,}. Download it again."
            )
        return list(map(str, values[start:stop]))

    def pixels(self, file: RecordFile, record: bytes) -> Pixels:
        pixels = np.frombuffer(record, np.uint8).reshape(self.shapes[file.name])
        return np.ascontiguousarray(pixels.transpose(1, 0, 2)) if self.is_transposed else pixels


def _by_set(entries: dict[str, Entry], role: str) -> dict[str, Entry]:
    """Returns the images or labels file of each set. An unpacked file is preferred to its gzipped copy."""
    matches = ((_NAME.fullmatch(name), entry) for name, entry in sorted(entries.items(), reverse=True))
    return {match["set"]: entry for match, entry in matches if match and match["role"].lower() == role}


def _dimensions(folder: str, name: str, ranks: tuple[int, ...]) -> tuple[int, ...]:
    with opened(folder, name) as stream:
        header = stream.read(20).ljust(20, b"\0")
    if header[:3] != _UNSIGNED_BYTES or header[3] not in ranks:
        raise ShardmillError(
            f"{folder}/{name} starts with {header[:4].hex()}, not as an IDX file of unsigned bytes with {ranks[0]} "
            "dimensions does. It may be a failed download: fetch it again."
        )
    return struct.unpack_from(f">{header[3]}I", header, 4)


def _words(set_name: str) -> list[str]:
    return re.findall(r"[^-_.]+", set_name.lower().replace("t10k", "test"))


def _subset(set_name: str) -> str:
    return next((words.SUBSETS[word] for word in _words(set_name) if word in words.SUBSETS), "")


def find(sample: InputSample) -> IdxSource | None:
    """Returns the set in this input, if there is one."""
    folder, entries = home(sample, _NAME)
    images = _by_set(entries, "images")
    if not images:
        return None
    sets = sorted({"-".join(word for word in _words(name) if word not in words.SUBSETS) for name in images})
    if len(sets) > 1:
        raise ShardmillError(
            f"{folder} holds several IDX sets ({abbreviate(sets)}), whose labels would collide. Give one images file, "
            "or a folder with one set."
        )
    labels = _by_set(files_in(folder), "labels")
    files, shapes = [], {}
    for name, entry in sorted(images.items()):
        if name not in labels:
            raise ShardmillError(f"{folder}/{entry.name} has no label file. Put {name}labels-idx1-ubyte beside it.")
        count, *shape = _dimensions(folder, entry.name, (3, 4))
        (label_count,) = _dimensions(folder, labels[name].name, (1,))
        if count != label_count:
            raise ShardmillError(
                f"{folder}/{entry.name} has {count:,} images but {labels[name].name} has {label_count:,} labels. "
                "They are not a pair: download both again."
            )
        if not count:
            raise ShardmillError(f"{folder}/{entry.name} holds no images: its header counts 0. Download it again.")
        shapes[entry.name] = height, width, channels = (*shape, 1)[:3]
        if channels not in (1, 3) or not 0 < height * width <= image_names.MAX_PIXELS:
            raise ShardmillError(
                f"{folder}/{entry.name} has images of shape {shape}, which is not a grey or RGB picture."
            )
        files.append(RecordFile(entry.name, entry.stamp, _subset(name), count, 8 + 4 * len(shape), math.prod(shape)))
    is_transposed = sets[0].startswith("emnist") and sample.spec.is_transposed is not False
    label_files = {entry.name: labels[name].name for name, entry in images.items()}
    return IdxSource(folder, files, list(label_files.values()), label_files, shapes, is_transposed)
