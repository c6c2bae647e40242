"""Decodes and encodes images as 8-bit BGR, after EXIF rotation."""

import io
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from synth.core.errors import DataError
from synth.core.table import Array
from synth.imaging.exif import is_upright_jpeg

JPEG_QUALITY = 95
TIFF_SIGNATURES = (b"II", b"MM")
_RANGE_PERCENTILES = (0.5, 99.5)  # these ignore a sensor's dead and hot pixels
_RANGE_SAMPLES_PER_SIDE = 128
_IMREAD_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


def read_encoded(path: str | Path) -> bytes:
    """Return the bytes of an image file, or raise `DataError`."""
    try:
        with open(path, "rb", buffering=0) as file:
            encoded = file.read()
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    if not encoded:
        raise DataError(f"{path}: the image can't be decoded")
    return encoded


def read_image(path: str | Path, reduction: int = 1, stretch: bool = True) -> Array:
    """Decode an image file to (height, width, 3) uint8 BGR, downscaled by `reduction` (1, 2, 4 or 8).

    Above 8 bits, the range of values that the image uses becomes 0 to 255. Without `stretch`, a 16-bit image
    keeps its high byte instead, as in the trainer. Raise `DataError` if the file is unreadable or
    undecodable.
    """
    return decode_image(read_encoded(path), path, reduction, stretch)


def decode_image(encoded: bytes, path: str | Path, reduction: int = 1, stretch: bool = True) -> Array:
    """Decode the bytes of an image file as `read_image` does. Errors name `path`."""
    if reduction == 1 and is_upright_jpeg(encoded):
        # simplejpeg gives the same pixels as OpenCV in up to 25% less time. OpenCV is the fallback.
        with suppress(ValueError):
            if simplejpeg.decode_jpeg_header(encoded)[2] == "YCbCr":
                return simplejpeg.decode_jpeg(encoded, "BGR")
    buffer = np.frombuffer(encoded, np.uint8)
    if encoded[4:8] == b"ftyp":
        pixels = _decode_avif(encoded)
    elif encoded.startswith(TIFF_SIGNATURES):
        # OpenCV reduces a rotated TIFF to its unrotated size, and can't expand a float band to colour.
        pixels = cv2.imdecode(buffer, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    else:
        pixels = cv2.imdecode(buffer, _IMREAD_FLAGS[reduction] | cv2.IMREAD_ANYDEPTH)
        reduction = 1
    if pixels is None:
        raise DataError(f"{path}: the image can't be decoded")
    pixels = reduce_size(_convert_to_uint8(pixels, stretch), reduction)
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)


def _decode_avif(encoded: bytes) -> Array | None:
    """Return upright BGR pixels, or None for a damaged file. OpenCV would ignore the orientation."""
    from PIL import Image, ImageOps

    with suppress(OSError, ValueError, SyntaxError, RuntimeError), Image.open(io.BytesIO(encoded)) as image:
        return cv2.cvtColor(np.asarray(ImageOps.exif_transpose(image).convert("RGB")), cv2.COLOR_RGB2BGR)
    return None


def _convert_to_uint8(pixels: Array, stretch: bool) -> Array:
    """Convert `pixels` of any sample type to uint8, as `read_image` describes."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == np.uint16 and not stretch:
        return (pixels >> 8).astype(np.uint8)
    low, high = compute_value_range(pixels)
    levels = (pixels.astype(np.float32).clip(low, high) - low) * (255 / (high - low or 1))
    return np.nan_to_num(levels, copy=False).round().astype(np.uint8)


def compute_value_range(pixels: Array) -> tuple[float, float]:
    """Return the 0.5th and 99.5th percentile of a sample of the finite `pixels`; 0 and 255 for uint8."""
    if pixels.dtype == np.uint8:
        return 0, 255
    step = min(pixels.shape[:2]) // _RANGE_SAMPLES_PER_SIDE + 1
    samples = pixels[::step, ::step].astype(np.float64)
    samples = samples[np.abs(samples) < 1e38]  # rasters mark missing data with NaN or the float32 limit
    low, high = np.percentile(samples, _RANGE_PERCENTILES).tolist() if samples.size else (0, 0)
    return low, high


def reduce_size(pixels: Array, reduction: int) -> Array:
    """Downscale (height, width, ...) `pixels` by the factor `reduction`, by area averaging."""
    if reduction == 1:
        return pixels
    size = [max(side // reduction, 1) for side in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def select_decoder_reduction(scale: float) -> int:
    """Return the largest decoder downscale factor that keeps all detail visible at `scale`.

    >>> [select_decoder_reduction(scale) for scale in (2.0, 0.6, 0.5, 0.01)]
    [1, 1, 2, 8]
    """
    return max(reduction for reduction in _IMREAD_FLAGS if reduction == 1 or reduction * scale <= 1)


def encode_jpeg(pixels: Array, quality: int = JPEG_QUALITY) -> bytes:
    """Encode (height, width, 3) uint8 BGR pixels as a JPEG with 4:2:0 chroma subsampling."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, "BGR", "420", fastdct=False)


def encode_grayscale_jpeg(pixels: Array) -> bytes:
    """Encode (height, width) uint8 pixels as a single-band JPEG."""
    return simplejpeg.encode_jpeg(pixels[..., None], JPEG_QUALITY, "GRAY", "Gray", fastdct=False)
