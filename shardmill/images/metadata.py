"""Takes the tags out of a file that is stored as it is, since they may say where and by whom a photo was taken."""

import re
import struct

_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # The others have no length, and lie within a scan.
_END, _COMMENT, _APPLICATIONS = 0xD9, 0xFE, range(0xE0, 0xF0)
_OF_COLOURS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")  # The segments that say what the stored numbers mean.
_PNG_CHUNKS = frozenset(b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP sBIT pHYs".split())


def jpeg_without_tags(data: bytes) -> bytes:
    """Takes a JPEG that decodes. What follows its end goes too, as a phone's second image or video does."""
    kept, start, place = list[bytes](), 0, 2
    while marker := _JPEG_MARKER.search(data, place):
        kind, at = marker[0][1], marker.end()
        if kind == _END:
            return b"".join([*kept, data[start:at]])
        place = at + int.from_bytes(data[at : at + 2])
        if kind == _COMMENT or (kind in _APPLICATIONS and not data.startswith(_OF_COLOURS, at + 2)):
            kept.append(data[start : marker.start()])
            start = place
    return b"".join([*kept, data[start:]])


def png_without_tags(data: bytes) -> bytes:
    """Takes a PNG that is intact, and has one frame."""
    kept, place = [data[:8]], 8
    while place + 12 <= len(data):
        size, name = struct.unpack_from(">I4s", data, place)
        kept += [data[place : place + size + 12]] if name in _PNG_CHUNKS else []
        place = len(data) if name == b"IEND" else place + size + 12
    return b"".join(kept)
