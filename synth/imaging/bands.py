"""Decodes and encodes images at their stored bit depth, with all of their bands."""

import cv2
import numpy as np

from synth.core.errors import DataError
from synth.core.table import Array
from synth.imaging.codec import TIFF_SIGNATURES, read_encoded, reduce_size
from synth.imaging.exif import ORIENTATION_TAG, TRANSPOSED_ORIENTATIONS, UPRIGHT
from synth.imaging.headers import open_with_pillow
from synth.imaging.pixel_formats import PixelFormat

_WARPABLE_DTYPES = ("uint8", "uint16", "int16", "float32", "float64")
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}  # by orientation, once transposed
_TIFF_PARAMETERS = (cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_LZW)


def read_bands(path: str, pixel_format: PixelFormat, reduction: int = 1) -> list[Array]:
    """Decode an image to upright (height, width) bands in OpenCV's order, downscaled by `reduction`.

    A sample type that OpenCV can't warp is converted to float64. Raise `DataError` if the image is
    undecodable, or does not have `pixel_format`.
    """
    encoded = read_encoded(path)
    page_range = 0, pixel_format.band_count if pixel_format.is_multipage else 1
    is_decoded, pages = cv2.imdecodemulti(
        np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED, range=page_range
    )
    if not is_decoded:
        raise DataError(f"{path}: the image can't be decoded")
    pixels = np.dstack(pages)[..., : pixel_format.band_count]
    if (pixels.dtype.name, pixels.shape[2]) != pixel_format[:2]:
        actual_format = PixelFormat(pixels.dtype.name, pixels.shape[2])
        raise DataError(
            f"{path}: the header declares {pixel_format} pixels, but they decode as {actual_format}"
        )
    if not encoded.startswith(TIFF_SIGNATURES):  # with IMREAD_UNCHANGED, OpenCV rotates only TIFF
        with open_with_pillow(path) as image:
            orientation = image.getexif().get(ORIENTATION_TAG, UPRIGHT)
        pixels = pixels.swapaxes(0, 1) if orientation in TRANSPOSED_ORIENTATIONS else pixels
        pixels = np.flip(pixels, _FLIPPED_AXES.get(orientation, ()))
    dtype = pixel_format.dtype if pixel_format.dtype in _WARPABLE_DTYPES else "float64"
    return [reduce_size(np.ascontiguousarray(band, dtype), reduction) for band in pixels.transpose(2, 0, 1)]


def encode_bands(bands: Array, pixel_format: PixelFormat) -> bytes:
    """Encode (bands, height, width) pixels losslessly, in the file type of `pixel_format.suffix`."""
    parameters = _TIFF_PARAMETERS if pixel_format.suffix == ".tiff" else ()
    if pixel_format.is_multipage:
        is_encoded, encoded = cv2.imencodemulti(pixel_format.suffix, list(bands), parameters)
    else:
        is_encoded, encoded = cv2.imencode(pixel_format.suffix, np.dstack(list(bands)), parameters)
    if not is_encoded:
        raise DataError(f"{pixel_format} pixels can't be encoded as {pixel_format.suffix}")
    return encoded.tobytes()
