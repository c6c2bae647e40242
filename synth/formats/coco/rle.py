"""Convert COCO run-length encoded (RLE) masks to polygons that follow pixel edges exactly, and back."""

from typing import Any

import numpy as np
import shapely

from synth.core import limits
from synth.core.table import Array, expand_ranges
from synth.geometry.polygons import make_valid_polygons


def decode_rle_polygon(rle: dict[str, Any], width: int, height: int) -> Any:
    """Return an RLE mask as a Shapely shape with holes, in pixels, or None if the mask is empty.

    Raise `ValueError` if the mask is corrupt or does not match the image's `width` and `height`.
    """
    if rle.get("size") != [height, width]:
        raise ValueError(f"its mask's size is not the image's, [{height}, {width}]")
    if width * height > limits.MAX_IMAGE_PIXELS:
        raise ValueError(f"its mask is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels")
    counts = rle.get("counts")
    try:
        runs = _decompress_counts(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        raise ValueError("its mask's `counts` are damaged") from error
    area = width * height
    if runs.ndim != 1 or ((runs < 0) | (runs > area)).any() or runs.sum() != area:
        raise ValueError("its mask's `counts` do not add up to the image's size")
    if not runs[1::2].any():
        return None
    # Runs are in column-major order. The empty columns on both sides are not expanded.
    run_ends = np.cumsum(runs)
    left = int(runs[0]) // height
    right = -(-int(run_ends[1::2][-1]) // height)
    lengths = np.diff(np.clip(run_ends, left * height, right * height), prepend=left * height).astype(int)
    columns = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), lengths).reshape(-1, height)
    return _trace_contours(columns, left)


def encode_rle(shape: Any, width: int, height: int) -> dict[str, Any]:
    """Return the uncompressed RLE of the pixels whose centres lie inside a Shapely shape.

    >>> encode_rle(shapely.box(1, 1, 3, 2), 4, 3)
    {'size': [3, 4], 'counts': [4, 1, 2, 1, 4]}
    """
    points, rings = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(shape)), return_index=True)
    is_edge = rings[1:] == rings[:-1]
    (x1, y1), (x2, y2) = points[:-1][is_edge].T, points[1:][is_edge].T
    # A run starts or ends wherever an edge crosses the centre line of a pixel column.
    first, stop = np.ceil(np.sort([x1, x2], axis=0) - 0.5).clip(0, width).astype(int)
    edges, columns = expand_ranges(first, stop)
    y = y1[edges] + (columns + 0.5 - x1[edges]) * (y2 - y1)[edges] / (x2 - x1)[edges]
    crossings = columns * height + np.ceil(y - 0.5).clip(0, height).astype(int)
    offsets, crossing_counts = np.unique(crossings, return_counts=True)
    offsets = offsets[(crossing_counts % 2 == 1) & (offsets < width * height)]
    return {"size": [height, width], "counts": np.diff([0, *offsets, width * height]).tolist()}


def _decompress_counts(text: str) -> Array:
    """Decode a compressed `counts` string into (n,) run lengths.

    Each character holds five bits, low bits first, and a continuation bit. From the fourth run on, the value
    is the difference from the run two before. pycocotools is not used because it does not check mask bounds.
    """
    codes = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - 48
    last = np.flatnonzero(codes & 32 == 0)
    first = np.concatenate([[0], last[:-1] + 1])
    shifts = 5 * (np.arange(len(codes)) - np.repeat(first, last - first + 1))
    runs = np.add.reduceat((codes & 31) << shifts, first) - ((codes[last] & 16) << (shifts[last] + 1))
    runs[1::2] = np.cumsum(runs[1::2])
    runs[2::2] = np.cumsum(runs[2::2])
    return runs


def _trace_contours(columns: Array, left: int) -> Any:
    """Return the Shapely shape of a transposed (width, height) binary mask that starts at x = `left`."""
    import cv2

    top, _, height, _ = cv2.boundingRect(columns)
    # Contours pass through pixel centres. At twice the resolution, those round to the original pixel corners.
    upscaled = columns[:, top : top + height].repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(upscaled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0, ::-1] + 1) // 2 + (left, top) for contour in contours]
    parents = hierarchy[0, :, 3].tolist()
    holes_by_shell: dict[int, list[Array]] = {index: [] for index, parent in enumerate(parents) if parent < 0}
    for ring, parent in zip(rings, parents, strict=True):
        if parent >= 0:
            holes_by_shell[parent].append(ring)
    parts = [shapely.Polygon(rings[shell], holes) for shell, holes in holes_by_shell.items()]
    shape = shapely.remove_repeated_points(parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts))
    return shape if shape.is_valid else make_valid_polygons(shape)
