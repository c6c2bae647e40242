"""Functions on oriented boxes, which are stored as polygons with four corners."""

import numpy as np
import shapely

from synth.core.table import Array


def fit_oriented_boxes(rectangles: Array, windows: Array) -> Array:
    """Shrink (n,) Shapely rectangles to fit inside their (n, 4) windows, keeping each one's angle.

    Each result is the larger of two candidates: the rectangle trimmed at each window edge in turn, and the
    rectangle scaled about the centroid of its visible part.

    >>> fitted = fit_oriented_boxes(np.array([shapely.box(-4, 1, 6, 3)]), np.array([[0.0, 0, 9, 9]]))
    >>> shapely.bounds(fitted).round(6).tolist()
    [[0.0, 1.0, 6.0, 3.0]]
    """
    corners = shapely.get_coordinates(rectangles).reshape(-1, 5, 2)[:, :4]
    window_min = windows[:, None, :2]
    window_max = windows[:, None, 2:]
    trimmed = corners
    for axis in (0, 1):
        trimmed = _trim_to_half_plane(trimmed, window_min[..., axis] - trimmed[..., axis])
        trimmed = _trim_to_half_plane(trimmed, trimmed[..., axis] - window_max[..., axis])

    # At a window's corner, trimming for one edge can leave nothing inside the next. Shrinking always works.
    centres = shapely.centroid(shapely.intersection(rectangles, shapely.box(*windows.T)))
    pivot = np.column_stack([shapely.get_x(centres), shapely.get_y(centres)])[:, None]
    clearance = np.where(corners > pivot, window_max - pivot, pivot - window_min)
    scale = np.minimum((clearance / np.maximum(np.abs(corners - pivot), 1e-12)).min(axis=(1, 2)), 1)
    shrunk = pivot + (corners - pivot) * scale[:, None, None]

    is_trimmed_larger = shapely.area(shapely.polygons(trimmed)) >= shapely.area(shapely.polygons(shrunk))
    return shapely.polygons(
        np.clip(np.where(is_trimmed_larger[:, None, None], trimmed, shrunk), window_min, window_max)
    )


def _trim_to_half_plane(corners: Array, distances: Array) -> Array:
    """Return the (n, 4, 2) corners of the largest sub-rectangle of each rectangle inside a half-plane.

    `distances` holds the (n, 4) signed distances of the corners from its boundary; positive is outside.
    """
    rows = np.arange(len(corners))[:, None]
    innermost = distances.argmin(axis=1)[:, None]
    order = (innermost + np.arange(4)) % 4
    origin, next_corner, _, previous_corner = corners[rows, order].transpose(1, 0, 2)
    origin_distance, *neighbour_distances = distances[rows, order[:, [0, 1, 3]]].T
    depth = np.maximum(-origin_distance, 0)
    a, b = (np.maximum(distance - origin_distance, 1e-12) for distance in neighbour_distances)
    # The fractions s and t of the two sides maximise s·t subject to s·a + t·b <= depth.
    s = np.clip(np.maximum(depth / 2, depth - b) / a, 0, 1)
    t = np.clip(np.maximum(depth / 2, depth - a) / b, 0, 1)
    first_side = (next_corner - origin) * s[:, None]
    second_side = (previous_corner - origin) * t[:, None]
    result = np.empty_like(corners)
    result[rows, order] = np.stack(
        [origin, origin + first_side, origin + first_side + second_side, origin + second_side], axis=1
    )
    return result
