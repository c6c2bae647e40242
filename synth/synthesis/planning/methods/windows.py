"""Windows for the `tiles` method: crops with as much context around a seed object as avoids excess objects.

Rectangles in this module are *extents*: (4, n) arrays with rows (-x1, -y1, x2, y2), in canvas pixels. Every
row grows outwards, so intersection is `minimum`, the enclosing box is `maximum`, and NumPy works on
contiguous rows. float32 suffices, because the resulting windows are projected again exactly.

A window's *core* is the rectangle that it must keep: the seed object, its container, and every object that
overlaps those too much to be cropped out, each with a margin. So every object in a window is either complete
and labelled, or almost entirely outside it.
"""

from dataclasses import dataclass

import numpy as np

from synth.core.table import Array, Columns, sort_unique
from synth.geometry.boxes import compute_determinants
from synth.synthesis.plan import Layers
from synth.synthesis.planning.costs import MIN_PENALIZED_VISIBILITY
from synth.synthesis.planning.parameters import ParameterSampler
from synth.synthesis.planning.sources import SourceIndex
from synth.synthesis.planning.state import SelectionState

SEAM_MARGIN = 4  # minimum pixels between a label and its window's edge, before rounding the window inwards
_MARGIN_RANGE = (0.02, 0.12)  # additional margin, as a fraction of the seed object's side
_VISIBILITY_TOLERANCE = 0.95  # scales the visibility limit, to allow for float32 error
# A core that still grows after this many steps is in a dense scene, and takes all objects of its image.
_MAX_GROWTH_STEPS = 6
_MAX_CROP_STEPS = 12
_EXTRA_SCALE_SAMPLES = 3
_EXTENT_SIGNS = np.array([[-1], [-1], [1], [1]], np.float32)
_OPPOSITE_SIDES = [2, 3, 0, 1]


@dataclass(frozen=True, eq=False)
class _Neighbours(Columns):
    """A table of the objects whose boxes overlap each window, sorted by window."""

    window: Array  # (n,) window index
    object: Array  # (n,) row in the dataset's objects
    box: Array  # (n, 4) xyxy in canvas pixels
    max_visibility: Array  # (n,) the fraction of the object that a window may show without labelling it


def sample_windows(
    sources: SourceIndex,
    parameters: ParameterSampler,
    state: SelectionState,
    seed_objects: Array,
    is_tight: Array,
) -> Layers:
    """Sample one window layer per seed object. `is_tight` masks those whose core has the minimum margin.

    The matrices have no translation: packing positions the windows later.
    """
    rng, count, canvas_size = parameters.rng, len(seed_objects), sources.tile_canvas_size
    images = sources.objects.image[seed_objects]
    image_sizes = sources.sizes.take(images, 0).T
    base_scales = canvas_size.max() / np.maximum(*image_sizes)
    matrices = _sample_matrices(parameters, images, base_scales, state.is_undersized(seed_objects))
    seed_extents = _to_extents(sources.compute_exact_boxes(seed_objects, matrices))
    cores = seed_extents + SEAM_MARGIN
    max_spans = np.tile(canvas_size, 2).astype(np.float32)[:, None]
    margins = _compute_spans(seed_extents) * rng.uniform(*_MARGIN_RANGE, (4, count)) * ~is_tight
    cores += np.clip((max_spans - _compute_spans(cores)) / 2, 0, margins)
    _grow_cores(sources, cores, images, matrices)

    # A core that exceeds the canvas is scaled down, because cropping it would truncate its objects.
    scales = np.minimum((max_spans / _compute_spans(cores)).min(axis=0), 1)
    matrices *= scales[:, None, None]
    cores *= scales
    context_range = sources.recipe.context
    context = rng.uniform(min(context_range), max(context_range), (4, count)) * canvas_size.max()
    windows = np.maximum(seed_extents * scales + context.astype(np.float32), cores, order="C")
    _shrink_to_source(windows, cores, matrices, image_sizes)
    windows = _fit_to_canvas(windows, cores, max_spans)

    neighbours = _find_neighbours(sources, windows, images, matrices)
    neighbours = neighbours[~_is_inside(_to_extents(neighbours.box), cores.take(neighbours.window, 1), 0)]
    # A neighbour is accepted with a probability equal to its deficit relative to the seed object's.
    relative_deficits = state.compute_relative_deficits(neighbours.object, seed_objects[neighbours.window])
    is_accepted = rng.random(count)[neighbours.window] < relative_deficits
    is_accepted &= state.is_below_reuse_limit(neighbours.object) & (sources.containers[neighbours.object] < 0)
    is_accepted &= ~state.is_undersized(neighbours.object)
    _crop_out_neighbours(windows, cores, neighbours, is_accepted, rng)

    # Cropping is greedy and uses boxes. Where it left part of an object, fall back to the core.
    is_complete = _is_inside(_to_extents(neighbours.box), windows.take(neighbours.window, 1), SEAM_MARGIN)
    neighbours = neighbours[~(is_complete & is_accepted)]
    rows = neighbours.window[_requires_label(sources, neighbours, windows, matrices)]
    windows[:, rows] = cores[:, rows]
    windows = np.floor(windows)
    windows[2:] = np.clip(windows[2:], 1 - windows[:2], canvas_size[:, None] - windows[:2])
    return Layers.from_windows(images, matrices, (windows * _EXTENT_SIGNS).T)


