"""Chooses the position and size of each cutout from labels alone.

1. A position is that of a random train object of the same class, with jitter. An object that its image's
   border truncates stays against a border.
2. The size follows the class's relation between size and height in the image, which reflects perspective.
3. Of several such samples, a cutout takes the cheapest that leaves every object on the canvas whole.
"""

from dataclasses import dataclass, replace

import numpy as np

from synth.core.table import Array, Columns, count_previous_occurrences, expand_ranges
from synth.geometry.boxes import (
    compute_box_areas,
    compute_box_sizes,
    compute_determinants,
    compute_intersection_areas,
)
from synth.synthesis.plan import Layers
from synth.synthesis.planning.methods.paste_cutouts import MIN_VISIBILITY, CutoutIndex
from synth.synthesis.planning.sources import SourceIndex

_POSITION_SAMPLES = 12
_POSITION_JITTER = (0.1, 0.04)  # standard deviations, as fractions of the canvas's width and height
_MAX_PERSPECTIVE_SCALE = 1.25
# Added to a class's sum of squared height deviations, so that a few objects yield a slope near 0.
_SLOPE_REGULARIZATION = 1.0
# Fraction of the canvas's long side. Labelled objects show where a scene has its ground, table or water, so
# a cutout is charged for its distance from the nearest one beyond this.
_FREE_DISTANCE = 0.08
_DISTANCE_COST = 4.0  # per long side


def sample_by_key(pool: Array, pool_keys: Array, keys: Array, rng: np.random.Generator) -> Array:
    """Return, for each entry of `keys`, a random entry of `pool` with that key, or -1 if there is none.

    >>> rng = np.random.default_rng(0)
    >>> sample_by_key(np.array([7, 8]), np.array([2, 0]), np.array([0, 1, 2]), rng).tolist()
    [8, -1, 7]
    """
    order = np.argsort(pool_keys, kind="stable")
    starts, stops = np.searchsorted(pool_keys[order], np.stack([keys, keys + 1]))
    rows = starts + (rng.random(keys.shape) * (stops - starts)).astype(np.int64)
    return np.concatenate([pool[order], [-1]])[np.where(stops > starts, rows, -1)]


@dataclass(frozen=True, eq=False)
class _Obstacles(Columns):
    """A table of the objects that are already on the canvases."""

    canvas: Array  # (n,) canvas index, sorted
    cls: Array  # (n,)
    box: Array  # (n, 4) xyxy in canvas pixels
    occludable_area: Array  # (n,) canvas pixels that cutouts may still cover


