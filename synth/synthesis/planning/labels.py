"""Builds the labels of a finished plan, with their geometry clipped to what is visible."""

import numpy as np
import shapely

from synth.core.dataset import Objects
from synth.core.table import Array
from synth.geometry.boxes import clip_boxes, compute_determinants, transform_points
from synth.geometry.oriented import fit_oriented_boxes
from synth.synthesis.plan import Layers
from synth.synthesis.planning.occlusion import find_occluding_layers
from synth.synthesis.planning.polygons import clip_polygons, repair_polygons, transform_polygons
from synth.synthesis.planning.projection import ProjectedObjects
from synth.synthesis.planning.sources import SourceIndex


def build_labels(sources: SourceIndex, layers: Layers, projections: ProjectedObjects) -> Objects:
    """Return one label per projection, in canvas pixels. Its `image` column is the canvas index."""
    originals = sources.objects[projections.object]
    matrices = layers.matrix[projections.layer]
    windows = layers.window[projections.layer].astype(float)
    has_polygon = sources.has_polygon[projections.object]
    is_masked = ~shapely.is_missing(projections.visible_polygon)

    polygons = projections.visible_polygon.copy()
    polygons[~has_polygon] = None
    polygons[~is_masked] = transform_polygons(originals.polygon[~is_masked], matrices[~is_masked])
    truncated = np.flatnonzero(has_polygon & ~is_masked & (projections.visible < 1))
    if sources.dataset.task == "obb":
        polygons[truncated] = fit_oriented_boxes(polygons[truncated], windows[truncated])
    else:
        polygons[truncated] = clip_polygons(repair_polygons(polygons[truncated]), windows[truncated])

    boxes = clip_boxes(projections.box, windows)
    boxes[is_masked] = shapely.bounds(projections.visible_polygon[is_masked])
    boxes[has_polygon] = shapely.bounds(polygons[has_polygon])
    return Objects.from_columns(
        layers.canvas[projections.layer],
        originals.cls,
        clip_boxes(boxes, windows),
        polygon=polygons,
        keypoints=_transform_keypoints(sources, layers, projections),
        crowd=originals.crowd,
        ignore=originals.ignore,
    )


def _transform_keypoints(sources: SourceIndex, layers: Layers, projections: ProjectedObjects) -> Array:
    """Return (n, k, 3) keypoints in canvas pixels. Hidden ones are zeroed, and flips swap left and right."""
    keypoints = sources.objects.keypoints[projections.object]
    if not keypoints.size:
        return keypoints
    matrices = layers.matrix[projections.layer]
    windows = layers.window[projections.layer, None]
    outlines = layers.outline[projections.layer, None]
    points = keypoints[..., :2] = transform_points(keypoints[..., :2], matrices[:, None])
    x, y = np.moveaxis(points, -1, 0)

    is_visible = ((points >= windows[..., :2]) & (points <= windows[..., 2:])).all(axis=-1)
    is_visible &= shapely.is_missing(outlines) | shapely.intersects_xy(outlines, x, y)
    rows, occluders = find_occluding_layers(layers, projections.layer, windows[:, 0])
    is_occluded = shapely.contains_xy(layers.outline[occluders, None], x[rows], y[rows])
    np.logical_and.at(is_visible, rows, ~is_occluded)
    keypoints[~is_visible | (keypoints[..., 2] == 0)] = 0

    if flip_order := list(sources.dataset.keypoint_flip):
        is_flipped = compute_determinants(matrices) < 0
        keypoints[is_flipped] = keypoints[is_flipped][:, flip_order]
    return keypoints
