"""An index of the dataset's labels and image sizes, for transforming many objects at once.

In this module `images` and `objects` are (n,) row indices into the dataset's tables, `matrices` are (n, 2, 3)
affine transforms from source to canvas pixels, and boxes and windows are (n, 4) xyxy in canvas pixels.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from synth.augmentation.recipe import Recipe
from synth.core.dataset import TRAIN, Dataset
from synth.core.table import Array, compute_offsets, expand_ranges, split_batches
from synth.geometry.boxes import (
    compute_box_areas,
    compute_box_sizes,
    compute_clipped_edge_areas,
    compute_determinants,
    compute_intersection_areas,
    transform_boxes,
)
from synth.geometry.polygons import map_geometries
from synth.synthesis.planning.containers import find_containers
from synth.synthesis.planning.polygons import VERTEX_BATCH_SIZE

_MIN_OBJECT_LIMIT = 30  # per tiled canvas, so that a sparse dataset's windows can still fill one
_FLOAT32_TOLERANCE = 0.5  # pixels
_MIN_CANVAS_SIDE = 10  # pixels; Ultralytics skips smaller images


class SourceIndex:
    """Answers geometric queries about transformed source objects."""

    def __init__(
        self, dataset: Dataset, recipe: Recipe, max_size: int | None = None, is_excluded: Array | None = None
    ) -> None:
        """Index `dataset`. The (objects,) mask `is_excluded` marks the objects that no layer may show."""
        self.dataset = dataset
        self.objects = dataset.objects
        self.recipe = recipe
        self.sizes = dataset.images.size
        self.max_size = max_size
        self.is_excluded = np.zeros(len(self.objects), bool) if is_excluded is None else is_excluded
        self.has_excluded_object = np.bincount(self.objects.image, self.is_excluded, len(self.sizes)) > 0
        self.has_polygon = ~shapely.is_missing(self.objects.polygon)
        self._has_any_polygon = bool(self.has_polygon.any())
        self._polygon_areas = shapely.area(self.objects.polygon)
        self._roundness = np.where(self.has_polygon | self.is_excluded, 1.0, recipe.roundness)
        self._has_uniform_roundness = len(np.unique(self._roundness)) == 1
        half_sizes = compute_box_sizes(self.objects.box) / 2
        centres = self.objects.box[:, :2] + half_sizes
        self._bounding_circles = np.array([*centres.T, np.hypot(*half_sizes.T)], np.float32)
        self._polygon_vertices = _VertexTable(self.objects.polygon)
        self._hull_vertices = _VertexTable(map_geometries(shapely.convex_hull, self.objects.polygon))

        is_train = dataset.images.split == TRAIN
        # A tiled canvas may hold as many objects as the densest training image.
        self.max_objects = int(np.diff(dataset.object_offsets)[is_train].max(initial=_MIN_OBJECT_LIMIT))
        self.tile_canvas_size = self.limit_sizes(_compute_median_size(self.sizes[is_train])[None])[0]

    @cached_property
    def box_approximation(self) -> Self:
        """This index without polygons, which is much faster and accurate enough to rank candidates."""
        if not self._has_any_polygon:
            return self
        objects = replace(self.objects, polygon=np.empty(len(self.objects), object))
        return type(self)(
            replace(self.dataset, objects=objects), self.recipe, self.max_size, self.is_excluded
        )

    @cached_property
    def containers(self) -> Array:
        """The (objects,) row of the largest object that contains each object, or -1."""
        return find_containers(self.objects)

    def limit_sizes(self, sizes: Array) -> Array:
        """Scale (n, 2) widths and heights down so that the long side is at most `max_size` pixels."""
        if self.max_size is None:
            return sizes
        scales = np.minimum(1, self.max_size / sizes.max(axis=1, keepdims=True))
        return np.maximum(np.rint(sizes * scales).astype(np.int64), np.minimum(sizes, _MIN_CANVAS_SIDE))

    def list_objects(self, images: Array) -> tuple[Array, Array]:
        """Return `(index into images, object)` for every object of each image."""
        object_offsets = self.dataset.object_offsets
        return expand_ranges(object_offsets[images], object_offsets[images + 1])

    def find_objects_in_windows(
        self, images: Array, matrices: Array, windows: Array
    ) -> tuple[Array, Array, Array]:
        """Return `(index into images, object, outer box)` where an outer box overlaps its image's window."""
        rows, objects = self.list_objects(images)
        # Most objects of a crowded image are far from the window, and bounding circles reject them cheaply.
        half_sizes = compute_box_sizes(windows) / 2
        shifts = matrices[:, :, 2] - windows[:, :2] - half_sizes
        x, y, radius = self._bounding_circles.take(objects, 1)
        object_counts = np.diff(self.dataset.object_offsets)[images]
        is_outside = np.zeros(len(objects), bool)
        for axis in (0, 1):
            linear = matrices[:, axis, :2].T
            terms = [*linear, shifts[:, axis], half_sizes[:, axis] + _FLOAT32_TOLERANCE, np.hypot(*linear)]
            weight_x, weight_y, shift, limit, scale = np.repeat(np.array(terms, np.float32), object_counts, 1)
            is_outside |= np.abs(weight_x * x + weight_y * y + shift) > limit + scale * radius
        kept = np.flatnonzero(~is_outside)
        rows, objects = rows[kept], objects[kept]
        boxes = self._compute_outer_boxes(objects, matrices.take(rows, 0))
        kept = np.flatnonzero(compute_intersection_areas(boxes, windows.take(rows, 0)))
        return rows[kept], objects[kept], boxes.take(kept, 0)

    def _compute_outer_boxes(self, objects: Array, matrices: Array) -> Array:
        """Transform the objects' boxes. The result is exact for a box, and an upper bound for a polygon."""
        # A scalar exponent is much faster than an array of them.
        roundness = self._roundness.item(0) if self._has_uniform_roundness else self._roundness[objects]
        return transform_boxes(self.objects.box.take(objects, 0), matrices, roundness)

    def compute_exact_boxes(self, objects: Array, matrices: Array) -> Array:
        """Return the tight bounding box of each transformed object, using its polygon if it has one."""
        boxes = self._compute_outer_boxes(objects, matrices)
        rows = np.flatnonzero(self.has_polygon[objects])
        if len(rows):
            for batch, starts, x, y in self._hull_vertices.transform_batches(objects[rows], matrices[rows]):
                minima = [np.minimum.reduceat(values, starts) for values in (x, y)]
                maxima = [np.maximum.reduceat(values, starts) for values in (x, y)]
                boxes[rows[batch]] = np.column_stack(minima + maxima)
        return boxes

    def compute_transformed_areas(self, objects: Array, matrices: Array, transformed_boxes: Array) -> Array:
        """Return each object's unclipped area in canvas pixels: its polygon's, or else its box's."""
        if not self._has_any_polygon:
            return compute_box_areas(transformed_boxes)
        polygon_areas = self._polygon_areas[objects] * np.abs(compute_determinants(matrices))
        return np.where(self.has_polygon[objects], polygon_areas, compute_box_areas(transformed_boxes))

    def compute_clipped_areas(self, objects: Array, matrices: Array, windows: Array) -> Array:
        """Return the area of each transformed polygon inside its window, without building geometries."""
        areas = np.empty(len(objects))
        to_window = matrices.copy()
        to_window[:, :, 2] -= windows[:, :2]
        for batch, starts, x, y in self._polygon_vertices.transform_batches(objects, to_window):
            width, height = np.repeat(
                compute_box_sizes(windows[batch]).T, np.diff(starts, append=len(x)), axis=1
            )
            has_edge = self._polygon_vertices.get_edge_mask(objects[batch])
            areas[batch] = np.add.reduceat(compute_clipped_edge_areas(x, y, width, height) * has_edge, starts)
        return np.abs(areas)