def _sample_matrices(
    parameters: ParameterSampler, images: Array, base_scales: Array, is_undersized: Array
) -> Array:
    """Sample (n, 2, 3) linear transforms, keeping the largest of several where `is_undersized` is set.

    Small objects are easier to isolate, so this offsets their excess within the recipe's scale range.
    """
    matrices = parameters.sample_linear_transforms(images, base_scales)
    rows = np.flatnonzero(is_undersized)
    for _ in range(_EXTRA_SCALE_SAMPLES):
        samples = parameters.sample_linear_transforms(images[rows], base_scales[rows])
        is_larger = np.abs(compute_determinants(samples)) > np.abs(compute_determinants(matrices[rows]))
        matrices[rows[is_larger]] = samples[is_larger]
    return matrices


def _find_neighbours(sources: SourceIndex, windows: Array, images: Array, matrices: Array) -> _Neighbours:
    """Return the objects that overlap the (4, n) `windows`, each on its row of `images` and `matrices`."""
    rows, objects, boxes = sources.find_objects_in_windows(images, matrices, (windows * _EXTENT_SIGNS).T)
    # An outer box suffices for a polygon that is clear of the window's edges.
    polygon_rows = np.flatnonzero(sources.has_polygon[objects])
    is_clear = _is_inside(_to_extents(boxes[polygon_rows]), windows.take(rows[polygon_rows], 1), SEAM_MARGIN)
    polygon_rows = polygon_rows[~is_clear]
    boxes[polygon_rows] = sources.compute_exact_boxes(objects[polygon_rows], matrices[rows[polygon_rows]])
    limit = _VISIBILITY_TOLERANCE * min(MIN_PENALIZED_VISIBILITY, sources.recipe.min_visibility)
    return _Neighbours(rows, objects, boxes, np.float32(limit) * ~sources.is_excluded[objects])


def _requires_label(sources: SourceIndex, neighbours: _Neighbours, windows: Array, matrices: Array) -> Array:
    """Return a mask of the neighbours that exceed their `max_visibility` or fill over half of a window."""
    extents, windows = _to_extents(neighbours.box), windows.take(neighbours.window, 1)
    matrices = matrices.take(neighbours.window, 0)
    areas = sources.compute_transformed_areas(neighbours.object, matrices, neighbours.box)
    max_areas = np.minimum(neighbours.max_visibility * areas, _compute_areas(windows) / 2)
    visible_areas = _compute_areas(np.minimum(extents, windows))
    # The box's overlap is an upper bound for a polygon, so only those above the limit need clipping.
    is_uncertain = sources.has_polygon[neighbours.object] & (visible_areas > max_areas)
    rows = np.flatnonzero(is_uncertain & ~_is_inside(extents, windows, 0))
    if len(rows):
        visible_areas[rows] = sources.compute_clipped_areas(
            neighbours.object[rows], matrices[rows], (windows[:, rows] * _EXTENT_SIGNS).T
        )
    return visible_areas > max_areas


