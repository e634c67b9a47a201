"""The members of zip and tar archives. Nothing is ever unpacked under a member's own name."""

import bz2
import contextlib
import functools
import itertools
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from isal import igzip
from isal.igzip_lib import IsalError

from beam_pipeline.sources import base
from beam_pipeline.sources.files import tree, zip_names
from beam_pipeline.sources.files.tree import File
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.images import image_files

SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
MOST_GROWTH, FREE_BYTES = 200, 1 << 30  # Beyond FREE_BYTES, an archive may unpack to MOST_GROWTH times its size.
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": igzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE: tuple[Any, ...] = (
    zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, igzip.BadGzipFile, IsalError,
    struct.error, UnicodeDecodeError,
)  # fmt: skip
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ZIP_HEADER = struct.Struct("<4s4xH16xHH")  # The signature, the method, and the lengths of the name and the extras.
_ENCRYPTED = 0x1
_TAR_MAGIC = slice(257, 262)
_LEADING_DOTS = re.compile(r"(\.?/)*")


class Member(NamedTuple):
    """A file in an archive. It has no `container` if it can be reached only by passing through the archive."""

    file: File
    content: Callable[[], bytes]  # Valid until the next member is asked for.


def members(path: str) -> Iterator[Member]:
    """Yields each file and folder of an archive, in its own order. The format is told by content."""
    entry = storage.at(path).stat(path)
    with storage.at(path).open(path) as file, _explaining_damage(path):
        assert entry is not None
        start = file.read(_TAR_MAGIC.stop)
        file.seek(0)
        if start[_TAR_MAGIC] == b"ustar":  # A tar begins with its first name, which may look like any signature.
            start = b""
        unpack = next((unpack for magic, unpack in _UNPACKERS.items() if start.startswith(magic)), None)
        if start.startswith((b"PK\3\4", b"PK\5\6", b"PK\7\x08", b"PK00")):
            yield from _zip_members(path, file, entry)
        else:
            yield from _tar_members(path, unpack(file) if unpack else file, entry, is_packed=bool(unpack))


@contextlib.contextmanager
def _explaining_damage(path: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        if not isinstance(error, _DAMAGE) and str(error) != "Invalid data stream":  # bz2 has no error of its own.
            raise
        raise ShardmillError(f"{path} is damaged, cut short or not an archive ({error}). Download it again.") from None


def _check_growth(path: str, entry: storage.Entry, unpacked: int) -> None:
    if unpacked > max(FREE_BYTES, entry.size * MOST_GROWTH):
        raise ShardmillError(
            f"{path} has {entry.size:,} bytes and unpacks to at least {unpacked:,}, which is over {MOST_GROWTH} times "
            "as much. Images do not pack that well. If you trust it, unpack it and give the folder as --input."
        )


def _tidy(name: str, is_folder: bool) -> str:
    name = name.replace("\\", "/")
    if name.startswith((".", "/")):
        name = _LEADING_DOTS.sub("", f"{name}/" if is_folder else name, count=1)
    return f"{name.rstrip('/')}/" if is_folder and name else name


def _zip_members(path: str, stream: IO[bytes], entry: storage.Entry) -> Iterator[Member]:
    listed = zipfile.ZipFile(stream).infolist()
    _check_growth(path, entry, sum(info.file_size for info in listed))
    for info, (name, reason) in zip(listed, zip_names.decoded(listed), strict=True):
        if info.flag_bits & _ENCRYPTED or info.compress_type not in _ZIP_METHODS:
            why = "is encrypted" if info.flag_bits & _ENCRYPTED else "uses a compression that Python cannot read"
            raise ShardmillError(f"{path} {why}. Unpack it yourself, and give the folder as --input.")
        stamp = info.CRC + 1  # So a member is not decoded again when only other members have changed. 0 means unknown.
        where = path, info.header_offset, info.compress_size
        file = File(_tidy(name, name.endswith("/")), info.file_size, stamp, reason, *where)
        yield Member(file, functools.partial(_checked_content, path, _unzipped, stream, file))


def _checked_content(path: str, read: Callable[..., bytes], *arguments: Any) -> bytes:
    with _explaining_damage(path):
        return read(*arguments)


def _unzipped(stream: IO[bytes], file: File) -> bytes:
    """Reads one member by its place, since opening the archive would load its whole directory in each worker."""
    stream.seek(file.offset)
    signature, method, *lengths = _ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))
    if signature != b"PK\3\4" or method not in _ZIP_METHODS:
        raise zipfile.BadZipFile("bad header")
    stream.seek(sum(lengths), 1)
    info = zipfile.ZipInfo("member")
    info.compress_type, info.compress_size, info.file_size, info.CRC = (
        method,
        file.packed_size,
        file.size,
        file.stamp - 1,
    )
    return zipfile.ZipExtFile(stream, "r", info).read(file.size + 1)


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        """Raises for a damaged or missing header, which tarfile would take for the end of the archive."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            raise error if type(error).__name__ == "EOFHeaderError" else tarfile.ReadError(error) from None


def _tar_members(path: str, stream: IO[bytes], entry: storage.Entry, is_packed: bool) -> Iterator[Member]:
    def content(info: tarfile.TarInfo) -> bytes:
        stream.seek(info.offset_data)
        return stream.read(info.size)

    earlier: dict[int, tuple[int, int]] = {}  # The offset and size of each file, by a hash of its name.
    with tarfile.TarFile(fileobj=stream, tarinfo=_StrictHeader, encoding="utf-8") as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            _check_growth(path, entry, info.offset_data + info.size)
            is_plain = info.isdir() or (info.isreg() and not info.issparse())
            if is_plain:
                earlier[hash(info.name)] = info.offset_data, info.size
            elif is_plain := info.islnk() and hash(info.linkname) in earlier:  # A further name of an earlier file.
                info.offset_data, info.size = earlier[hash(info.linkname)]
            reason = "" if is_plain else "it is a link or a special file in the archive"
            where = "" if is_packed else path, info.offset_data
            file = File(_tidy(info.name, info.isdir()), info.size, entry.stamp, reason, *where)
            yield Member(file, functools.partial(_checked_content, path, content, info))
    while is_packed and stream.read(1 << 20):  # The checksum comes last.
        _check_growth(path, entry, stream.tell())


def read_within(table: Rows) -> Iterator[base.Image]:
    """Yields the bytes of each row, out of its `container`. A container that was cut short gives fewer."""
    for path, together in itertools.groupby(tree.from_rows(table), lambda file: file.container):
        with storage.at(path).open(path) as stream:
            for file in together:
                try:
                    image_files.check_size(file.size)
                    yield read_member(stream, file)
                except Rejected as reason:
                    yield reason


def read_member(stream: IO[bytes], file: File) -> bytes:
    """Returns one file's bytes, out of its open container. Raises Rejected."""
    if not file.packed_size:
        stream.seek(file.offset)
        return stream.read(file.size)
    try:
        return _unzipped(stream, file)
    except _DAMAGE as error:
        raise Rejected(f"it is damaged in the archive ({error})") from None
