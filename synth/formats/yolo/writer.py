"""Write YOLO labels: one text file per image, and data.yaml."""

from pathlib import Path

import numpy as np
import shapely

from synth.core.dataset import Dataset, Objects, Task
from synth.core.findings import Finding
from synth.core.table import Array, compute_offsets, split_batches
from synth.formats.rings import fill_missing_polygons, flatten_polygons
from synth.formats.writing import (
    compute_split_masks,
    create_loss_finding,
    list_crowd_losses,
    list_flag_losses,
    write_slices,
)
from synth.formats.yolo.config import write_config
from synth.formats.yolo.rows import format_rows

_POINTS_PER_BATCH = 50_000  # bounds memory when writing, which takes about 200 bytes per point
_MIN_IMAGE_SIDE = 10  # pixels; Ultralytics skips smaller images


def write_labels(dataset: Dataset, directory: Path) -> list[Finding]:
    """Write labels/SPLIT/*.txt and data.yaml, and return notes on data that YOLO cannot store or use."""
    images = dataset.images
    objects = dataset.objects[~dataset.objects.crowd]
    splits = list(compute_split_masks(dataset))
    decimals = 6 if images.size.max(initial=0) <= 5_000 else 8  # keeps the error well below 0.01 pixel
    for split in splits:
        (directory / "labels" / split).mkdir(parents=True, exist_ok=True)
    prefix = f"{directory}/labels"
    row_offsets = compute_offsets(objects.image, len(images))
    point_counts = np.bincount(objects.image, shapely.get_num_coordinates(objects.polygon) + 2, len(images))
    for batch in split_batches(point_counts, _POINTS_PER_BATCH):
        batch_offsets = row_offsets[batch.start : batch.stop + 1]
        batch_objects = objects[batch_offsets[0] : batch_offsets[-1]]
        values, counts = _normalize_coordinates(
            batch_objects, images.size[batch_objects.image], dataset.task, decimals
        )
        content, line_offsets = format_rows(batch_objects.cls, values, counts, decimals)
        paths = (
            f"{prefix}{path.removeprefix('images').rpartition('.')[0]}.txt" for path in images.path[batch]
        )
        write_slices(paths, content, line_offsets[batch_offsets - batch_offsets[0]].tolist())
    write_config(dataset, directory, splits)
    return _list_losses(dataset, objects)


def _list_losses(dataset: Dataset, objects: Objects) -> list[Finding]:
    """Return notes on data that YOLO drops and images that Ultralytics skips. `objects` excludes crowds."""
    findings = list_crowd_losses(dataset, "YOLO") + list_flag_losses(dataset, "YOLO")
    box_only_count = int(shapely.is_missing(objects.polygon).sum())
    if dataset.task == "segment" and box_only_count:
        message = f"YOLO can't mix boxes and polygons, and {box_only_count:,} objects have only a box"
        findings.append(create_loss_finding(message, "every row is a polygon; those are rectangles"))
    if dataset.task == "pose" and box_only_count < len(objects):
        message = "YOLO can't hold polygons beside keypoints"
        findings.append(create_loss_finding(message, "it has boxes and keypoints"))
    if small_image_count := int((dataset.images.size.min(axis=1) < _MIN_IMAGE_SIDE).sum()):
        message = f"{small_image_count:,} images have a side under {_MIN_IMAGE_SIDE} pixels"
        findings.append(Finding("note", "image-too-small", message, action="Ultralytics will skip them"))
    return findings


def _normalize_coordinates(objects: Objects, size: Array, task: Task, decimals: int) -> tuple[Array, Array]:
    """Return the values of all YOLO rows as one flat array, and the (n,) number of values in each row.

    Coordinates are divided by `size`, the (n, 2) width and height of each object's image.
    """
    if task in ("segment", "obb"):
        shapes = fill_missing_polygons(objects.polygon, objects.box)
        if task == "obb":
            needs_fit = shapely.get_num_coordinates(shapes) != 5
            shapes[needs_fit] = shapely.oriented_envelope(shapes[needs_fit])
        points, counts = flatten_polygons(shapes)
        points = points / size.repeat(counts, axis=0)
        # Clipping the corner of an oriented box would change its angle.
        return (points if task == "obb" else points.clip(0, 1)).ravel(), 2 * counts
    top_left = (objects.box[:, :2] / size).clip(0, 1)
    bottom_right = (objects.box[:, 2:] / size).clip(0, 1)
    centre = np.round((top_left + bottom_right) / 2, decimals)
    # Albumentations rejects a box whose edge is outside the image after rounding to `decimals`.
    columns = [centre, np.minimum(np.abs(bottom_right - top_left), 2 * np.minimum(centre, 1 - centre))]
    if task == "pose":
        keypoints = objects.keypoints
        xy = np.where(keypoints[..., 2:] > 0, keypoints[..., :2] / size[:, None], 0).clip(0, 1)
        columns.append(np.dstack([xy, keypoints[..., 2:]]).reshape(len(size), 3 * keypoints.shape[1]))
    table = np.hstack(columns)
    return table.ravel(), np.full(len(table), table.shape[1])
