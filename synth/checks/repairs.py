"""Repairs the geometry of labels, and validates labels before they are written."""

from dataclasses import replace

import numpy as np
import shapely

from synth.core.dataset import Dataset
from synth.core.errors import SynthError
from synth.core.findings import Finding, Severity
from synth.core.table import Array
from synth.geometry.boxes import get_image_boxes
from synth.geometry.oriented import fit_oriented_boxes
from synth.geometry.polygons import find_invalid_rows, make_valid_polygons

MIN_SIDE = 1e-3  # pixels
_ROUNDING_TOLERANCE = 1e-4  # fraction of an image's side; a smaller excess comes from rounded coordinates


def reject_unusable_labels(dataset: Dataset) -> Dataset:
    """Drop the labels with a non-finite coordinate or an unknown class, with an error finding for each."""
    is_non_finite = _find_non_finite(dataset)
    has_unknown_class = _find_unknown_classes(dataset)
    findings = _make_findings(
        dataset, is_non_finite, "error", "not-a-number", "a coordinate is not a finite number"
    )
    findings += _make_findings(
        dataset, has_unknown_class, "error", "unknown-class", "the class id has no name"
    )
    return _drop_objects(dataset, is_non_finite | has_unknown_class).with_findings(findings)


def repair_labels(dataset: Dataset) -> Dataset:
    """Make every label non-empty, unique and within its image, and add a finding for each change."""
    for step in (
        _order_corners,
        _repair_oriented_boxes,
        _repair_polygons,
        _clip_labels,
        _drop_empty_labels,
        _clear_outside_keypoints,
        _drop_duplicate_labels,
    ):
        dataset = step(dataset)
    return dataset


def assert_valid(dataset: Dataset) -> None:
    """Raise `SynthError` if any label is one that a trainer would reject or misread."""
    objects = dataset.objects
    size = _get_image_sizes(dataset)
    violations = {
        "is not a finite number": _find_non_finite(dataset),
        "has a class without a name": _find_unknown_classes(dataset),
        "has no area": ~_all_columns(objects.box[:, 2:] > objects.box[:, :2]),
        "lies outside its image": _is_outside_image(objects.box, size) & ~_may_overhang(dataset, size),
        "has a keypoint outside its image": _find_outside_keypoints(objects.keypoints, size).any(axis=1),
        "is out of order": np.diff(objects.image, prepend=0) < 0,
    }
    polygon_rows = np.flatnonzero(shapely.is_geometry(objects.polygon))
    deviation = np.abs(shapely.bounds(objects.polygon[polygon_rows]) - objects.box[polygon_rows])
    is_mismatched = np.zeros(len(objects), bool)
    is_mismatched[polygon_rows] = ~(deviation < 0.5).all(axis=1)
    violations["has a polygon that disagrees with its box"] = is_mismatched
    for description, mask in violations.items():
        if mask.any():
            row = mask.argmax()
            path = dataset.images.path[objects.image[row]]
            raise SynthError(
                f"a label of {path} {description}: {objects.box[row].tolist()} "
                f"({mask.sum():,} in all). This is a bug in synth; nothing was written."
            )


def _order_corners(dataset: Dataset) -> Dataset:
    """Swap the coordinates of boxes that have a negative width or height."""
    box = dataset.objects.box
    is_inverted = ~_all_columns(box[:, 2:] >= box[:, :2])
    if not is_inverted.any():
        return dataset
    ordered = np.hstack([np.minimum(box[:, :2], box[:, 2:]), np.maximum(box[:, :2], box[:, 2:])])
    findings = _make_findings(
        dataset, is_inverted, "repair", "negative-size", "negative width or height", "corners put in order"
    )
    return replace(dataset, objects=replace(dataset.objects, box=ordered)).with_findings(findings)


def _repair_oriented_boxes(dataset: Dataset) -> Dataset:
    """Replace each self-crossing or concave oriented box with its minimum rectangle, and report it."""
    if dataset.task != "obb":
        return dataset
    polygon = dataset.objects.polygon
    hull_area = shapely.area(shapely.convex_hull(polygon))
    is_non_convex = ~shapely.is_valid(polygon) | (shapely.area(polygon) < 0.999 * hull_area)
    rows = np.flatnonzero(is_non_convex & (hull_area > 0) & ~dataset.objects.crowd)
    message = "the corners cross or bend inwards"
    findings = _make_findings(
        dataset, rows, "repair", "not-a-rectangle", message, "a rectangle fitted around them"
    )
    return _replace_polygons(dataset, rows, shapely.oriented_envelope(polygon[rows])).with_findings(findings)


