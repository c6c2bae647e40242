"""Recognize the YOLO columns that are no polygon points: confidences, track ids and undeclared landmarks.

One row cannot show what its columns mean, so each decision is made over the whole dataset.
"""

from dataclasses import replace

import numpy as np
import shapely

from synth.core.table import Array
from synth.formats.reading import ReadContext
from synth.formats.yolo.rows import Rows

_MIN_AGREEMENT = 0.9  # the fraction of rows or points that must support a reading
_BOX_WIDTH = 5
_MAX_DEGREES = 360


def drop_extra_columns(context: ReadContext, rows: Rows, keypoint_columns: int) -> Rows:
    """Return `rows` without confidences and track ids. A box has `keypoint_columns` further values, or 0."""
    base_width = _BOX_WIDTH + keypoint_columns
    if not (rows.width > base_width).any():
        return rows
    original_widths = rows.width
    rows = _drop_box_extras(rows, base_width)
    if not keypoint_columns:
        rows = _drop_polygon_extras(rows)
    if changed_count := int((rows.width != original_widths).sum()):
        message = f"{changed_count:,} rows have a confidence or a track id"
        context.report_note("extra-columns", message, "those columns are not read")
    return rows


def _drop_box_extras(rows: Rows, base_width: int) -> Rows:
    """Drop confidences and track ids from files whose rows all exceed `base_width` by one or two columns.

    The rows are unchanged unless the remaining columns look like boxes, and the dropped ones like such
    values.
    """
    extra_counts = rows.width - base_width
    is_candidate = _select_whole_files(rows, (extra_counts == 1) | (extra_counts == 2))
    # Seven columns are a triangle if there are other polygons, or if the last number is not always whole.
    pairs = np.flatnonzero(extra_counts == 2)
    if len(pairs) and is_candidate[pairs].all() and extra_counts.max() == 2:
        first, second = rows.get_columns(pairs, base_width, 2).T
        is_id_first = _is_whole(first).all() and first.max() > 1 and _is_fraction(second).all()
        if (_is_whole(second).all() or is_id_first) and _are_boxes(rows.get_columns(pairs, 1, 4)):
            rows = _truncate_rows(rows, pairs, 2)
    singles = np.flatnonzero(is_candidate & (extra_counts == 1))
    if not len(singles):
        return rows
    columns = rows.get_columns(singles, 1, base_width)
    if _are_boxes(columns[:, :4]):
        last = columns[:, -1]
        is_extra = _is_fraction(last).all() or _are_track_ids(last, rows.file[singles])
        return _truncate_rows(rows, singles, 1) if is_extra else rows
    if _are_boxes(columns[:, 1:5]):  # the confidence or the id precedes the box
        values = rows.values.copy()
        values[rows.start[singles, None] + np.arange(1, base_width)] = columns[:, 1:]
        return _truncate_rows(replace(rows, values=values), singles, 1)
    return rows


def _drop_polygon_extras(rows: Rows) -> Rows:
    """Drop a track id that ends every polygon row, then a final confidence if most polygon rows have one."""
    polygons = np.flatnonzero(rows.width > 7)
    if not len(polygons):
        return rows
    last = rows.values[(rows.start + rows.width - 1)[polygons]]
    if _is_whole(last).all() and last.max() > 1:
        rows = _truncate_rows(rows, polygons, 1)
    last = rows.values[rows.start + rows.width - 1]
    has_confidence = _select_whole_files(rows, (rows.width > 7) & (rows.width % 2 == 0) & _is_fraction(last))
    is_typical = 2 * has_confidence.sum() > len(polygons)
    return _truncate_rows(rows, np.flatnonzero(has_confidence), 1) if is_typical else rows


def infer_landmarks(context: ReadContext, rows: Rows, width: int) -> tuple[int, int]:
    """Return the keypoint count and dimensions if the rows of `width` columns are boxes with points inside.

    Otherwise return (0, 0), with an error if the rows are as plausible as polygons.
    """
    selected = np.flatnonzero(rows.width == width)
    if width < 8 or len(selected) < _MIN_AGREEMENT * len(rows.width):
        return 0, 0
    values = rows.get_columns(selected, 1, width - 1)
    if np.isnan(values).any() or not _are_boxes(values[:, :4]):
        return 0, 0
    for dimensions in (2, 3):
        count, remainder = divmod(width - _BOX_WIDTH, dimensions)
        if remainder:
            continue
        points = values[:, 4:].reshape(len(values), count, dimensions)[..., :2]
        is_inside = (np.abs(points - values[:, None, :2]) <= 0.6 * values[:, None, 2:4]).all(axis=2)
        is_labelled = (points > 0).any(axis=2)  # a missing landmark is written as zeros or as -1
        if not is_labelled.any() or is_inside[is_labelled].mean() < _MIN_AGREEMENT:
            continue
        outlines = shapely.polygons(values[:, : (width - 1) // 2 * 2].reshape(len(values), -1, 2))
        if shapely.is_valid(outlines).mean() < _MIN_AGREEMENT:
            message = f"no `kpt_shape` is given, and the rows look like boxes with {count} keypoints"
            context.report_note("label-kind", message, "read as keypoints")
            return count, dimensions
        if width > 10:  # quadrilaterals are common, unlike a fixed number of more vertices
            message = (
                f"rows of {width} columns could be boxes with {count} keypoints, or polygons; "
                f"add `kpt_shape: [{count}, {dimensions}]` or `task: segment` to data.yaml, or pass --task"
            )
            context.report_error("ambiguous-columns", message)
            break
    return 0, 0


def _select_whole_files(rows: Rows, mask: Array) -> Array:
    """Return a (row_count,) mask of the rows of the files in which `mask` selects every row."""
    return np.bincount(rows.file, ~mask)[rows.file] == 0


def _truncate_rows(rows: Rows, indices: Array, column_count: int) -> Rows:
    """Drop the last `column_count` columns of the rows at `indices`, and zero them in `values`."""
    width, values = rows.width.copy(), rows.values.copy()
    width[indices] -= column_count
    values[(rows.start + width)[indices, None] + np.arange(column_count)] = 0
    return replace(rows, width=width, values=values)


def _are_boxes(values: Array) -> bool:
    """Return whether 90% of (n, 4) rows are a box's centre and size, within 0.02 of the unit square."""
    centre, extent = values[:, :2], values[:, 2:]
    is_inside = (extent > 0) & (np.abs(centre - 0.5) + extent / 2 <= 0.52)
    return bool(is_inside.all(axis=1).mean() >= _MIN_AGREEMENT)


def _are_track_ids(values: Array, files: Array) -> bool:
    """Return whether (n,) values are whole, unique in each of their (n,) `files`, and unlike angles."""
    if not _is_whole(values).all() or len(np.unique([files, values], axis=1).T) < len(values):
        return False
    return bool(values.max() > _MAX_DEGREES or values.max() <= 2 * len(np.unique(values)))


def _is_whole(values: Array) -> Array:
    """Return a mask of the `values` that are whole numbers."""
    return values == np.floor(values)


def _is_fraction(values: Array) -> Array:
    """Return a mask of the `values` from 0 to 1."""
    return (values >= 0) & (values <= 1)
