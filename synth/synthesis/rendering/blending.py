"""Alpha-blends a cutout onto a canvas, using a blurred mask of its outline."""

import cv2
import numpy as np

from synth.core.table import Array
from synth.synthesis.plan import Layers
from synth.synthesis.rendering.planes import Planes

_SUBPIXEL_BITS = 4


def compute_fixed_point_rings(layers: Layers) -> list[list[Array] | None]:
    """Return each outline's rings in OpenCV's fixed point: 1/16 pixel, from the window's top-left pixel."""

    def to_fixed_point(points: Array, layer_indices: Array) -> Array:
        """Convert (k, 2) canvas coordinates, overwriting `points`."""
        points -= (layers.window[:, :2] + 0.5).take(layer_indices, 0)
        points *= 1 << _SUBPIXEL_BITS
        return np.rint(points, out=points).astype(np.int32)

    return layers.extract_rings(to_fixed_point)


def rasterize_alpha_masks(
    rings: list[Array], window: list[int], chroma_window: list[int], sigma: float
) -> Planes:
    """Return uint8 alpha masks of `rings` for the luma and chroma xyxy windows, at 50% on the outline.

    `sigma` is the positive standard deviation of the edge's Gaussian blur, in pixels.
    """
    left, top, right, bottom = window
    hard_mask = np.zeros((bottom - top + 1, right - left + 1), np.uint8)
    cv2.fillPoly(hard_mask, rings, 255, shift=_SUBPIXEL_BITS)
    # The fill includes the pixels that an edge crosses, which are half covered on average.
    cv2.polylines(hard_mask, rings, True, 128, shift=_SUBPIXEL_BITS)
    mask = cv2.GaussianBlur(hard_mask, (0, 0), sigma)
    x1, y1, x2, y2 = chroma_window
    chroma_mask = mask[2 * y1 - top : 2 * y2 - top, 2 * x1 - left : 2 * x2 - left]
    if chroma_mask.size:
        subsampled = cv2.resize(chroma_mask, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        chroma_mask = cv2.merge([subsampled, subsampled])
    return mask[:-1, :-1], chroma_mask


def blend_cutout(canvas: Planes, cutout: Planes, alpha_masks: Planes) -> None:
    """Blend `cutout` into `canvas` in place. This overwrites `cutout`."""
    for background, foreground, alpha in zip(canvas, cutout, alpha_masks, strict=True):
        if background.size:
            cv2.multiply(foreground, alpha, foreground, 1 / 255)
            cv2.multiply(background, ~alpha, background, 1 / 255)
            cv2.add(background, foreground, background)