def _repair_polygons(dataset: Dataset) -> Dataset:
    """Make invalid polygons valid, and report those whose area changes by more than 1%."""
    polygon = dataset.objects.polygon
    rows = find_invalid_rows(polygon)
    if not len(rows):
        return dataset
    repaired = make_valid_polygons(polygon[rows])
    # Parts and holes joined by bridges of no width keep their area, so they are not reported.
    area = shapely.area(repaired)
    self_crossing_rows = rows[np.abs(area - shapely.area(polygon[rows])) > 0.01 * area]
    findings = _make_findings(
        dataset,
        self_crossing_rows,
        "repair",
        "self-crossing-polygon",
        "the outline crosses itself",
        "valid area kept",
    )
    return _replace_polygons(dataset, rows, repaired).with_findings(findings)


def _clip_labels(dataset: Dataset) -> Dataset:
    """Clip boxes and polygons to their images, and drop those that lie wholly outside.

    Each change beyond rounding error gets a finding. Oriented boxes in `_may_overhang` are unchanged.
    """
    objects = dataset.objects
    size = _get_image_sizes(dataset)
    is_inside = _all_columns(objects.box[:, :2] >= 0) & _all_columns(objects.box[:, 2:] <= size)
    rows = np.flatnonzero(~is_inside & ~_may_overhang(dataset, size))
    if not len(rows):
        return dataset
    size = size[rows]
    box = objects.box.copy()
    polygon = objects.polygon[rows]
    is_outside = _is_outside_image(box[rows], size)
    box[rows] = np.clip(box[rows], 0, np.tile(size, 2))
    clipped = replace(dataset, objects=replace(objects, box=box))
    if (has_polygon := shapely.is_geometry(polygon)).any():
        is_oriented = (dataset.task == "obb") & ~objects.crowd[rows[has_polygon]]
        clipped_polygons = _clip_polygons(polygon[has_polygon], size[has_polygon], is_oriented)
        clipped = _replace_polygons(clipped, rows[has_polygon], clipped_polygons)
    is_dropped = np.zeros(len(objects), bool)
    is_dropped[rows] = is_outside & _is_empty(clipped.objects.box[rows])
    clipped_rows = rows[is_outside & ~is_dropped[rows]]
    action = "refitted inside the image" if dataset.task == "obb" else "clipped to the image"
    findings = _make_findings(
        dataset, clipped_rows, "repair", "box-outside-image", "partly outside the image", action
    )
    findings += _make_findings(
        dataset, is_dropped, "repair", "box-off-image", "no area inside the image", "label dropped"
    )
    return _drop_objects(clipped, is_dropped).with_findings(findings)


def _may_overhang(dataset: Dataset, size: Array) -> Array:
    """Return an (objects,) mask of the oriented boxes whose corners are allowed outside their image.

    Ultralytics accepts them if their bounds are centred inside, and no larger than, the (objects, 2) `size`.
    """
    objects = dataset.objects
    if dataset.task != "obb":
        return np.zeros(len(objects), bool)
    centre = (objects.box[:, :2] + objects.box[:, 2:]) / 2
    is_accepted = (centre > 0) & (centre < size) & (objects.box[:, 2:] - objects.box[:, :2] <= size)
    return _all_columns(is_accepted) & ~objects.crowd


def _clip_polygons(polygon: Array, size: Array, is_oriented: Array) -> Array:
    """Clip (n,) polygons to images of (n, 2) `size`. Those in the mask `is_oriented` stay rectangles."""
    clipped = shapely.intersection(polygon, shapely.box(0, 0, size[:, 0], size[:, 1]))
    # Clipping can leave lines and points beside the area.
    is_collection = ~np.isin(
        shapely.get_type_id(clipped), [shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON]
    )
    clipped[is_collection] = shapely.buffer(clipped[is_collection], 0)
    if is_oriented.any():
        is_visible = is_oriented & (shapely.area(clipped) > MIN_SIDE)
        clipped[is_oriented] = shapely.Polygon()
        clipped[is_visible] = fit_oriented_boxes(polygon[is_visible], get_image_boxes(size[is_visible]))
    return clipped


def _drop_empty_labels(dataset: Dataset) -> Dataset:
    """Drop the labels whose box has a side shorter than `MIN_SIDE`, with a repair finding for each."""
    is_empty = _is_empty(dataset.objects.box)
    findings = _make_findings(
        dataset, is_empty, "repair", "zero-area", "the label has no area", "label dropped"
    )
    return _drop_objects(dataset, is_empty).with_findings(findings)


def _clear_outside_keypoints(dataset: Dataset) -> Dataset:
    """Mark keypoints outside their image as absent, with a finding; clip those within rounding error."""
    if not dataset.objects.keypoints.size:
        return dataset
    keypoints = dataset.objects.keypoints.copy()
    size = _get_image_sizes(dataset)
    is_outside = _find_outside_keypoints(keypoints, size)
    keypoints[is_outside] = 0
    keypoints[..., :2] = np.clip(keypoints[..., :2], 0, size[:, None])
    message = "a keypoint lies outside the image"
    findings = _make_findings(
        dataset, is_outside.sum(axis=1) > 0, "repair", "keypoint-outside-image", message, "marked absent"
    )
    return replace(dataset, objects=replace(dataset.objects, keypoints=keypoints)).with_findings(findings)


