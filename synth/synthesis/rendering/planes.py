"""Images in JPEG's YCbCr 4:2:0 layout: luma per pixel, and two chroma values per 2×2 block.

Warping, blurring and adding noise in this layout touches half the bytes of BGR, and loses nothing that the
encoder would have kept.
"""

import cv2
import numpy as np
import simplejpeg

from synth.core.table import Array
from synth.imaging.codec import JPEG_QUALITY

Planes = tuple[Array, Array]  # uint8 luma (height, width), and interleaved Cr and Cb (rows, columns, 2)
NEUTRAL_CHROMA = 128


def to_source_planes(pixels: Array) -> Planes:
    """Convert a (height, width, 3) BGR image to luma and full-resolution chroma. This overwrites `pixels`.

    Chroma is not subsampled, because a warp may move a block anywhere. Its shape is (height + 1, width + 1,
    2): one sample per pixel corner, the mean of two diagonally adjacent pixels.
    """
    height, width = pixels.shape[:2]
    padded_shape = height + 2, width + 2, 2
    luma = np.empty((height, width), np.uint8)
    chroma = np.empty(padded_shape, np.uint8)
    # `chroma` and `pixels` double as scratch memory: page faults on new arrays cost more than the arithmetic.
    cr, cb = np.ndarray((2, height, width), np.uint8, chroma)
    cv2.split(cv2.cvtColor(pixels, cv2.COLOR_BGR2YCrCb, dst=pixels), [luma, cr, cb])
    padded = (
        np.ndarray(padded_shape, np.uint8, pixels) if pixels.size >= chroma.size else np.empty_like(chroma)
    )
    cv2.merge([cr, cb], padded[1:-1, 1:-1])
    padded[0], padded[-1] = padded[1], padded[-2]
    padded[:, 0], padded[:, -1] = padded[:, 1], padded[:, -2]
    return luma, cv2.addWeighted(padded[:-1, :-1], 0.5, padded[1:, 1:], 0.5, 0, dst=chroma[:-1, :-1])


def to_bgr(planes: Planes) -> Array:
    """Convert 4:2:0 `planes` to a (height, width, 3) BGR image."""
    luma, chroma = planes
    height, width = luma.shape
    merged = cv2.merge([luma, cv2.resize(chroma, None, fx=2, fy=2)[:height, :width]])
    return cv2.cvtColor(merged, cv2.COLOR_YCrCb2BGR, dst=merged)


def to_jpeg(planes: Planes) -> bytes:
    """Encode 4:2:0 `planes` as JPEG, without a colour conversion."""
    luma, chroma = planes
    cr, cb = cv2.split(chroma)
    height, width = luma.shape
    if height % 2 or width % 2:
        # The encoder reads whole 2×2 blocks, including past the edge of an odd-sized image.
        luma = cv2.copyMakeBorder(luma, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)[:height, :width]
    return simplejpeg.encode_jpeg_yuv_planes(luma, cb, cr, JPEG_QUALITY, fastdct=False)
