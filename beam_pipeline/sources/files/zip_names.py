"""The names of a zip's members, decoded alike under every version of Python."""

import struct
import zipfile
import zlib

from beam_pipeline.sources.files import tree

_NAME_IS_UTF8, _UNICODE_PATH = 0x800, 0x7075
_CP437_TEXT = frozenset([*range(0xA6), 0xE1, 0xF8])  # ASCII, the accented letters, ß and °.
_UNKNOWN = (
    "its name is in an encoding that the zip does not state; unpack it with that encoding, as `unzip -O gbk` does, and "
    "give the folder"
)


def decoded(members: list[zipfile.ZipInfo]) -> list[tuple[str, str]]:
    """Returns each member's name, with the reason why it is unusable if its encoding is unknown.

    A name that is not Unicode is cp437 by the format's rules. Many programs use the system's code page instead, which
    shows as box-drawing characters. macOS and Linux write UTF-8 without saying so.
    """
    names = list(map(_stated_name, members))
    unstated = {name for name in names if isinstance(name, bytes)}
    legacy = {name for name in unstated if not tree.is_utf8(name.decode(errors="surrogateescape"))}
    is_cp437 = all(map(_CP437_TEXT.issuperset, legacy))
    if len(legacy) * 4 > len(unstated):  # Then the others are valid UTF-8 only by chance.
        legacy = legacy if is_cp437 else unstated

    def as_text(name: bytes) -> tuple[str, str]:
        if name in legacy and is_cp437:
            return name.decode("cp437"), ""
        return name.decode(errors="surrogateescape"), _UNKNOWN if name in legacy else ""

    return [as_text(name) if isinstance(name, bytes) else (name, "") for name in names]


def _stated_name(info: zipfile.ZipInfo) -> str | bytes:
    """Returns a name whose encoding the zip states, by a flag or by a Unicode Path field. Any other stays bytes."""
    if info.flag_bits & _NAME_IS_UTF8:
        return info.orig_filename
    stored, extra = info.orig_filename.encode("cp437"), info.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field[5:] and field[:5] == struct.pack("<BL", 1, zlib.crc32(stored)):
            return field[5:].decode(errors="surrogateescape")
    return info.orig_filename if stored.isascii() else stored