class CutoutPlacer:
    """Places cutouts on backgrounds, where their classes occur in the source images."""

    def __init__(self, sources: SourceIndex, cutouts: CutoutIndex, is_source_object: Array) -> None:
        """Fit each class's positions and sizes to the objects in the mask `is_source_object`."""
        self._sources = sources
        self._cutouts = cutouts
        objects = sources.objects
        sizes = sources.sizes[objects.image]
        self._centres = (objects.box[:, :2] + objects.box[:, 2:]) / 2 / sizes
        self._examples = np.flatnonzero(is_source_object)

        # Ridge regression per class: log(relative side) = intercept + slope * relative y.
        classes = objects.cls[self._examples]
        log_sides = np.log(np.sqrt(compute_box_areas(objects.box)) / sizes.max(axis=1))[self._examples]
        y = self._centres[self._examples, 1]
        deviations = y - np.bincount(classes, y)[classes] / np.bincount(classes)[classes]
        variations = np.bincount(classes, deviations**2) + _SLOPE_REGULARIZATION
        self._slopes = np.bincount(classes, deviations * log_sides) / variations

    def place_cutouts(
        self, backgrounds: Layers, canvas: Array, objects: Array, matrices: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the final (n, 2, 3) matrices of `objects`, and a mask of those that have a free position.

        `canvas` is sorted and indexes `backgrounds`. `matrices` are the transforms without translation.
        """
        matrices, is_truncated = _align_truncated_objects(matrices, self._cutouts.is_truncated[objects])
        linear_boxes = self._sources.compute_exact_boxes(objects, matrices)
        canvas_sizes = compute_box_sizes(backgrounds.window)[canvas]
        boxes, scales = self._sample_boxes(
            objects, compute_box_sizes(linear_boxes), is_truncated, canvas_sizes, rng
        )
        areas = (self._cutouts.area[objects] * np.abs(compute_determinants(matrices)))[:, None] * scales**2
        obstacles = self._build_obstacles(backgrounds)
        choices = np.zeros(len(objects), np.int64)
        is_placed = np.zeros(len(objects), bool)
        # Each pass places at most one cutout on each canvas.
        pass_indices = count_previous_occurrences(canvas)
        for pass_index in np.unique(pass_indices):
            rows = np.flatnonzero(pass_indices == pass_index)
            costs = self._compute_costs(
                obstacles, canvas[rows], objects[rows], boxes[rows], areas[rows], canvas_sizes[rows]
            )
            choices[rows] = costs.argmin(axis=1)
            rows = rows[np.isfinite(costs.min(axis=1))]
            is_placed[rows] = True
            classes = self._sources.objects.cls[objects[rows]]
            placed = _Obstacles(canvas[rows], classes, boxes[rows, choices[rows]], np.zeros(len(rows)))
            obstacles = _add_obstacles(obstacles, placed, areas[rows, choices[rows]])

        chosen = np.arange(len(objects)), choices
        matrices = matrices * scales[chosen][:, None, None]
        matrices[:, :, 2] = boxes[chosen][:, :2] - linear_boxes[:, :2] * scales[chosen][:, None]
        return matrices, is_placed

    def _sample_boxes(
        self, objects: Array, sizes: Array, is_truncated: Array, canvas_sizes: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Sample (n, samples, 4) boxes for cutouts of (n, 2) `sizes`, with their (n, samples) scales."""
        all_classes = self._sources.objects.cls
        classes = np.repeat(all_classes[objects, None], _POSITION_SAMPLES, axis=1)
        centres = self._centres[sample_by_key(self._examples, all_classes[self._examples], classes, rng)]
        centres += rng.normal(0, _POSITION_JITTER, centres.shape)
        centres = np.where(is_truncated.any(axis=1)[:, None], is_truncated[:, None, 1], centres)
        scales = np.exp(self._slopes[classes] * (centres[..., 1] - self._centres[objects, 1:]))
        scales = np.clip(scales, 1 / _MAX_PERSPECTIVE_SCALE, _MAX_PERSPECTIVE_SCALE)
        sizes = sizes[:, None] * scales[..., None]
        # A cutout that is larger than its canvas gets a negative corner.
        corners = np.clip(centres * canvas_sizes[:, None] - sizes / 2, 0, canvas_sizes[:, None] - sizes)
        return np.concatenate([corners, corners + sizes], axis=2), scales

    def _build_obstacles(self, backgrounds: Layers) -> _Obstacles:
        """Return the objects of `backgrounds`, each of which may lose `1 - MIN_VISIBILITY` of its area."""
        canvas, objects = self._sources.list_objects(backgrounds.source)
        matrices = backgrounds.matrix[canvas]
        boxes = self._sources.box_approximation.compute_exact_boxes(objects, matrices)
        areas = self._cutouts.area[objects] * np.abs(compute_determinants(matrices))
        return _Obstacles(canvas, self._sources.objects.cls[objects], boxes, (1 - MIN_VISIBILITY) * areas)

    def _compute_costs(
        self,
        obstacles: _Obstacles,
        canvas: Array,
        objects: Array,
        boxes: Array,
        areas: Array,
        canvas_sizes: Array,
    ) -> Array:
        """Return the (n, samples) costs of (n, samples, 4) `boxes`, whose outlines have `areas`.

            4 * max(distance - 0.08, 0) + fraction on other objects + fraction outside a container

        The last term applies to an object that had a container in its source. The cost is infinite for a box
        that exceeds the canvas or hides too much of an obstacle. Each canvas has at least one obstacle.
        """
        rows, obstacle_rows = expand_ranges(*np.searchsorted(obstacles.canvas, [canvas, canvas + 1]))
        starts = np.searchsorted(rows, np.arange(len(canvas)))
        obstacles = obstacles[obstacle_rows]
        container_classes = self._cutouts.container_class[objects]
        is_container = obstacles.cls == container_classes[rows]
        costs = np.empty(areas.shape)
        for sample in range(_POSITION_SAMPLES):
            paired = boxes[rows, sample]
            overlaps = compute_intersection_areas(paired, obstacles.box)
            fractions = overlaps / compute_box_areas(paired)
            gaps = np.maximum(paired[:, :2] - obstacles.box[:, 2:], obstacles.box[:, :2] - paired[:, 2:])
            distances = np.minimum.reduceat(np.hypot(*gaps.clip(0).T), starts) / canvas_sizes.max(axis=1)
            is_hidden = np.minimum(overlaps, areas[rows, sample]) > obstacles.occludable_area
            costs[:, sample] = (
                _DISTANCE_COST * np.maximum(distances - _FREE_DISTANCE, 0)
                + np.maximum.reduceat(np.where(is_hidden, np.inf, fractions * ~is_container), starts)
                + (container_classes >= 0) * (1 - np.maximum.reduceat(fractions * is_container, starts))
            )
        return np.where((boxes[..., :2] < 0).any(axis=2), np.inf, costs)


def _align_truncated_objects(matrices: Array, is_truncated: Array) -> tuple[Array, Array]:
    """Reduce the (n, 2, 3) `matrices` of truncated objects to a scale and flips, so that a cut stays level.

    Also return the (n, 2, 2) mask `is_truncated` with its sides in canvas orientation.
    """
    is_flipped = matrices[:, [0, 1], [0, 1]] < 0
    scales = np.sqrt(np.abs(compute_determinants(matrices)))[:, None] * (1 - 2 * is_flipped)
    matrices = np.where(
        is_truncated.any(axis=(1, 2), keepdims=True), np.eye(2, 3) * scales[..., None], matrices
    )
    return matrices, np.where(is_flipped[:, None], is_truncated[:, ::-1], is_truncated)


def _add_obstacles(obstacles: _Obstacles, placed: _Obstacles, outline_areas: Array) -> _Obstacles:
    """Add at most one `placed` cutout per canvas, and deduct the area that it may cover of each obstacle."""
    rows, obstacle_rows = expand_ranges(
        *np.searchsorted(obstacles.canvas, [placed.canvas, placed.canvas + 1])
    )
    overlaps = compute_intersection_areas(placed.box[rows], obstacles.box[obstacle_rows])
    covered_areas = np.bincount(obstacle_rows, np.minimum(overlaps, outline_areas[rows]), len(obstacles))
    remaining = replace(obstacles, occludable_area=obstacles.occludable_area - covered_areas)
    merged = _Obstacles.concat([remaining, placed])
    return merged[np.argsort(merged.canvas, kind="stable")]
