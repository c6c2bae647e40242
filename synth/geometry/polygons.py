"""Functions on arrays of Shapely polygons, shared by reading, repairing and planning."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely

from synth.core.parallel import map_parallel
from synth.core.table import Array, split_batches

_VERTICES_PER_BATCH = 30_000
_MAX_EXACT_VERTICES = 200  # an exact repair of so few is quick, however often they cross
_MAX_EXACT_CROSSINGS = 200
_SAMPLES_PER_EDGE = 30
_RASTER_SIDE = 1024


def map_geometries(function: Callable[[Array], Array], geometries: Array) -> Array:
    """Apply a vectorised Shapely function to (n,) geometries, in threaded batches if there are many."""
    parts = [
        geometries[part]
        for part in split_batches(shapely.get_num_coordinates(geometries), _VERTICES_PER_BATCH)
    ]
    # Shapely releases the GIL, so threads run in parallel.
    return np.concatenate(map_parallel(function, parts)) if len(parts) > 1 else function(geometries)


def find_invalid_rows(geometries: Array) -> Array:
    """Return the indices of the invalid geometries. None entries are not reported."""
    return np.flatnonzero(shapely.is_geometry(geometries) & ~map_geometries(shapely.is_valid, geometries))


def is_single_ring(geometries: Array) -> Array:
    """Return an (n,) mask of the geometries that are one non-empty polygon without holes."""
    is_polygon = (shapely.get_type_id(geometries) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(
        geometries
    )
    return is_polygon & (shapely.get_num_interior_rings(geometries) == 0)


def make_valid_polygons(geometries: Any) -> Any:
    """Return a valid geometry that covers the same area as each input, without zero-area parts.

    An outline for which `is_tangled` is true is approximated by its raster silhouette, without holes.
    """
    shapes = np.array(geometries, object)
    flat_shapes = shapes.reshape(-1)
    for row in np.flatnonzero(shapely.get_num_coordinates(flat_shapes) > _MAX_EXACT_VERTICES).tolist():
        if is_tangled(flat_shapes[row]):
            flat_shapes[row] = _trace_silhouette(flat_shapes[row])
    return shapely.make_valid(shapes, method="structure", keep_collapsed=False)


def is_tangled(shape: Any) -> bool:
    """Return whether an outline of over 200 vertices crosses itself over 200 times, so that repair is slow.

    The number of crossings is estimated from a fixed sample of edge pairs, so the test takes linear time.
    """
    points = shapely.get_coordinates(shape) @ (1, 1j)
    if len(points) <= _MAX_EXACT_VERTICES:
        return False
    starts, edges = points[:-1], np.diff(points)
    first, second = np.random.default_rng(0).integers(len(edges), size=(2, _SAMPLES_PER_EDGE * len(edges)))
    is_crossing = np.ones(len(first), bool)
    for line, other in ((first, second), (second, first)):
        direction, offset = edges[line].conj(), starts[other] - starts[line]
        is_crossing &= (direction * offset).imag * (direction * (offset + edges[other])).imag < -1e-9
    return bool(is_crossing.mean() * len(edges) ** 2 / 2 > _MAX_EXACT_CROSSINGS)


def _trace_silhouette(shape: Any) -> Any:
    """Return the area that a shape's outline encloses, traced from a raster of `_RASTER_SIDE` pixels."""
    import cv2

    points = shapely.get_coordinates(shape)
    origin, pixel_size = points.min(axis=0), np.ptp(points, axis=0) / (_RASTER_SIDE - 1)
    rings = shapely.get_rings(shapely.get_parts(shape))
    paths = [
        np.rint((shapely.get_coordinates(ring) - origin) / pixel_size).astype(np.int32) for ring in rings
    ]
    raster = cv2.polylines(np.zeros((_RASTER_SIDE, _RASTER_SIDE), np.uint8), paths, True, (1,))
    # Closing removes the one-pixel gaps between edges, each of which would add vertices to repair.
    raster = cv2.morphologyEx(raster, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    contours = cv2.findContours(raster, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return shapely.MultiPolygon(
        [shapely.Polygon(contour[:, 0] * pixel_size + origin) for contour in contours if len(contour) >= 3]
    )
