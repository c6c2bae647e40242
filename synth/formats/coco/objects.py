"""Convert between COCO annotations and columns of boxes, polygons and keypoints."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import shapely
from shapely import affinity

from synth.core import limits
from synth.core.dataset import Dataset
from synth.core.table import Array, compute_offsets
from synth.formats.coco.boxes import convert_boxes, reconcile_masks
from synth.formats.coco.rle import decode_rle_polygon, encode_rle
from synth.formats.reading import TRUE_VALUES, ReadContext, parse_floats
from synth.formats.rings import build_polygons, fill_missing_polygons, flatten_polygons, merge_polygons
from synth.formats.writing import clip_to_images, drop_unwritten_polygons, round_pixels

Annotations = Sequence[dict[str, Any]]
ErrorsByRow = dict[int, str]
_MISSING_BOX = (np.nan,) * 4
_PARSED_KEYS = frozenset(
    ["id", "image_id", "category_id", "bbox", "bbox_mode", "area", "iscrowd", "segmentation",
     "keypoints", "num_keypoints"]
)  # fmt: skip


def parse_annotations(
    context: ReadContext,
    annotations: Annotations,
    images: Sequence[int],
    files: dict[int, str],
    declared_sizes: dict[int, list[float]],
) -> tuple[Array, Array, dict[str, Any]]:
    """Parse n annotations, and report the invalid ones.

    `images` is the image index of each annotation; `files` and `declared_sizes` are by image index. Return
    the (n, 4) xyxy boxes, an (n,) validity mask, and the other columns of `Objects`.
    """
    errors: ErrorsByRow = {}
    raw_boxes = [annotation.get("bbox") for annotation in annotations]
    values = chain.from_iterable(
        raw if type(raw) is list and len(raw) == 4 else _MISSING_BOX for raw in raw_boxes
    )
    box = parse_floats(list(values)).reshape(-1, 4)
    image_indices, image_of_row = np.unique(np.array(images, int), return_inverse=True)
    size = context.tree.read_image_sizes(image_indices)
    declared = np.array([declared_sizes[image] for image in image_indices.tolist()]).reshape(-1, 2)
    declared = np.where(declared > 1, declared, size)
    polygon = _parse_segmentations(annotations, np.stack([size, declared], 1)[image_of_row], errors)
    frame = np.maximum(size, declared)[image_of_row]  # assembly decides which of the two applies
    image_files = np.array([files[image] for image in image_indices.tolist()], str)
    file_names, file_of_image = np.unique(image_files, return_inverse=True)
    metadata = [
        None if _PARSED_KEYS.issuperset(annotation) else _extract_metadata(annotation)
        for annotation in annotations
    ]
    degrees = np.zeros(len(annotations))
    ignore = np.zeros(len(annotations), bool)
    for row, fields in enumerate(metadata):
        if fields:
            degrees[row], ignore[row] = _get_rotation(annotations[row]), _is_ignored(fields)
    for file_index, file in enumerate(file_names.tolist()):
        rows = np.flatnonzero(file_of_image[image_of_row] == file_index)
        selected = [annotations[row] for row in rows.tolist()]
        box[rows] = convert_boxes(
            context, file, selected, box[rows], shapely.bounds(polygon[rows]), frame[rows]
        )
        # The `bbox` of a rotated box is the box before rotation, so it need not match a mask.
        rows = rows[degrees[rows] == 0]
        polygon[rows] = reconcile_masks(
            context, file, image_of_row[rows], box[rows], polygon[rows], frame[rows]
        )
    # Some tools write a polygon of zeros, or a diagonal, for an object that has only a box.
    zero_area_rows = np.flatnonzero((shapely.area(polygon) == 0) & ~np.isnan(box).any(axis=1))
    polygon[zero_area_rows[shapely.area(shapely.convex_hull(polygon[zero_area_rows])) == 0]] = None
    for row in np.flatnonzero(degrees).tolist():
        if polygon[row] is None and not np.isnan(box[row]).any():
            polygon[row] = affinity.rotate(shapely.box(*box[row]), degrees[row])
    has_polygon = ~shapely.is_missing(polygon)
    box[has_polygon] = shapely.bounds(polygon[has_polygon])
    for row in np.flatnonzero(np.isnan(box).any(axis=1)).tolist():
        errors.setdefault(row, "it has no mask, and its `bbox` is not four numbers")
    keypoints = _parse_keypoints(annotations, errors)
    is_valid = np.ones(len(annotations), bool)
    for row, error in sorted(errors.items()):
        is_valid[row] = False
        image = images[row]
        if image not in context.tree.image_errors:
            annotation_id = annotations[row].get("id")
            subject = (
                f"annotation {annotation_id!r}" if isinstance(annotation_id, int | str) else "an annotation"
            )
            message = f"{subject} of {context.tree.images[image]}: {error}"
            context.report_error("bad-annotation", message, files[image], image=image)
    crowd = np.array([annotation.get("iscrowd") in TRUE_VALUES for annotation in annotations], bool)
    columns = {"polygon": polygon, "keypoints": keypoints, "crowd": crowd, "ignore": ignore}
    return box, is_valid, columns | {"metadata": metadata}


def _extract_metadata(annotation: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an annotation that synth passes through, without a rotation that it applied."""
    fields = {key: value for key, value in annotation.items() if key not in _PARSED_KEYS}
    if _get_rotation(annotation):
        fields["attributes"] = fields["attributes"] | {"rotation": 0}
    return fields