def _drop_duplicate_labels(dataset: Dataset) -> Dataset:
    """Drop each label that is identical to an earlier label of the same image."""
    objects = dataset.objects
    # Hash each label, and compare in full only the few whose hashes collide.
    key = objects.image * 1_000_003 + objects.cls
    for column in objects.box.T:
        key = key * 1_000_003 + (column * 1000).astype(np.int64)
    ordered = np.sort(key)
    duplicate_keys = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(duplicate_keys):
        return dataset
    rows = np.flatnonzero(duplicate_keys[np.searchsorted(duplicate_keys, key) % len(duplicate_keys)] == key)
    candidates = objects[rows]
    candidate_values = np.column_stack(
        [
            candidates.image,
            candidates.cls,
            candidates.crowd,
            candidates.box,
            candidates.keypoints.reshape(len(rows), -1),
        ]
    )
    first_rows: dict[tuple[bytes, bytes | None], int] = {}
    is_duplicate = np.zeros(len(objects), bool)
    for row, values, polygon_bytes in zip(
        rows.tolist(), candidate_values, shapely.to_wkb(candidates.polygon), strict=True
    ):
        is_duplicate[row] = first_rows.setdefault((values.tobytes(), polygon_bytes), row) != row
    findings = _make_findings(
        dataset, is_duplicate, "repair", "repeated-label", "the same as an earlier label", "one kept"
    )
    return _drop_objects(dataset, is_duplicate).with_findings(findings)


def _get_image_sizes(dataset: Dataset) -> Array:
    """Return the (objects, 2) width and height of each object's image, in pixels."""
    return dataset.images.size.astype(float).take(dataset.objects.image, axis=0)


def _all_columns(pair: Array) -> Array:
    """Return `pair.all(axis=1)` for an (n, 2) mask, several times faster than NumPy does."""
    return pair[:, 0] & pair[:, 1]


def _is_empty(box: Array) -> Array:
    """Return an (n,) mask of the (n, 4) boxes that have a side shorter than `MIN_SIDE`."""
    return ~_all_columns(box[:, 2:] - box[:, :2] >= MIN_SIDE)


def _is_outside_image(box: Array, size: Array) -> Array:
    """Return an (n,) mask of the boxes that exceed their (n, 2) image size by more than rounding error."""
    return ~(
        _all_columns(box[:, :2] >= -_ROUNDING_TOLERANCE * size)
        & _all_columns(box[:, 2:] <= (1 + _ROUNDING_TOLERANCE) * size)
    )


def _find_outside_keypoints(keypoints: Array, size: Array) -> Array:
    """Return an (n, k) mask of the labelled (n, k, 3) keypoints that lie outside their (n, 2) image size."""
    fractions = keypoints[..., :2] / size[:, None]
    return (keypoints[..., 2] > 0) & (
        (fractions < -_ROUNDING_TOLERANCE) | (fractions > 1 + _ROUNDING_TOLERANCE)
    ).any(axis=2)


def _find_non_finite(dataset: Dataset) -> Array:
    """Return an (objects,) mask of the objects with a NaN or infinite box or keypoint coordinate."""
    objects = dataset.objects
    finite = np.isfinite(objects.box)
    return ~(_all_columns(finite[:, :2] & finite[:, 2:]) & np.isfinite(objects.keypoints).all(axis=(1, 2)))


def _find_unknown_classes(dataset: Dataset) -> Array:
    """Return an (objects,) mask of the objects whose class id has no name."""
    return (dataset.objects.cls < 0) | (dataset.objects.cls >= len(dataset.names))


def _replace_polygons(dataset: Dataset, rows: Array, new_polygons: Array) -> Dataset:
    """Return the dataset with new polygons, and matching boxes, for the objects in `rows`."""
    polygon = dataset.objects.polygon.copy()
    box = dataset.objects.box.copy()
    polygon[rows] = new_polygons
    box[rows] = np.where(shapely.area(new_polygons)[:, None] > 0, shapely.bounds(new_polygons), 0)
    return replace(dataset, objects=replace(dataset.objects, polygon=polygon, box=box))


def _drop_objects(dataset: Dataset, mask: Array) -> Dataset:
    """Return the dataset without the objects in the (objects,) `mask`."""
    return replace(dataset, objects=dataset.objects[~mask]) if mask.any() else dataset


def _make_findings(
    dataset: Dataset, rows: Array, severity: Severity, kind: str, message: str, action: str = ""
) -> list[Finding]:
    """Return a finding for each object in `rows`, which is a mask or an index array."""
    objects = dataset.objects[rows]
    images = dataset.images[objects.image]
    findings = []
    for path, file, line, index in zip(
        images.path, images.label_file, objects.line.tolist(), objects.index.tolist(), strict=True
    ):
        text = message if line else f"label {index + 1} of {path}: {message}"
        findings.append(
            Finding(severity, kind, text, file=file or path, line=line, action=action, image=path)
        )
    return findings