def _grow_cores(sources: SourceIndex, cores: Array, images: Array, matrices: Array) -> None:
    """Grow `cores` in place until each encloses every object that requires a label, and its container."""

    def enclose_objects(rows: Array, boxes: Array) -> None:
        """Grow the cores at `rows` to enclose the corresponding (n, 4) `boxes`, with a margin."""
        for core_side, object_side in zip(cores, _to_extents(boxes) + SEAM_MARGIN, strict=True):
            np.maximum.at(core_side, rows, object_side)

    active = np.arange(len(images))
    for _ in range(_MAX_GROWTH_STEPS):
        previous, active_matrices = cores.take(active, 1), matrices.take(active, 0)
        neighbours = _find_neighbours(sources, previous, images[active], active_matrices)
        neighbours = neighbours[_requires_label(sources, neighbours, previous, active_matrices)]
        rows, containers = active[neighbours.window], sources.containers[neighbours.object]
        enclose_objects(rows, neighbours.box)
        keys = rows * len(sources.objects)
        missing_keys = np.setdiff1d(
            sort_unique((keys + containers)[containers >= 0]), keys + neighbours.object, assume_unique=True
        )
        rows, containers = np.divmod(missing_keys, len(sources.objects))
        enclose_objects(rows, sources.compute_exact_boxes(containers, matrices[rows]))
        active = active[(cores.take(active, 1) > previous).any(axis=0)]
        if not len(active):
            return
    rows, objects = sources.list_objects(images[active])
    enclose_objects(active[rows], sources.compute_exact_boxes(objects, matrices[active[rows]]))


def _is_inside(extents: Array, windows: Array, margin: float) -> Array:
    """Return a mask of the (4, n) `extents` that lie at least `margin` pixels inside their `windows`."""
    return (extents + margin <= windows).all(axis=0)


def _to_extents(boxes: Array) -> Array:
    """Convert (n, 4) xyxy boxes to (4, n) extents: -x1, -y1, x2 and y2, which all grow with the box."""
    return boxes.T.astype(np.float32, order="C") * _EXTENT_SIGNS


def _compute_spans(extents: Array) -> Array:
    """Return (4, n) width, height, width and height of the boxes whose `extents` are -x1, -y1, x2, y2."""
    return extents + extents.take(_OPPOSITE_SIDES, 0)


def _compute_areas(extents: Array) -> Array:
    """Return the area of each rectangle, or 0 for an empty one."""
    width, height = np.maximum(extents[:2] + extents[2:], 0)
    return width * height


def _shrink_to_source(windows: Array, cores: Array, matrices: Array, image_sizes: Array) -> None:
    """Shrink `windows` in place until their corners map inside the source image, but not past `cores`."""
    count = windows.shape[1]
    columns = np.arange(count)
    flat_windows, flat_cores = windows.ravel(), cores.ravel()
    (a, b, _), (c, d, _) = matrices.transpose(1, 2, 0) / compute_determinants(matrices)
    # Each edge of the source is a half-plane `normal_x * x + normal_y * y <= limit` on the canvas.
    half_planes = ((-d, b, 0), (d, -b, image_sizes[0]), (c, -a, 0), (-c, a, image_sizes[1]))
    for normal_x, normal_y, limit in half_planes:
        x_sides = 2 * (normal_x > 0) * count + columns
        y_sides = (2 * (normal_y > 0) + 1) * count + columns
        weight_x, weight_y = np.abs(normal_x), np.abs(normal_y)
        overshoot = np.maximum(weight_x * flat_windows[x_sides] + weight_y * flat_windows[y_sides] - limit, 0)
        sides = np.where(weight_x >= weight_y, x_sides, y_sides)
        shrunk = flat_windows[sides] - overshoot / np.maximum(weight_x, weight_y)
        flat_windows[sides] = np.maximum(shrunk, flat_cores[sides])


