"""Computes which objects each layer shows, and their visible fractions. All methods count objects here."""

from dataclasses import dataclass

import numpy as np
import shapely

from synth.core.table import Array, Columns
from synth.geometry.boxes import compute_box_areas, compute_intersection_areas
from synth.synthesis.plan import Layers
from synth.synthesis.planning import occlusion
from synth.synthesis.planning.polygons import transform_polygons
from synth.synthesis.planning.sources import SourceIndex

_FULL_VISIBILITY = 1 - 1e-9  # allows for rounding error


@dataclass(frozen=True, eq=False)
class ProjectedObjects(Columns):
    """A table with one row for each source object that appears in a layer."""

    layer: Array  # (n,) layer index, sorted
    object: Array  # (n,) row in the dataset's objects
    box: Array  # (n, 4) xyxy in canvas pixels, not clipped
    visible: Array  # (n,) visible fraction of the object's area
    labelled: Array  # (n,) whether `visible` reaches the recipe's `min_visibility`
    visible_polygon: Array  # (n,) the visible part if an outline clips or occludes the object, else None


def project_objects(sources: SourceIndex, layers: Layers, approximate: bool = False) -> ProjectedObjects:
    """Return every object that is at least partly visible in `layers`.

    With `approximate`, occlusion by outlines is estimated from boxes instead of polygon overlays.
    """
    windows = layers.window.astype(float)
    layer_indices, objects, boxes = sources.find_objects_in_windows(layers.source, layers.matrix, windows)
    matrices = layers.matrix.take(layer_indices, 0)
    windows = windows.take(layer_indices, 0)
    has_polygon = sources.has_polygon[objects]
    boxes[has_polygon] = sources.compute_exact_boxes(objects[has_polygon], matrices[has_polygon])
    visible = compute_intersection_areas(boxes, windows) / compute_box_areas(boxes)

    areas = sources.compute_transformed_areas(objects, matrices, boxes)
    rows = np.flatnonzero(has_polygon & (visible > 0) & (visible < _FULL_VISIBILITY))
    if len(rows):
        clipped_areas = sources.compute_clipped_areas(objects[rows], matrices[rows], windows[rows])
        visible[rows] = clipped_areas / areas[rows]

    min_visibility = sources.recipe.min_visibility
    visible_polygons = np.empty(len(objects), object)
    is_cutout = ~shapely.is_missing(layers.outline)
    if is_cutout.any() and approximate:
        visible *= occlusion.estimate_visible_fractions(layers, layer_indices, boxes)
    elif is_cutout.any():
        is_affected = is_cutout[layer_indices]
        is_affected[occlusion.find_occluding_layers(layers, layer_indices, boxes)[0]] = True
        # An estimate suffices for a cutout's neighbours that can neither be labelled nor fill half of it.
        outline_areas = shapely.area(layers.outline)[layer_indices]
        is_minor = (visible < min_visibility) & (visible * areas <= outline_areas / 2)
        visible[is_minor] *= occlusion.estimate_visible_fractions(
            layers, layer_indices[is_minor], boxes[is_minor]
        )
        rows = np.flatnonzero(is_affected & ~is_minor & (visible > 0))
        polygons = transform_polygons(sources.objects.polygon[objects[rows]], matrices[rows])
        polygons[~has_polygon[rows]] = shapely.box(*boxes[rows[~has_polygon[rows]]].T)
        visible_polygons[rows] = occlusion.compute_visible_polygons(layers, layer_indices[rows], polygons)
        rows = rows[~shapely.is_missing(visible_polygons[rows])]
        visible[rows] = shapely.area(visible_polygons[rows]) / areas[rows]

    visible[visible >= _FULL_VISIBILITY] = 1
    projections = ProjectedObjects(
        layer=layer_indices,
        object=objects,
        box=boxes,
        visible=visible,
        labelled=visible >= min_visibility,
        visible_polygon=visible_polygons,
    )
    return projections if (visible > 0).all() else projections[visible > 0]