def _is_ignored(fields: dict[str, Any]) -> bool:
    """Return whether an annotation's `fields`, or its `attributes`, flag it as `ignore` or `difficult`."""
    attributes = fields["attributes"] if type(fields.get("attributes")) is dict else {}
    return any(
        source.get(key) in TRUE_VALUES for source in (fields, attributes) for key in ("ignore", "difficult")
    )


def _get_rotation(annotation: dict[str, Any]) -> float:
    """Return the clockwise rotation in degrees that CVAT stores in the attributes of a box, or 0."""
    attributes = annotation.get("attributes")
    degrees = attributes.get("rotation", 0) if type(attributes) is dict else 0
    return degrees if type(degrees) in (int, float) and abs(degrees) <= 720 else 0


def _parse_segmentations(annotations: Annotations, sizes: Array, errors: ErrorsByRow) -> Array:
    """Return the (n,) Shapely shape or None of each annotation, and add messages to `errors`.

    `sizes` is the (n, 2, 2) actual and declared width and height in pixels of each annotation's image. Rings
    of fewer than three points are ignored.
    """
    shapes = np.full(len(annotations), None)
    rings, rows = [], []
    for row, annotation in enumerate(annotations):
        if not (segmentation := annotation.get("segmentation")):
            continue
        if type(segmentation) is dict:
            try:
                actual, declared = sizes[row].astype(int).tolist()
                is_declared = segmentation.get("size") == declared[::-1]
                shapes[row] = decode_rle_polygon(segmentation, *(declared if is_declared else actual))
            except ValueError as error:
                errors[row] = str(error)
            continue
        is_nested = type(segmentation) is list and type(segmentation[0]) is list
        for ring in segmentation if is_nested else [segmentation]:
            if type(ring) is not list or len(ring) % 2:
                errors[row] = "its `segmentation` is not lists of x, y pairs"
            elif len(ring) >= 6:  # fewer than three points enclose no area
                rings.append(ring)
                rows.append(row)
    row_of_ring = np.array(rows, int)
    point_counts = np.array([len(ring) // 2 for ring in rings], int)
    points = parse_floats(list(chain.from_iterable(rings))).reshape(-1, 2)
    for row in np.unique(row_of_ring.repeat(point_counts)[np.isnan(points).any(axis=1)]).tolist():
        errors[row] = "its `segmentation` holds something other than numbers"
    parts = build_polygons(np.nan_to_num(points), point_counts)
    shapes[row_of_ring] = parts
    ring_offsets = compute_offsets(row_of_ring, len(annotations))
    for row in np.flatnonzero(np.diff(ring_offsets) > 1).tolist():
        shapes[row] = merge_polygons(parts[ring_offsets[row] : ring_offsets[row + 1]])
    return shapes


def _parse_keypoints(annotations: Annotations, errors: ErrorsByRow) -> Array:
    """Return (n, keypoint_count, 3) pixel x, y and visibility, zero-padded, and add messages to `errors`."""
    values_by_row = {}
    for row, annotation in enumerate(annotations):
        if values := annotation.get("keypoints"):
            if type(values) is list and len(values) % 3 == 0 and len(values) <= 3 * limits.MAX_KEYPOINTS:
                values_by_row[row] = values
            else:
                errors[row] = (
                    f"its `keypoints` are not up to {limits.MAX_KEYPOINTS:,} triples of x, y, visibility"
                )
    width = max(map(len, values_by_row.values()), default=0)
    table = np.zeros((len(annotations), width))
    padded = chain.from_iterable(values + [0] * (width - len(values)) for values in values_by_row.values())
    table[list(values_by_row)] = parse_floats(list(padded)).reshape(len(values_by_row), width)
    for row in np.flatnonzero(np.isnan(table).any(axis=1)).tolist():
        errors[row] = "its `keypoints` hold something other than numbers"
    table[:, 2::3] = np.ceil(table[:, 2::3]).clip(0, 2)
    return table.reshape(len(annotations), width // 3, 3)


def build_annotations(
    dataset: Dataset, category_ids: Sequence[int], image_ids: Sequence[int | str]
) -> list[dict[str, Any]]:
    """Return a COCO annotation for each object, with ids counted from 1. `image_ids` is by image row."""
    objects = drop_unwritten_polygons(dataset)
    size = dataset.images.size[objects.image]
    if shapely.is_geometry(objects.polygon[~objects.crowd]).any():
        # pycocotools' mask evaluation raises on an empty `segmentation`.
        objects = replace(objects, polygon=fill_missing_polygons(objects.polygon, objects.box))
    corners = round_pixels(clip_to_images(objects.box, size))
    sides = round_pixels(corners[:, 2:] - corners[:, :2])
    area = np.where(shapely.is_missing(objects.polygon), sides.prod(axis=1), shapely.area(objects.polygon))
    xywh = np.hstack([corners[:, :2], sides])
    columns = (objects.image, objects.cls, xywh, round_pixels(area), objects.crowd.astype(int))
    rows = zip(*(column.tolist() for column in columns), _build_segmentations(objects.polygon), strict=True)
    annotations = [
        {
            "id": annotation_id,
            "image_id": image_ids[image],
            "category_id": category_ids[cls],
            "bbox": box,
            "area": area,
            "iscrowd": crowd,
            "segmentation": segmentation,
        }
        for annotation_id, (image, cls, box, area, crowd, segmentation) in enumerate(rows, 1)
    ]
    for row in np.flatnonzero(objects.crowd & shapely.is_geometry(objects.polygon)).tolist():
        annotations[row]["segmentation"] = encode_rle(objects.polygon[row], *size[row].tolist())
    for annotation, fields, ignore in zip(
        annotations, objects.metadata, objects.ignore.tolist(), strict=True
    ):
        if fields:
            annotation |= fields
        if ignore:
            annotation["ignore"] = 1
    if dataset.task == "pose":
        is_labelled = objects.keypoints[..., 2] > 0
        values = round_pixels(objects.keypoints * is_labelled[..., None]).astype(object)
        values[..., 2] = objects.keypoints[..., 2].astype(int)
        labelled_counts = is_labelled.sum(axis=1).tolist()
        for annotation, keypoints, count in zip(annotations, values, labelled_counts, strict=True):
            annotation |= {"keypoints": keypoints.ravel().tolist(), "num_keypoints": count}
    return annotations


def _build_segmentations(polygon: Array) -> list[list[Array]]:
    """Return, for each of (n,) shapes, one flat array of x, y pixel coordinates per part, holes bridged."""
    parts, row_of_part = shapely.get_parts(polygon, return_index=True)
    points, counts = flatten_polygons(parts)
    coordinates = round_pixels(points).ravel()
    ends = (2 * np.cumsum(counts)).tolist()
    rings = [coordinates[start:end] for start, end in pairwise([0, *ends])]
    part_offsets = compute_offsets(row_of_part, len(polygon)).tolist()
    return [rings[start:end] for start, end in pairwise(part_offsets)]
