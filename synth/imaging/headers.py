"""Reads an image's size, and detects truncation, from as few bytes of its file as possible."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any

import xxhash

from synth.core import limits
from synth.core.errors import DataError
from synth.core.files import READ_FLAGS
from synth.imaging.exif import (
    EXIF_HEADER,
    ORIENTATION_TAG,
    TRANSPOSED_ORIENTATIONS,
    UPRIGHT,
    parse_orientation,
)

Size = tuple[int, int]

_BLOCK_SIZE = 2048
_JPEG_END = b"\xff\xd9"
_PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"
_COMMON_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
_WARNING_FILTER_LOCK = Lock()  # warning filters are global to the process


class ImageError(DataError):
    """An image file that can't be used. `kind` is the kind of the finding that reports it."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind

    def __reduce__(self) -> tuple[Any, ...]:
        """Support pickling, which by default would omit `kind`."""
        return ImageError, (self.kind, str(self))


def probe_image(path: str | Path) -> tuple[int, int, int]:
    """Return an image's width and height after EXIF rotation, and its fingerprint.

    The fingerprint is a positive hash of the file's size and first block. Raises `ImageError` if the file is
    unreadable, truncated or too large.
    """
    try:
        descriptor = os.open(path, READ_FLAGS)
        try:
            head = os.read(descriptor, _BLOCK_SIZE)
            file_size = os.lseek(descriptor, 0, os.SEEK_END)
            if file_size > limits.MAX_IMAGE_BYTES:
                raise ImageError(
                    "image-too-large", f"the file is over the limit of {limits.MAX_IMAGE_BYTES:,} bytes"
                )
            if not file_size:
                raise ImageError("image-unreadable", "the image file is empty")
            size = None
            if head.startswith(b"\xff\xd8\xff"):
                size = _read_jpeg_size(descriptor, head, file_size)
            elif head.startswith(_PNG_START):
                size = _read_png_size(descriptor, head, file_size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ImageError("image-unreadable", f"the image can't be read: {error.strerror}") from error
    except (IndexError, struct.error) as error:
        raise _make_truncated_error() from error
    width, height = size or _read_size_with_pillow(Path(path), head, file_size)
    return width, height, xxhash.xxh32_intdigest(head, file_size) + 1


def _make_truncated_error() -> ImageError:
    """Return the error for a file that ends before its image data does."""
    return ImageError("image-truncated", "the image is truncated: the file ends before the image data does")


def _make_too_large_error(subject: str = "the image") -> ImageError:
    """Return the error for an image with more than `MAX_IMAGE_PIXELS` pixels."""
    return ImageError("image-too-large", f"{subject} is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels")


def _validate_size(width: int, height: int) -> Size:
    """Return `(width, height)`, or raise `ImageError` if the image is empty or has too many pixels."""
    if width * height > limits.MAX_IMAGE_PIXELS:
        raise _make_too_large_error(f"the image, {width}×{height},")
    if not width * height:
        raise ImageError("image-unreadable", "the image has no pixels")
    return width, height


def _read_range(descriptor: int, start: int, count: int) -> bytes:
    """Read up to `count` bytes from offset `start` of an open file."""
    os.lseek(descriptor, max(start, 0), os.SEEK_SET)
    return os.read(descriptor, count)


def _read_jpeg_header(descriptor: int, block: bytes) -> tuple[bytes, bytes, int] | None:
    """Return a JPEG's frame header from its height on, its EXIF data and the file offset of its scan.

    `block` is the start of the file. The frame header is empty, or the result None, for a rare variant.
    """
    start = 0  # of `block` in the file
    offset = 2  # of the current segment in `block`
    frame = exif = b""
    while True:
        if offset + 10 > len(block):
            start, offset = start + offset, 0
            block = _read_range(descriptor, start, _BLOCK_SIZE)
        prefix, marker, payload_length = struct.unpack_from(">BBH", block, offset)
        if prefix != 0xFF or marker == 0xFF:
            return None
        if marker == 0xDA:  # start of scan
            return frame, exif, start + offset
        if marker in _COMMON_FRAME_MARKERS and block[offset + 4] == 8:
            frame = block[offset + 5 : offset + 10]
        elif marker == 0xE1 and not exif and block[offset + 4 : offset + 10] == EXIF_HEADER:
            exif = _read_range(descriptor, start + offset + 10, max(payload_length - 8, 0))
        offset += 2 + payload_length


def _read_jpeg_size(descriptor: int, head: bytes, file_size: int) -> Size | None:
    """Return a JPEG's size after EXIF rotation, from its header; None for a variant that needs a decoder.

    Raise `ImageError` if the image is truncated, empty or too large.
    """
    if not (header := _read_jpeg_header(descriptor, head)):
        return None
    frame, exif, scan_offset = header
    size = _validate_size(*struct.unpack_from(">HH", frame)[::-1]) if frame else None
    # Scan data never contains the end marker, so the scan is complete if the marker appears after its start.
    if _read_range(descriptor, file_size - 2, 2) != _JPEG_END and _JPEG_END not in _read_range(
        descriptor, scan_offset, file_size
    ):
        raise _make_truncated_error()
    if size and exif and parse_orientation(exif) in TRANSPOSED_ORIENTATIONS:
        return size[::-1]
    return size


def read_jpeg_band_count(path: str) -> int:
    """Return the number of components in a JPEG; 0 for another format, a rare variant or a bad file."""
    with suppress(OSError, IndexError, struct.error):
        descriptor = os.open(path, READ_FLAGS)
        try:
            head = os.read(descriptor, _BLOCK_SIZE)
            if head.startswith(b"\xff\xd8\xff") and (header := _read_jpeg_header(descriptor, head)):
                return header[0][4]
        finally:
            os.close(descriptor)
    return 0


def _read_png_size(descriptor: int, head: bytes, file_size: int) -> Size | None:
    """Return a PNG's size from its header, or None if the header is unusual or there is EXIF data.

    Raise `ImageError` if the image is truncated, empty or too large.
    """
    if head[12:16] != b"IHDR":
        return None
    size = _validate_size(*struct.unpack_from(">II", head, 16))
    tail = _read_range(descriptor, file_size - _BLOCK_SIZE, _BLOCK_SIZE)
    if _PNG_END not in tail and _PNG_END not in _read_range(descriptor, 0, file_size):
        raise _make_truncated_error()
    offset = len(_PNG_START)
    chunk_type = b""
    while chunk_type not in (b"IDAT", b"eXIf"):
        payload_length, chunk_type = struct.unpack(
            ">I4s",
            head[offset : offset + 8] if offset + 8 <= len(head) else _read_range(descriptor, offset, 8),
        )
        offset += payload_length + 12
    return None if chunk_type == b"eXIf" or b"eXIf" in tail else size


@contextmanager
def open_with_pillow(path: str | Path) -> Iterator[Any]:
    """Open an image's header with Pillow, whose warnings about damaged metadata are suppressed."""
    from PIL import Image

    with _WARNING_FILTER_LOCK, warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        yield image


def _read_size_with_pillow(path: Path, head: bytes, file_size: int) -> Size:
    """Return an image's size from Pillow's header parser, or by decoding if it may be rotated.

    Raise `ImageError` if the image is damaged, truncated or too large.
    """
    from PIL import Image

    try:
        with open_with_pillow(path) as image:
            size = _validate_size(*image.size)
            declared_size = _get_declared_file_size(image, head)
            is_upright = declared_size and image.getexif().get(ORIENTATION_TAG, UPRIGHT) == UPRIGHT
    except Image.DecompressionBombError as error:
        raise _make_too_large_error() from error
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise many types on damaged headers
        raise ImageError("image-unreadable", "the file is damaged, or not in an image format that "
                         "synth reads (JPEG, PNG, WebP, BMP, TIFF)") from error  # fmt: skip
    if declared_size > file_size:
        raise _make_truncated_error()
    return size if is_upright else _read_size_by_decoding(path)


def _get_declared_file_size(image: Any, head: bytes) -> int:
    """Return the file size in bytes that a Pillow image's header declares, or 0 if it declares none."""
    if image.format == "WEBP":
        return int.from_bytes(head[4:8], "little") + 8
    if image.format == "BMP":
        return int.from_bytes(head[2:6], "little")
    if image.format == "TIFF" and image.mode not in ("F", "I"):
        tags = image.tag_v2
        strips = zip(tags.get(273) or tags.get(324, ()), tags.get(279) or tags.get(325, ()), strict=False)
        return max((start + count for start, count in strips), default=0)
    return 0


def _read_size_by_decoding(path: Path) -> Size:
    """Decode the whole image and return its upright width and height, or raise `ImageError`."""
    from synth.imaging.codec import read_image  # deferred: OpenCV is slow to import

    try:
        height, width = read_image(path).shape[:2]
    except DataError as error:
        raise ImageError("image-unreadable", "the image can't be decoded") from error
    return width, height
