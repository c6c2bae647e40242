"""Computes how the outlines of pasted cutouts clip the objects on their layer and occlude those below."""

import numpy as np
import shapely

from synth.core.table import Array, count_previous_occurrences, expand_ranges
from synth.geometry.boxes import clip_boxes, compute_box_areas, compute_intersection_areas
from synth.synthesis.plan import Layers
from synth.synthesis.planning.polygons import clip_polygons, drop_lines_and_points, repair_polygons

# Pixels. Edges that differ only by rounding, as on a canvas border, must leave no sliver to extend a box.
_OVERLAY_GRID_SIZE = 2**-30


def find_occluding_layers(layers: Layers, layer_indices: Array, boxes: Array) -> tuple[Array, Array]:
    """Return `(box index, layer index)` for each later cutout on a box's canvas whose window overlaps it.

    `boxes` is (n, 4) xyxy in canvas pixels, and `layer_indices` gives the layer of each box.
    """
    cutouts = np.flatnonzero(~shapely.is_missing(layers.outline))
    starts = np.searchsorted(cutouts, layer_indices, "right")
    stops = np.searchsorted(layers.canvas[cutouts], layers.canvas[layer_indices], "right")
    rows, cutout_indices = expand_ranges(starts, stops)
    occluders = cutouts[cutout_indices]
    overlaps = compute_intersection_areas(boxes[rows], layers.window[occluders]) > 0
    return rows[overlaps], occluders[overlaps]


def estimate_visible_fractions(layers: Layers, layer_indices: Array, boxes: Array) -> Array:
    """Estimate the fraction of each box that outlines leave visible, without polygon overlays.

    Each outline is treated as if its area were spread uniformly over its window.
    """
    density = np.minimum(shapely.area(layers.outline) / np.maximum(compute_box_areas(layers.window), 1), 1)
    is_pasted_object = (np.abs(shapely.bounds(layers.outline)[layer_indices] - boxes) < 1e-6).all(axis=1)
    fractions = np.where(is_pasted_object | np.isnan(density[layer_indices]), 1, density[layer_indices])
    clipped = clip_boxes(boxes, layers.window[layer_indices])
    rows, occluders = find_occluding_layers(layers, layer_indices, clipped)
    overlap_fractions = compute_intersection_areas(
        clipped[rows], layers.window[occluders]
    ) / compute_box_areas(clipped[rows])
    np.multiply.at(fractions, rows, 1 - overlap_fractions * density[occluders])
    return fractions


def compute_visible_polygons(layers: Layers, layer_indices: Array, polygons: Array) -> Array:
    """Return the visible part of each polygon: None if no outline affects it, and empty if it is hidden.

    Polygon overlays dominate the time of `paste`, so predicates first exclude pairs whose edges cannot cross.
    """
    outlines = layers.outline[layer_indices]
    polygons = polygons.copy()
    rows, occluders = find_occluding_layers(layers, layer_indices, shapely.bounds(polygons))
    shapely.prepare(layers.outline)
    # A cutout's outline equals the pasted object's polygon, so it clips only that object's neighbours.
    is_clipped = ~shapely.is_missing(outlines) & ~shapely.equals_exact(polygons, outlines)
    is_hidden = np.zeros(len(polygons), bool)
    is_hidden[is_clipped] = ~shapely.intersects(outlines[is_clipped], polygons[is_clipped])
    is_clipped &= ~is_hidden
    is_clipped[is_clipped] = ~shapely.contains_properly(outlines[is_clipped], polygons[is_clipped])

    overlaps = ~is_hidden[rows]
    overlaps[overlaps] = shapely.intersects(layers.outline[occluders[overlaps]], polygons[rows[overlaps]])
    rows, occluders = rows[overlaps], occluders[overlaps]
    is_hidden[rows[shapely.contains_properly(layers.outline[occluders], polygons[rows])]] = True
    shapely.destroy_prepared(layers.outline)
    rows, occluders = rows[~is_hidden[rows]], occluders[~is_hidden[rows]]
    is_clipped &= ~is_hidden

    is_changed = is_clipped.copy()
    is_changed[rows] = True
    polygons[is_changed] = repair_polygons(polygons[is_changed])
    valid_outlines = layers.outline.copy()
    used_layers = np.union1d(layer_indices[is_clipped], occluders)
    valid_outlines[used_layers] = repair_polygons(valid_outlines[used_layers])
    intersections = shapely.intersection(polygons[is_clipped], valid_outlines[layer_indices[is_clipped]])
    polygons[is_clipped] = drop_lines_and_points(intersections)
    polygons[is_changed] = clip_polygons(polygons[is_changed], layers.window[layer_indices[is_changed]])

    # Each pass subtracts at most one occluder from each polygon.
    pass_indices = count_previous_occurrences(rows)
    for pass_index in np.unique(pass_indices):
        in_pass = pass_indices == pass_index
        targets = rows[in_pass]
        remainders = shapely.difference(
            polygons[targets], valid_outlines[occluders[in_pass]], grid_size=_OVERLAY_GRID_SIZE
        )
        polygons[targets] = drop_lines_and_points(remainders)
    polygons[~is_changed] = None
    polygons[is_hidden] = shapely.Polygon()
    return polygons
