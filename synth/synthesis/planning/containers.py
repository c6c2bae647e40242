"""Finds nested objects, such as a helmet inside a person, which tiles treat as a single source."""

import numpy as np
import shapely

from synth.core.dataset import Objects
from synth.core.table import Array, expand_ranges, split_batches
from synth.geometry.boxes import compute_box_areas, compute_intersection_areas

_MIN_COVERED_FRACTION = 0.5  # of the content's box
_MIN_AREA_RATIO = 2  # of the container's box to the content's; objects of similar size merely overlap
_PAIR_BATCH_SIZE = 500_000


def find_containers(objects: Objects) -> Array:
    """Return the (objects,) row of the largest object that contains each object, or -1 if none does.

    A container's box is at least twice as large as its content's, and covers over half of it. A container's
    polygon must also include the centre of the content's box.
    """
    containers = np.full(len(objects), -1)
    boxes, areas = objects.box, compute_box_areas(objects.box)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    # Offsetting x by image makes one sorted search find the centres within each box's horizontal range.
    offsets = objects.image * (np.abs(boxes).max(initial=0) * 2 + 1)
    order = np.argsort(offsets + centres[:, 0])
    by_area = np.argsort(areas, kind="stable")
    starts, stops = np.searchsorted((offsets + centres[:, 0])[order], (offsets + boxes[:, ::2].T)[:, by_area])
    for batch in split_batches(stops - starts, _PAIR_BATCH_SIZE):
        rows, positions = expand_ranges(starts[batch], stops[batch])
        outer, inner = by_area[batch][rows], order[positions]
        is_larger = areas[outer] >= _MIN_AREA_RATIO * areas[inner]
        outer, inner = outer[is_larger], inner[is_larger]
        is_nested = (
            compute_intersection_areas(boxes[outer], boxes[inner]) > _MIN_COVERED_FRACTION * areas[inner]
        )
        outer, inner = outer[is_nested], inner[is_nested]
        polygons = objects.polygon[outer]
        is_nested = shapely.is_missing(polygons) | shapely.intersects_xy(polygons, *centres[inner].T)
        # Pairs are in ascending order of the container's area, and the last assignment to an index wins.
        containers[inner[is_nested]] = outer[is_nested]
    return containers
