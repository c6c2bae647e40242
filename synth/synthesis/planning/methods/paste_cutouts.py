"""Finds the objects that `paste` can cut out without leaving a partial object in the cutout."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely

from synth.core.table import Array
from synth.geometry.boxes import compute_box_areas, compute_intersection_areas
from synth.synthesis.planning.sources import SourceIndex

# An object counts as whole from this visible fraction on, and as absent up to 1 minus this fraction.
MIN_VISIBILITY = 0.9
_BORDER_TOLERANCE = 1.0  # pixels; an object this close to its image's border is probably truncated by it
# A class with a smaller fraction of cuttable objects would consist of copies of those few.
_MIN_CUTTABLE_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class CutoutIndex:
    """The properties of each dataset object as a cutout. Each column has a row per object."""

    is_cuttable: Array  # whether its outline holds all or none of each other object, and it can be moved
    is_eligible: Array  # whether it may be a seed object
    is_truncated: Array  # (n, 2, 2) whether it touches the (left, top) and (right, bottom) image borders
    area: Array  # of its polygon, or else of its box, in source pixels
    container_class: Array  # the class of the smallest larger box around it, such as a person; or -1

    @classmethod
    def from_sources(cls, sources: SourceIndex, is_source_object: Array) -> Self:
        """Index the objects. Only those in the mask `is_source_object` that have a polygon are cuttable."""
        objects = sources.objects
        box_areas = compute_box_areas(objects.box)
        areas = np.where(sources.has_polygon, shapely.area(objects.polygon), box_areas)
        has_outline = is_source_object & sources.has_polygon
        margins = np.hstack([objects.box[:, :2], sources.sizes[objects.image] - objects.box[:, 2:]])
        is_truncated = margins.reshape(-1, 2, 2) < _BORDER_TOLERANCE
        is_cuttable = has_outline & ~is_truncated.all(axis=1).any(axis=1)

        rows, neighbours = _find_overlapping_boxes(sources, np.flatnonzero(is_cuttable))
        overlaps = compute_intersection_areas(objects.box[rows], objects.box[neighbours])
        is_contained = (overlaps >= MIN_VISIBILITY * box_areas[rows]) & (areas[neighbours] > areas[rows])
        pairs = np.flatnonzero(is_contained)
        pairs = pairs[np.argsort(areas[neighbours[pairs]], kind="stable")]
        contents, first_pairs = np.unique(rows[pairs], return_index=True)
        container_classes = np.full(len(objects), -1)
        container_classes[contents] = objects.cls[neighbours[pairs[first_pairs]]]

        # This upper bound spares most pairs the polygon overlay.
        may_show = np.minimum(overlaps, areas[rows]) > (1 - MIN_VISIBILITY) * areas[neighbours]
        rows, neighbours = rows[may_show], neighbours[may_show]
        shapes = np.where(
            sources.has_polygon[neighbours],
            objects.polygon[neighbours],
            shapely.box(*objects.box[neighbours].T),
        )
        fractions = shapely.area(shapely.intersection(objects.polygon[rows], shapes)) / areas[neighbours]
        is_cuttable[rows[(fractions > 1 - MIN_VISIBILITY) & (fractions < MIN_VISIBILITY)]] = False

        cuttable_counts = np.bincount(objects.cls, is_cuttable)
        has_few_cutouts = cuttable_counts < _MIN_CUTTABLE_FRACTION * np.bincount(
            objects.cls, is_source_object
        )
        is_eligible = is_cuttable | (has_outline & has_few_cutouts[objects.cls])
        return cls(is_cuttable, is_eligible, is_truncated, areas, container_classes)


def _find_overlapping_boxes(sources: SourceIndex, rows: Array) -> tuple[Array, Array]:
    """Return `(object, other object)` for each box that intersects one of `rows` in the same image."""
    objects = sources.objects
    # Each image gets a separate x range, so that one tree serves all images.
    offsets = objects.image * 2.0 * sources.sizes.max()
    boxes = shapely.box(*(objects.box + offsets[:, None] * [1, 0, 1, 0]).T)
    row_indices, neighbours = shapely.STRtree(boxes).query(boxes[rows])
    is_distinct = rows[row_indices] != neighbours
    return rows[row_indices[is_distinct]], neighbours[is_distinct]
