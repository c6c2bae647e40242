"""Reads the bit depth and band count of an image from its header."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

from synth.imaging.headers import open_with_pillow, read_jpeg_band_count

_PNG_HEADER_BYTES = 26
_PNG_BANDS_BY_COLOR_TYPE = {0: 1, 2: 3, 3: 3, 4: 4, 6: 4}  # OpenCV expands grey with alpha to four bands
_TIFF_BITS_PER_SAMPLE, _TIFF_SAMPLE_FORMAT = 258, 339
_TIFF_SAMPLE_KINDS = {2: "int", 3: "float"}


class PixelFormat(NamedTuple):
    """The sample type and bands of an image, as OpenCV decodes it."""

    dtype: str = "uint8"
    band_count: int = 3
    is_multipage: bool = False  # whether each band is one page of a TIFF file

    @property
    def suffix(self) -> str:
        """The suffix of the file type that stores this format: JPEG if it can, else PNG, else TIFF."""
        if self.is_multipage or self.dtype not in ("uint8", "uint16"):
            return ".tiff"
        return ".jpg" if self.dtype == "uint8" and self.band_count != 4 else ".png"

    def __str__(self) -> str:
        return f"{self.band_count}-{'page' if self.is_multipage else 'band'} {self.dtype}"


COLOR = PixelFormat()
GRAYSCALE = PixelFormat(band_count=1)


def read_pixel_format(path: str, keep_alpha: bool) -> PixelFormat:
    """Return the format of the image at `path`. Outside TIFF, a fourth band counts only with `keep_alpha`.

    An unreadable file gives `COLOR`, and its error is reported when it is decoded.
    """
    if band_count := read_jpeg_band_count(path):
        return GRAYSCALE if band_count == 1 else COLOR
    with suppress(OSError, ValueError, SyntaxError, EOFError, LookupError):
        with open(path, "rb", buffering=0) as file:
            head = os.read(file.fileno(), _PNG_HEADER_BYTES)
        if head.startswith(b"\x89PNG"):  # Pillow's mode omits the depth of a colour PNG
            dtype = "uint16" if head[24] == 16 else "uint8"
            band_count = 1 if head[25] == 4 and not keep_alpha else _PNG_BANDS_BY_COLOR_TYPE[head[25]]
        else:
            with open_with_pillow(path) as image:
                if image.format == "TIFF":
                    return _get_tiff_format(image)
                dtype = "uint16" if image.mode == "I;16" else "uint8"
                band_count = _count_bands(image)
        return PixelFormat(dtype, band_count if keep_alpha else min(band_count, 3))
    return COLOR


def _count_bands(image: Any) -> int:
    """Return the number of bands that OpenCV decodes from the current page of a Pillow image."""
    if image.mode in ("RGBA", "RGBa", "RGBX"):
        return 4
    return 1 if image.mode[0] in "1LIF" and image.mode != "LAB" else 3


def _get_tiff_format(image: Any) -> PixelFormat:
    """Return the format of a Pillow TIFF image. Single-band pages of one size and mode are its bands."""
    bits = image.tag_v2.get(_TIFF_BITS_PER_SAMPLE, (1,))
    kind = _TIFF_SAMPLE_KINDS.get(image.tag_v2.get(_TIFF_SAMPLE_FORMAT, (1,))[0], "uint")
    dtype = f"{kind}{-(-bits[0] // 8) * 8}"
    # Pillow's mode omits an extra sample that is not alpha, such as near-infrared.
    band_count = 4 if image.mode == "RGB" and len(bits) == 4 else _count_bands(image)
    if band_count == 1 and image.n_frames > 1:
        layouts = set()
        for page_index in range(image.n_frames):
            image.seek(page_index)
            layouts.add((image.size, image.mode))
        if len(layouts) == 1:
            return PixelFormat(dtype, image.n_frames, is_multipage=True)
    return PixelFormat(dtype, band_count)
