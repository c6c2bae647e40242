"""Interpret the `bbox` of COCO annotations, and reconcile it with their `segmentation`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from synth.core.table import Array
from synth.formats.coordinates import MAX_NORMALIZED_COORDINATE, exceeds_frame, transform_shapes
from synth.formats.reading import ReadContext, parse_floats
from synth.geometry.boxes import compute_box_areas, compute_box_sizes, compute_intersection_areas

_CORNER_MODES = (0, 2, "XYXY_ABS", "BoxMode.XYXY_ABS")  # Detectron2's `bbox_mode`, absolute and relative
_MIN_EVIDENCE_COUNT = 5  # boxes; fewer may be slips of the annotator
_MIN_OUTSIDE_FRACTION = 0.1
_MIN_SCALE_ERROR = 0.03


def convert_boxes(
    context: ReadContext,
    file: str,
    annotations: Sequence[dict[str, Any]],
    values: Array,
    bounds: Array,
    frame: Array,
) -> Array:
    """Convert the (n, 4) `bbox` values of one file's annotations to xyxy.

    COCO specifies x, y, width and height. Two corners are read if `bbox_mode` declares them, if `area` or the
    (n, 4) `bounds` of the masks match them, or if only corners fit the (n, 2) `frame` sizes in pixels. Boxes
    that fit only as a centre and a size are reported as an error.
    """
    origin, extent = values[:, :2], values[:, 2:]
    box = np.hstack([origin, origin + extent])
    modes = [annotation.get("bbox_mode") for annotation in annotations]
    is_corners = np.array([mode in _CORNER_MODES for mode in modes], bool)
    is_known = ~np.isnan(values).any(axis=1)
    if modes.count(None) < len(modes) or context.tree.is_synth_output or not is_known.any():
        return np.where(is_corners[:, None], values, box)
    scale = np.tile(frame, 2) if values[is_known].max() <= MAX_NORMALIZED_COORDINATE else 1

    def find_outside(boxes: Array) -> Array:
        """Return an (n,) mask of the (n, 4) xyxy `boxes` that clearly exceed their frame."""
        pixels = boxes * scale
        return exceeds_frame(pixels[:, 2:], frame) | exceeds_frame(frame - pixels[:, :2], frame)

    is_outside = find_outside(box)
    is_misfit = is_outside.sum() >= max(_MIN_EVIDENCE_COUNT, _MIN_OUTSIDE_FRACTION * is_known.sum())
    if (extent >= origin)[is_known].all() and not find_outside(values).any():
        area = parse_floats([annotation.get("area") for annotation in annotations])

        def count_matches(boxes: Array) -> int:
            """Return how many of the (n, 4) xyxy `boxes` agree with their `area` or their mask."""
            is_area_equal = np.isclose(compute_box_areas(boxes), area, rtol=1e-3, atol=0)
            is_mask_equal = (np.abs(boxes * scale - bounds) <= 1).all(axis=1)
            return int(np.where(np.isnan(bounds[:, 0]), is_area_equal, is_mask_equal).sum())

        if is_misfit or count_matches(values) - count_matches(box) > is_known.sum() / 2:
            message = "`bbox` holds two corners, not x, y, width and height"
            context.report_repair("corner-boxes", message, "read as corners", file)
            return values
    centred = box - np.tile(extent / 2, 2)
    is_varied = is_misfit and len(np.unique(values[is_outside], axis=0)) >= _MIN_EVIDENCE_COUNT
    if is_varied and not find_outside(centred).any():
        message = (
            f"{is_outside.sum():,} boxes exceed their image, and none would if `bbox` began with the centre. "
            'Convert it to x, y, width and height, or add `"bbox_mode": 1` if it is that already'
        )
        context.report_error("ambiguous-boxes", message, file)
    return box


def reconcile_masks(
    context: ReadContext, file: str, images: Array, box: Array, polygon: Array, frame: Array
) -> Array:
    """Return one file's (n,) `polygon` column, with the masks scaled that were not resized with their boxes.

    `images` is the (n,) image index, `box` the (n, 4) xyxy `bbox`, and `frame` the (n, 2) image size. Report
    an error if at least 5, and a quarter, of the masks lie mostly apart from their boxes.
    """
    rows = np.flatnonzero((shapely.area(polygon) > 0) & (compute_box_sizes(box) > 0).all(axis=1))
    rows = rows[box[rows].max(axis=1) > MAX_NORMALIZED_COORDINATE]
    box, bounds = box[rows], shapely.bounds(polygon[rows])
    group = np.unique(images[rows], return_inverse=True)[1]

    def sum_by_image(values: Array) -> Array:
        """Return, for each row, the sum of the (n,) `values` over the rows of its image."""
        return np.bincount(group, values)[group]

    scale = np.column_stack(
        [
            sum_by_image(box[:, axis::2].sum(axis=1))
            / sum_by_image(bounds[:, axis::2].sum(axis=1)).clip(1e-9)
            for axis in (0, 1)
        ]
    )
    residual = np.abs(bounds * np.tile(scale, 2) - box).max(axis=1)
    is_scaled = sum_by_image(residual > 1.5 + 0.02 * compute_box_sizes(box).max(axis=1)) == 0
    is_scaled &= np.abs(scale - 1).max(axis=1) > _MIN_SCALE_ERROR
    is_scaled &= sum_by_image(np.abs(bounds - box)[:, :2].max(axis=1) > 3) > 0
    # If the boxes do not fit the image, it is they that were not resized, and the masks replace them.
    is_stale = is_scaled & (sum_by_image(exceeds_frame(box[:, 2:], frame[rows])) == 0)
    overlap = compute_intersection_areas(box, bounds)
    is_apart = ~is_scaled & (overlap < 0.5 * np.minimum(compute_box_areas(box), compute_box_areas(bounds)))
    if is_apart.sum() >= max(_MIN_EVIDENCE_COUNT, len(rows) / 4):
        message = f"`bbox` and `segmentation` disagree in {is_apart.sum():,} objects; delete the stale one"
        context.report_error("masks-disagree-with-boxes", message, file)
    if not is_stale.any():
        return polygon
    message = f"the `segmentation` of {is_stale.sum():,} annotations has another scale than their `bbox`"
    context.report_repair("stale-segmentation", message, "scaled to the boxes", file)
    polygon = polygon.copy()
    matrices = np.eye(2, 3) * scale[is_stale, :, None]
    polygon[rows[is_stale]] = transform_shapes(polygon[rows[is_stale]], matrices)
    return polygon
