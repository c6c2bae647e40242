"""Convert between Shapely polygons and the flat point lists of label files.

A point list is a single ring, so the parts and holes of a shape are joined by bridges: edges that are
traversed in both directions and therefore enclose no area.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import shapely

from synth.core.table import Array, compute_offsets, expand_ranges
from synth.geometry.polygons import find_invalid_rows, is_single_ring, is_tangled, make_valid_polygons

_MIN_BRIDGED_POINTS = 7  # two joined triangles
_MAX_BRIDGE_SAMPLES = 256  # per ring; bounds the quadratic search for the shortest bridge


def build_polygons(points: Array, counts: Array) -> Array:
    """Return (n,) shapes from (point_count, 2) `points`, where shape i takes the next `counts[i]` >= 3.

    Bridged rings are split into parts and holes. Other invalid rings stay invalid.
    """
    if not len(counts):
        return np.empty(0, object)
    ring_indices = np.repeat(np.arange(len(counts)), counts)
    shapes = shapely.polygons(shapely.linearrings(points, indices=ring_indices))
    starts = np.cumsum(counts) - counts
    # A bridge makes a ring invalid, so valid rings need no search.
    candidates = np.flatnonzero(counts >= _MIN_BRIDGED_POINTS)
    for row in candidates[find_invalid_rows(shapes[candidates])].tolist():
        if is_tangled(shapes[row]):
            continue
        if (shape := _remove_bridges(points[starts[row] : starts[row] + counts[row]])) is not None:
            shapes[row] = shape
    return shapes


def _remove_bridges(ring: Array) -> Any:
    """Split an (n, 2) ring at its repeated points into a shape with parts and holes; None for one loop."""
    points = [tuple(point) for point in ring.tolist()]
    path: list[tuple[float, ...]] = []
    index_by_point: dict[tuple[float, ...], int] = {}
    loops = []
    for point in [*points, points[0]]:
        if (start := index_by_point.get(point)) is None:
            index_by_point[point] = len(path)
            path.append(point)
            continue
        if len(path) - start >= 3:
            loops.append(shapely.Polygon(path[start:]))
        for loop_point in path[start + 1 :]:
            del index_by_point[loop_point]
        del path[start + 1 :]
    if len(loops) < 2:
        return None
    # Apply the even-odd rule, as a rasterizer would: a loop inside another is a hole.
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shapely.multipolygons(loops))))
    polygons = parts[shapely.area(parts) > 0]
    return shapely.multipolygons(polygons) if len(polygons) > 1 else next(iter(polygons), None)


def merge_polygons(shapes: Array) -> Any:
    """Combine (n,) polygons into a MultiPolygon, or into their union if they overlap or are invalid."""
    parts = shapely.get_parts(shapes)
    multipolygon = shapely.multipolygons(parts)
    if multipolygon.is_valid:
        return multipolygon
    union = shapely.union_all(make_valid_polygons(parts))
    return multipolygon if union.is_empty else union


def flatten_polygons(shapes: Array) -> tuple[Array, Array]:
    """Convert each of (n,) shapes to one open ring, bridging its parts and holes.

    Return the (point_count, 2) concatenated points and the (n,) number of points in each ring.
    """
    points, shape_of_point = shapely.get_coordinates(shapes, return_index=True)
    point_offsets = compute_offsets(shape_of_point, len(shapes))
    starts = point_offsets[:-1].copy()
    counts = np.maximum(np.diff(point_offsets) - 1, 0)
    compound = np.flatnonzero(~is_single_ring(shapes))
    if len(compound):
        parts, shape_of_part = shapely.get_parts(shapes[compound], return_index=True)
        rings, part_of_ring = shapely.get_rings(parts, return_index=True)
        vertices, ring_of_vertex = shapely.get_coordinates(rings, return_index=True)
        closed_rings = np.split(vertices, compute_offsets(ring_of_vertex, len(rings))[1:-1])
        ring_offsets = compute_offsets(shape_of_part[part_of_ring], len(compound)).tolist()
        bridged = [_bridge_rings(closed_rings[start:stop]) for start, stop in pairwise(ring_offsets)]
        counts[compound] = [len(ring) for ring in bridged]
        starts[compound] = len(points) + np.cumsum(counts[compound]) - counts[compound]
        points = np.concatenate([points, *bridged])
    return points[expand_ranges(starts, starts + counts)[1]], counts


def _bridge_rings(closed_rings: list[Array]) -> Array:
    """Join closed (n, 2) rings into one open ring, with bridges between nearby vertices."""
    path = closed_rings[0][:-1]
    for closed_ring in closed_rings[1:]:
        ring = closed_ring[:-1]
        # The shortest bridge changes the fewest pixels of a rasterized mask.
        path_step = len(path) // _MAX_BRIDGE_SAMPLES + 1
        ring_step = len(ring) // _MAX_BRIDGE_SAMPLES + 1
        dx, dy = (np.subtract.outer(path[::path_step, axis], ring[::ring_step, axis]) for axis in (0, 1))
        distances = np.abs(dx) + np.abs(dy)
        path_index, ring_index = divmod(int(distances.argmin()), distances.shape[1])
        path_index *= path_step
        ring_index *= ring_step
        path = np.concatenate(
            [path[: path_index + 1], ring[ring_index:], ring[: ring_index + 1], path[path_index:]]
        )
    return path


def fill_missing_polygons(polygon: Array, box: Array) -> Array:
    """Return a copy of (n,) polygons with each missing or empty one replaced by its (n, 4) xyxy box."""
    shapes = polygon.copy()
    is_missing = shapely.is_missing(polygon) | shapely.is_empty(polygon)
    shapes[is_missing] = shapely.box(*box[is_missing].T)
    return shapes


def is_rectangle(corners: Array) -> Array:
    """Return an (n,) mask of the (n, 4, 2) quadrilaterals that are rectangles up to whole-pixel rounding.

    The tolerance on the diagonals is at most 2 pixels, plus 0.5% of their length.
    """
    a, b, c, d = corners.transpose(1, 0, 2)
    # The diagonals of a rectangle have the same length and the same midpoint.
    diagonal_ac = np.hypot(*(c - a).T)
    diagonal_bd = np.hypot(*(d - b).T)
    tolerance = np.minimum(2.0, 0.1 * diagonal_ac) + 0.005 * diagonal_ac
    return (np.abs(diagonal_ac - diagonal_bd) <= tolerance) & (np.hypot(*(a + c - b - d).T) <= tolerance)