class _VertexTable:
    """The rings of many polygons as flat coordinate arrays. Holes wind opposite to their shells."""

    def __init__(self, polygons: Array) -> None:
        parts, polygon_indices = shapely.get_parts(shapely.orient_polygons(polygons), return_index=True)
        rings, part_indices = shapely.get_rings(parts, return_index=True)
        points, ring_indices = shapely.get_coordinates(rings, return_index=True)
        self._x, self._y = points.T.copy()
        self._has_edge = np.diff(ring_indices, append=-1) == 0
        self._offsets = compute_offsets(polygon_indices[part_indices[ring_indices]], len(polygons))

    def transform_batches(
        self, objects: Array, matrices: Array
    ) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Yield transformed vertices in batches: `(slice of objects, offset of each object, x, y)`."""
        starts, stops = self._offsets[objects], self._offsets[objects + 1]
        for batch in split_batches(stops - starts, VERTEX_BATCH_SIZE):
            counts = stops[batch] - starts[batch]
            vertices = expand_ranges(starts[batch], stops[batch])[1]
            x, y = self._x[vertices], self._y[vertices]
            a, b, c, d, e, f = np.repeat(matrices[batch].reshape(-1, 6).T, counts, axis=1)
            yield batch, np.cumsum(counts) - counts, a * x + b * y + c, d * x + e * y + f

    def get_edge_mask(self, objects: Array) -> Array:
        """Return, for each vertex of `objects`, whether an edge joins it to the next vertex."""
        return self._has_edge[expand_ranges(self._offsets[objects], self._offsets[objects + 1])[1]]


def _compute_median_size(sizes: Array) -> Array:
    """Return the (width, height) with the median long and short sides, in the majority's orientation."""
    short_side, long_side = np.median(np.sort(sizes, axis=1), axis=0).astype(np.int64)
    is_landscape = (sizes[:, 0] >= sizes[:, 1]).mean() >= 0.5
    return np.array([long_side, short_side] if is_landscape else [short_side, long_side])
