"""The TFRecord container without TensorFlow: length, CRC of the length, data, CRC of the data."""

import contextlib
import functools
import hashlib
import io
import struct
from collections.abc import Generator, Iterable
from typing import IO, Any

import google_crc32c
from isal import isal_zlib
from isal.igzip_lib import IsalError

from shardmill import storage
from shardmill.errors import ShardmillError

SUFFIXES = {"gzip": ".tfrecord.gz", "zlib": ".tfrecord.zz", "none": ".tfrecord"}
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_HEADER_BYTES = 12
_MAX_RECORD_BYTES = 2**31  # Protobuf's limit.
_BLOCK = 1 << 18


class DamagedFile(ShardmillError):
    """A TFRecord file that cannot be read to its end."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)  # Pickling calls the class with these again.
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return f"{self.path} is damaged: {self.problem}."


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return ((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


@functools.lru_cache(maxsize=1024)
def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _masked_crc(packed)


def _stated_length(header: bytes) -> int | None:
    length = int.from_bytes(header[:8], "little")
    return length if length < _MAX_RECORD_BYTES and header == _header(length) else None


def write(file: IO[bytes], batches: Iterable[list[bytes]], compression: str) -> tuple[int, str]:
    """Writes batches of records, and returns the file's size and SHA-256."""
    sha256 = hashlib.sha256()
    # ISA-L's level 1 is about eight times as fast as zlib's default, and 4% larger on images.
    compressor = None if compression == "none" else isal_zlib.compressobj(1, wbits=_WINDOW_BITS[compression])

    def put(data: bytes) -> None:
        sha256.update(data)
        file.write(data)

    for batch in batches:
        framed = b"".join([piece for data in batch for piece in (_header(len(data)), data, _masked_crc(data))])
        put(compressor.compress(framed) if compressor else framed)
    if compressor:
        put(compressor.flush())
    return file.tell(), sha256.hexdigest()


def compression_of(start: bytes) -> str | None:
    """Tells by the first 12 bytes, since other tools name their files freely. None: not a TFRecord file."""
    if not start or _stated_length(start) is not None:
        return "none"
    if start.startswith(b"\x1f\x8b"):
        return "gzip"
    return "zlib" if start[0] & 0x0F == 8 and int.from_bytes(start[:2], "big") % 31 == 0 else None


def read(path: str, expected: int | None = None) -> Generator[bytes, None, None]:
    """Streams a file's records and checks each CRC. Only their number shows that a file was cut between two."""
    count = 0
    with contextlib.closing(read_or_skip(path)) as records:
        for count, data in enumerate(records, 1):
            if data is None:
                raise DamagedFile(path, f"record {count - 1} fails its CRC")
            yield data
    if expected not in (None, count):
        raise DamagedFile(path, f"it has {count:,} records, not {expected:,}")


def read_or_skip(path: str) -> Generator[bytes | None, None, None]:
    """Yields None for a record whose content is damaged. Damage that hides the next record is still an error."""
    with storage.at(path).open(path) as file:
        compression = compression_of(file.read(_HEADER_BYTES))
        if compression is None:
            raise DamagedFile(path, "it does not start as a TFRecord file does, plain or compressed")
        file.seek(0)
        stream = file if compression == "none" else io.BufferedReader(_Inflater(file, compression), _BLOCK)
        number = 0
        try:
            while header := stream.read(_HEADER_BYTES):
                length = _stated_length(header)
                if length is None:
                    raise DamagedFile(path, f"record {number} has no valid header")
                data, crc = stream.read(length), stream.read(4)
                if len(crc) < 4:
                    raise DamagedFile(path, f"record {number} is cut short")
                yield data if crc == _masked_crc(data) else None
                number += 1
        except (IsalError, EOFError) as error:  # type: ignore[misc]  # Its stub is wrong.
            raise DamagedFile(path, f"its {compression} stream breaks off ({error})") from None


class _Inflater(io.RawIOBase):
    """Decompresses gzip or zlib, including streams that were joined with `cat`."""

    def __init__(self, file: IO[bytes], compression: str) -> None:
        self._file = file
        self._new_stream = functools.partial(isal_zlib.decompressobj, _WINDOW_BITS[compression])
        self._stream = self._new_stream()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            if self._stream.eof:
                pending = self._stream.unused_data or self._file.read(_BLOCK)
                if not pending:
                    return 0
                self._stream = self._new_stream()
            else:
                pending = self._stream.unconsumed_tail or self._file.read(_BLOCK)
            data = self._stream.decompress(pending, len(buffer))
            if data:
                buffer[: len(data)] = data
                return len(data)
            if not pending and not self._stream.eof:
                raise EOFError("the file ends early")
