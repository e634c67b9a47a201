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
    shows as box-drawing characters.
    """
    names = list(map(_unicode_name, members))
    legacy = {name: name.encode(errors="surrogateescape") for name in names if not tree.is_utf8(name)}
    if all(map(_CP437_TEXT.issuperset, legacy.values())):
        return [(legacy[name].decode("cp437") if name in legacy else name, "") for name in names]
    return [(name, _UNKNOWN if name in legacy else "") for name in names]


def _unicode_name(info: zipfile.ZipInfo) -> str:
    """Returns the name from its Unicode Path field, or else as UTF-8, which macOS and Linux write without saying so."""
    stored, extra = info.orig_filename.encode("utf-8" if info.flag_bits & _NAME_IS_UTF8 else "cp437"), info.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field[5:] and field[:5] == struct.pack("<BL", 1, zlib.crc32(stored)):
            return field[5:].decode(errors="surrogateescape")
    return stored.decode(errors="surrogateescape")
