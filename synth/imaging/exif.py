"""Reads the EXIF orientation tag, without Pillow, whose parser is several times slower than a probe."""

import re
import struct

EXIF_HEADER = b"Exif\0\0"
ORIENTATION_TAG = 0x0112
UPRIGHT = 1  # the orientation that needs no rotation or flip
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # these swap width and height

_ENTRY_BYTES = 12
_MAX_SEGMENT_BYTES = 0xFFFF


def parse_orientation(exif: bytes) -> int:
    """Return the orientation in the data that follows `EXIF_HEADER`; `UPRIGHT` if absent or damaged."""
    byte_order = "<" if exif.startswith(b"II") else ">"
    try:
        (table_offset,) = struct.unpack_from(byte_order + "I", exif, 4)
        (entry_count,) = struct.unpack_from(byte_order + "H", exif, table_offset)
        first_offset = table_offset + 2
        for offset in range(first_offset, first_offset + _ENTRY_BYTES * entry_count, _ENTRY_BYTES):
            tag, value = struct.unpack_from(byte_order + "H6xH", exif, offset)
            if tag == ORIENTATION_TAG:
                return value
    except struct.error:
        pass  # decoders ignore damaged EXIF data too
    return UPRIGHT


def is_upright_jpeg(content: bytes) -> bool:
    """Return whether `content` is a JPEG file in which no EXIF block specifies a rotation or a flip."""
    if not content.startswith(b"\xff\xd8"):
        return False
    starts = (match.end() for match in re.finditer(EXIF_HEADER, content))
    return all(parse_orientation(content[start : start + _MAX_SEGMENT_BYTES]) == UPRIGHT for start in starts)
