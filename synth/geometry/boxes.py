"""Array functions on boxes and affine matrices. Boxes are x1, y1, x2, y2 in pixels; matrices are 2×3."""

import numpy as np

from synth.core.table import Array


def compute_box_sizes(boxes: Array) -> Array:
    """Return the (..., 2) widths and heights of (..., 4) boxes."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_box_areas(boxes: Array) -> Array:
    """Return the (...) areas of (..., 4) boxes."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def get_image_boxes(sizes: Array) -> Array:
    """Return the (..., 4) boxes that cover whole images of the given (..., 2) widths and heights."""
    return np.concatenate([np.zeros_like(sizes), sizes], axis=-1)


def clip_boxes(boxes: Array, windows: Array) -> Array:
    """Clip each of the (n, 4) boxes to the corresponding row of the (n, 4) `windows`.

    >>> clip_boxes(np.array([[-1, 2, 5, 9]]), np.array([[0, 0, 4, 4]])).tolist()
    [[0, 2, 4, 4]]
    """
    return np.minimum(np.maximum(boxes, windows[:, [0, 1, 0, 1]]), windows[:, [2, 3, 2, 3]])


def compute_intersection_areas(a: Array, b: Array) -> Array:
    """Return the (...) intersection areas of two broadcastable (..., 4) box arrays."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def transform_points(points: Array, matrices: Array) -> Array:
    """Apply (..., 2, 3) affine matrices to the corresponding (..., 2) points."""
    x, y = points[..., 0], points[..., 1]
    rows = [matrices[..., row, 0] * x + matrices[..., row, 1] * y + matrices[..., row, 2] for row in (0, 1)]
    return np.stack(rows, axis=-1)


def transform_boxes(boxes: Array, matrices: Array, roundness: float | Array) -> Array:
    """Apply (n, 2, 3) affine matrices to (n, 4) boxes, and return the (n, 4) axis-aligned bounds.

    The transformed shape is a rounded rectangle inscribed in the box. A `roundness` of 1 gives the box
    itself, and 2 the inscribed ellipse.

    >>> rotate_90 = np.array([[[0.0, 1, 0], [-1, 0, 4]]])
    >>> transform_boxes(np.array([[0.0, 0, 4, 2]]), rotate_90, 1.5).round(9).tolist()
    [[0.0, 0.0, 2.0, 4.0]]
    """
    x = (boxes[:, 0] + boxes[:, 2]) / 2
    y = (boxes[:, 1] + boxes[:, 3]) / 2
    half_width = boxes[:, 2] - x
    half_height = boxes[:, 3] - y
    transformed = np.empty((len(boxes), 4))
    for axis in (0, 1):
        x_coefficient, y_coefficient, translation = matrices[:, axis].T
        centre = x_coefficient * x + y_coefficient * y + translation
        x_term = np.abs(x_coefficient * half_width) ** roundness
        y_term = np.abs(y_coefficient * half_height) ** roundness
        half_extent = (x_term + y_term) ** (1 / roundness)
        transformed[:, axis] = centre - half_extent
        transformed[:, axis + 2] = centre + half_extent
    return transformed


def compute_determinants(matrices: Array) -> Array:
    """Return the (n,) area scale factors of (n, 2, 3) affine matrices; negative for a flip."""
    return matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0]


def compute_clipped_edge_areas(x: Array, y: Array, width: Array, height: Array) -> Array:
    """Return the (n,) Green's theorem term of the edge from each vertex to the next; the last is 0.

    All arguments have shape (n,). Summed over a closed ring, the terms give its signed area inside the
    window (0, 0, width, height).

    >>> x, y = np.array([[-1.0, 3, -1, -1], [0, 0, 4, 0]])
    >>> float(compute_clipped_edge_areas(x, y, *np.full((2, 4), 9)).sum())
    4.5
    """
    clipped_x = np.minimum(np.maximum(x, 0), width)
    clipped_y = np.minimum(np.maximum(y, 0), height)
    areas = np.append((clipped_x[1:] + clipped_x[:-1]) / 2 * (clipped_y[1:] - clipped_y[:-1]), 0)
    # The trapezoid rule is exact except for edges that cross a window boundary, which are integrated below.
    outcode = (x > 0) + (x > width) * np.int8(2) + (y > 0) * np.int8(4) + (y > height) * np.int8(8)
    edges = np.flatnonzero((outcode[1:] != outcode[:-1]) & (clipped_y[1:] != clipped_y[:-1]))
    dx = x[edges + 1] - x[edges]
    dy = y[edges + 1] - y[edges]
    x, y, width = x[edges], y[edges], width[edges]
    y0, y1 = clipped_y[edges], clipped_y[edges + 1]
    min_x, max_x = np.sort(x + dx * (np.stack([y0, y1]) - y) / np.where(dy == 0, 1, dy), axis=0)
    entry_x = np.clip(min_x, 0, width)
    exit_x = np.clip(max_x, 0, width)
    integral = (exit_x - entry_x) * (exit_x + entry_x) / 2 + width * (max_x - np.clip(width, min_x, max_x))
    is_vertical = max_x - min_x < 1e-9
    areas[edges] = (y1 - y0) * np.where(
        is_vertical, entry_x, integral / np.where(is_vertical, 1, max_x - min_x)
    )
    return areas
