"""The binary versions of CIFAR-10 and CIFAR-100: label bytes, then three 32x32 colour planes."""

import dataclasses
import re

import numpy as np

from beam_pipeline.sources import base
from beam_pipeline.sources.binary.records import BinarySource, RecordFile, home
from beam_pipeline.sources.input_sample import InputSample
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images.decoding import Pixels
from shardmill.text import natural_key

_PIXEL_BYTES = 3 * 32 * 32
# File names, the number of label bytes (of CIFAR-100's two, the second is the fine one), and the class names' file.
_VARIANTS = [
    (re.compile(r"data_batch_[0-9]+\.bin|test_batch\.bin"), 1, "batches.meta.txt"),
    (re.compile(r"train\.bin|test\.bin"), 2, "fine_label_names.txt"),
]
_ANY_FILE = re.compile(r"(data_batch_[0-9]+|test_batch)(\.bin)?|(train|test)\.bin|meta")


@dataclasses.dataclass
class CifarSource(BinarySource):
    """`names` holds the class names, and is empty if their file is missing."""

    kind = "cifar"
    names: list[str]

    def labels(self, file: RecordFile, start: int, stop: int) -> list[str]:
        path, size = storage.join(self.root, file.name), file.record_bytes
        numbers = storage.at(path).read(path, start * size, (stop - start) * size)[size - _PIXEL_BYTES - 1 :: size]
        if self.names and max(numbers) >= len(self.names):
            raise ShardmillError(
                f"{path} has label {max(numbers)}, but the names file beside it lists {len(self.names)} classes. "
                "One of them is from another set, or damaged: download both again."
            )
        return [self.names[number] if self.names else str(number) for number in numbers]

    def pixels(self, file: RecordFile, record: bytes) -> Pixels:
        planes = np.frombuffer(record[-_PIXEL_BYTES:], np.uint8).reshape(3, 32, 32)
        return np.ascontiguousarray(planes.transpose(1, 2, 0))


def find(sample: InputSample) -> CifarSource | None:
    """Returns the set in this input, if there is one."""
    folder, entries = home(sample, _ANY_FILE)
    for pattern, label_bytes, names_file in _VARIANTS:
        size, files = label_bytes + _PIXEL_BYTES, []
        for name in sorted(filter(pattern.fullmatch, entries), key=natural_key):
            entry = entries[name]
            if not entry.size or entry.size % size:
                raise ShardmillError(
                    f"{folder}/{name} has {entry.size:,} bytes, which is not a whole number of {size:,}-byte "
                    "records. It was probably cut short: download it again."
                )
            subset = "test" if name.startswith("test") else "train"
            files.append(RecordFile(name, entry.stamp, subset, entry.size // size, 0, size))
        if files:
            text = storage.at(folder).read_if_present(storage.join(folder, names_file)) or b""
            lines = text.decode("utf-8-sig", "replace").splitlines()
            names, warnings = base.distinct_class_list(filter(str.strip, lines))
            source = CifarSource(folder, files, [names_file] if text else [], names)
            source.warn(*warnings)
            return source
    if any(re.fullmatch(r"data_batch_[0-9]+|test_batch", name) for name in entries) or (
        entries.keys() >= {"train", "meta"}
    ):
        raise ShardmillError(
            f"{sample.path} is the Python version of CIFAR. Its pickles could run code, so they are never loaded. "
            "Download and unpack the binary version: cifar-10-binary.tar.gz or cifar-100-binary.tar.gz."
        )
    return None