def _fit_to_canvas(windows: Array, cores: Array, max_spans: Array) -> Array:
    """Return `windows` with as much context removed as makes them fit the canvas's (4, 1) `max_spans`."""
    context_spans = np.maximum(_compute_spans(windows - cores), 1e-9)
    kept_fraction = np.clip((max_spans - _compute_spans(cores)) / context_spans, 0, 1)
    return cores + (windows - cores) * kept_fraction


def _crop_out_neighbours(
    windows: Array,
    cores: Array,
    neighbours: _Neighbours,
    is_accepted: Array,
    rng: np.random.Generator,
) -> None:
    """Shrink `windows` in place to exclude the neighbours that are not accepted or not complete.

    Each step moves one side of each window, for one neighbour, and never past the core.
    """
    window_indices = neighbours.window
    # One pixel of padding keeps float32 error from leaving a fraction of an excluded object.
    extents = _to_extents(neighbours.box) + (neighbours.max_visibility == 0)
    max_visibility = np.maximum(neighbours.max_visibility, 1e-4)
    # Take the neighbours nearest the core first: cropping them often removes the others too.
    gaps = -(extents + cores[_OPPOSITE_SIDES].take(window_indices, 1)).min(axis=0)
    pending = np.argsort(window_indices + gaps.astype(float) / (4 * np.abs(gaps).max(initial=1)))
    areas = _compute_areas(extents)
    for _ in range(_MAX_CROP_STEPS):
        pending_windows = window_indices[pending]
        pending_extents, current = extents.take(pending, 1), windows.take(pending_windows, 1)
        overlaps = np.minimum(pending_extents, current)
        visible = _compute_areas(overlaps) / areas[pending]
        is_pending = visible > max_visibility[pending]
        must_exclude = ~(is_accepted[pending] & _is_inside(pending_extents, current, SEAM_MARGIN))
        violations = np.flatnonzero(is_pending & must_exclude)
        if not len(violations):
            return
        rows = pending_windows[violations]
        targets = violations[np.concatenate([[True], rows[1:] != rows[:-1]])]  # the first in each window
        rows = pending_windows[targets]
        overlaps = overlaps.take(targets, 1)
        visible = visible[targets]

        # Evaluate all four sides. A random remainder keeps the window's edge from revealing the box's edge.
        current = windows.take(rows, 1)
        spans = _compute_spans(overlaps)
        limits = max_visibility[pending[targets]]
        remainder = 0.85 * limits * rng.random(len(rows), np.float32) / visible
        cropped = np.minimum(np.maximum(overlaps - spans * (1 - remainder), cores.take(rows, 1)), current)
        visible_after = visible * np.minimum(np.maximum(1 - (overlaps - cropped) / spans, 0), 1)
        is_excluded = visible_after <= limits
        # Prefer the side that excludes the neighbour with the least loss, else the one that hides most of it.
        losses = (current - cropped) / _compute_spans(current)
        sides = np.where(is_excluded, losses, 1 + visible_after).argmin(axis=0)

        flat_indices = sides * len(rows) + np.arange(len(rows))
        is_reduced = visible_after.take(flat_indices) < visible - 1e-4
        improves = is_excluded.take(flat_indices) | is_reduced
        windows[sides[improves], rows[improves]] = cropped.take(flat_indices[improves])
        is_active = np.zeros(windows.shape[1], bool)
        is_active[rows] = True
        is_pending[targets[~improves]] = False
        pending = pending[is_pending & is_active[pending_windows]]
