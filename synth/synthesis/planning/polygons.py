"""Vectorised affine transforms and clipping for arrays of Shapely polygons."""

import numpy as np
import shapely

from synth.core.table import Array, split_batches
from synth.geometry.boxes import compute_box_sizes, transform_points
from synth.geometry.polygons import is_single_ring, make_valid_polygons

VERTEX_BATCH_SIZE = 12_000  # keeps the per-vertex matrices in the CPU cache


def transform_polygons(polygons: Array, matrices: Array) -> Array:
    """Return new polygons, each transformed by its row of the (n, 2, 3) `matrices`. None stays None."""
    vertex_counts = shapely.get_num_coordinates(polygons)
    is_simple = is_single_ring(polygons)
    transformed = polygons.copy()

    def transform_vertices(rows: Array) -> Array:
        """Return the transformed (k, 2) vertices of the polygons at `rows`."""
        vertex_matrices = matrices[rows].repeat(vertex_counts[rows], 0)
        return transform_points(shapely.get_coordinates(polygons[rows]), vertex_matrices)

    # Building a polygon from an array is four times as fast as setting the coordinates of a copy.
    simple_rows = np.flatnonzero(is_simple)
    for batch in split_batches(vertex_counts[simple_rows], VERTEX_BATCH_SIZE):
        rows = simple_rows[batch]
        ragged_offsets = np.append(0, np.cumsum(vertex_counts[rows])), np.arange(len(rows) + 1)
        transformed[rows] = shapely.from_ragged_array(
            shapely.GeometryType.POLYGON, transform_vertices(rows), ragged_offsets
        )
    complex_rows = np.flatnonzero(~is_simple & (vertex_counts > 0))
    for batch in split_batches(vertex_counts[complex_rows], VERTEX_BATCH_SIZE):
        rows = complex_rows[batch]
        transformed[rows] = shapely.set_coordinates(polygons[rows], transform_vertices(rows))
    return transformed


def repair_polygons(polygons: Array) -> Array:
    """Make invalid polygons valid in place, and return the array. Rounding can make touching rings cross."""
    is_invalid = ~shapely.is_valid(polygons)
    polygons[is_invalid] = make_valid_polygons(polygons[is_invalid])
    return polygons


def clip_polygons(polygons: Array, windows: Array) -> Array:
    """Return the part of each valid polygon that lies inside its row of the (n, 4) xyxy `windows`."""
    bounds = shapely.bounds(polygons)
    rows = np.flatnonzero(((bounds[:, :2] < windows[:, :2]) | (bounds[:, 2:] > windows[:, 2:])).any(axis=1))
    originals, windows = polygons[rows], windows[rows]

    # `clip_by_rect` is fast but takes a single rectangle, so map each window to the unit square and back.
    width, height = np.maximum(compute_box_sizes(windows).T, 1e-9)
    left, top = windows[:, :2].T
    zero = np.zeros(len(windows))
    to_unit = np.stack([1 / width, zero, -left / width, zero, 1 / height, -top / height], 1)
    from_unit = np.stack([width, zero, left, zero, height, top], 1)
    clipped = shapely.clip_by_rect(transform_polygons(originals, to_unit.reshape(-1, 2, 3)), 0, 0, 1, 1)
    clipped = transform_polygons(clipped, from_unit.reshape(-1, 2, 3))
    needs_fallback = ~shapely.is_valid(clipped) | shapely.is_empty(clipped)
    rectangles = shapely.box(*windows[needs_fallback].T)
    clipped[needs_fallback] = shapely.intersection(originals[needs_fallback], rectangles)

    result = polygons.copy()
    result[rows] = drop_lines_and_points(clipped)
    return result


def drop_lines_and_points(geometries: Array) -> Array:
    """Reduce geometry collections to their polygonal parts in place, and return the array."""
    is_collection = shapely.get_type_id(geometries) == shapely.GeometryType.GEOMETRYCOLLECTION
    geometries[is_collection] = shapely.buffer(geometries[is_collection], 0)
    return geometries
