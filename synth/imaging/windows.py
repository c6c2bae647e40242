"""Crops windows from an image file, keeping its bit depth and bands."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from synth.core.files import copy_file, write_file
from synth.core.table import Array
from synth.imaging.bands import encode_bands, read_bands
from synth.imaging.codec import encode_grayscale_jpeg, encode_jpeg, read_image
from synth.imaging.pixel_formats import COLOR, GRAYSCALE, PixelFormat, read_pixel_format

_LOSSLESS_SUFFIXES = (".png", ".bmp", ".tif", ".tiff")


class WindowFormat(NamedTuple):
    """The pixel format of an image, and the file suffix of its windows."""

    pixel_format: PixelFormat
    suffix: str


def select_window_format(path: str, channels: int) -> WindowFormat:
    """Return the format for windows of the image at `path`, which is lossless if the source's is.

    `channels` is the number of bands that the trainer reads.
    """
    pixel_format = read_pixel_format(path, keep_alpha=channels not in (1, 3))
    needs_png = pixel_format.suffix == ".jpg" and path.lower().endswith(_LOSSLESS_SUFFIXES)
    return WindowFormat(pixel_format, ".png" if needs_png else pixel_format.suffix)


def write_windows(
    path: str, window_format: WindowFormat, windows: Sequence[Sequence[int]], destinations: Sequence[str]
) -> None:
    """Write each xyxy pixel window of the upright image at `path` to its destination.

    A single window is the whole image, so the file is copied if it has the windows' suffix.
    """
    if len(windows) == 1 and path.lower().endswith(window_format.suffix):
        copy_file(path, destinations[0])
        return
    pixel_format = window_format.pixel_format
    if pixel_format in (COLOR, GRAYSCALE):
        pixels = read_image(path)[..., : pixel_format.band_count]
    else:
        pixels = np.dstack(read_bands(path, pixel_format)).astype(pixel_format.dtype, copy=False)
    for (left, top, right, bottom), destination in zip(windows, destinations, strict=True):
        write_file(destination, _encode_window(pixels[top:bottom, left:right], window_format))


def _encode_window(pixels: Array, window_format: WindowFormat) -> bytes:
    """Encode (height, width, bands) pixels in `window_format`."""
    pixel_format, suffix = window_format
    if suffix != pixel_format.suffix:
        return cv2.imencode(suffix, pixels)[1].tobytes()
    if pixel_format == COLOR:
        return encode_jpeg(pixels)
    if pixel_format == GRAYSCALE:
        return encode_grayscale_jpeg(np.ascontiguousarray(pixels[..., 0]))
    return encode_bands(pixels.transpose(2, 0, 1), pixel_format)
