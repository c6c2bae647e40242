"""Slices large images into overlapping windows, with the grid and thresholds of SAHI (Akyon et al., 2022)."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from synth.checks.repairs import repair_labels
from synth.core.cache import get_cached_directory
from synth.core.dataset import Dataset, Images, Objects
from synth.core.errors import UsageError
from synth.core.files import compute_checksum
from synth.core.findings import Finding
from synth.core.parallel import map_over_files, map_parallel
from synth.core.table import Array, compute_offsets, expand_ranges
from synth.core.versions import VERSION
from synth.datasets.statistics import LONG_SIDE, compute_sizes_by_class
from synth.formats.manifest import Lineage, build_lineage_entries, read_lineage, write_manifest
from synth.formats.reading import format_truncated_list
from synth.formats.window_names import format_group_token, format_window_path
from synth.geometry.boxes import clip_boxes, compute_box_areas, compute_box_sizes, compute_intersection_areas
from synth.imaging.windows import select_window_format, write_windows
from synth.synthesis.planning.polygons import transform_polygons

OVERLAP_RATIO = 0.2  # of a window's side
MIN_AREA_RATIO = 0.1  # of an object, or of the window if that is smaller, for the object to be labelled in it
MIN_SLICE_SIZE = 32  # pixels
_MIN_DETECTABLE_SIZE = 8  # pixels: the stride of YOLO's finest feature map


def slice_dataset(dataset: Dataset, size: int | None) -> Dataset:
    """Return a dataset of windows of at most `size` pixels a side, whose files are in the cache.

    A window has the split and the group of its image. With a `size` of None, `dataset` is returned. If no
    image is larger, it is returned with a note. Raise `UsageError` for a `size` below `MIN_SLICE_SIZE`.
    """
    if size is None:
        return dataset
    if not isinstance(size, int) or size < MIN_SLICE_SIZE:
        raise UsageError(f"slice must be an integer of at least {MIN_SLICE_SIZE} pixels, not {size!r}")
    if dataset.images.size.max() <= size:
        message = f"--slice had no effect: no image is larger than {size} pixels"
        return dataset.with_findings([Finding("note", "images-not-sliced", message)])
    source_rows, windows = compute_windows(dataset.images.size, size)
    objects = _project_objects(dataset, source_rows, windows)
    root, images = _write_window_images(dataset, source_rows, windows)
    # Clipping to a window is the repair of a label that overhangs its image, but is not reported as one.
    sliced = repair_labels(replace(dataset, root=root, images=images, objects=objects))
    empty_count = int((np.diff(sliced.object_offsets) == 0).sum())
    message = (
        f"sliced {len(dataset.images):,} images into {len(images):,} windows of {size} pixels "
        f"that overlap by {int(OVERLAP_RATIO * size)}; {empty_count:,} have no object"
    )
    return replace(
        sliced,
        origins=dataset.origins or (dataset.root,),
        findings=(*dataset.findings, Finding("note", "images-sliced", message)),
    )


def is_sliced(dataset: Dataset) -> bool:
    """Return whether `dataset` is a result of `slice_dataset`, whose objects keep their source's `index`.

    Windows that were written and read again are not: their objects are indexed per window.
    """
    return any(finding.kind == "images-sliced" for finding in dataset.findings)


def compute_windows(image_sizes: Array, size: int) -> tuple[Array, Array]:
    """Return the (windows,) sorted image rows and (windows, 4) xyxy pixel windows for (images, 2) sizes.

    The last window of a row or column is shifted back to end at the image's edge.

    >>> compute_windows(np.array([[250, 60]]), 100)[1].tolist()
    [[0, 0, 100, 60], [80, 0, 180, 60], [150, 0, 250, 60]]
    """
    stride = size - int(OVERLAP_RATIO * size)
    max_starts = np.maximum(image_sizes - size, 0)
    counts = -(-max_starts // stride) + 1
    rows, indices = expand_ranges(np.zeros(len(counts), int), counts.prod(axis=1))
    y, x = np.divmod(indices, counts[rows, 0])
    starts = np.minimum(np.column_stack([x, y]) * stride, max_starts[rows])
    return rows, np.hstack([starts, np.minimum(starts + size, image_sizes[rows])])


def suggest_slicing(dataset: Dataset) -> list[Finding]:
    """Return a note if the objects of a class are too small to detect only because their images are large."""
    long_sides = dataset.images.size.max(axis=1)[dataset.objects.image]
    if not len(long_sides) or np.median(long_sides) < 2 * LONG_SIDE:
        return []
    small_names = [
        repr(name)
        for name, sizes in zip(dataset.names, compute_sizes_by_class(dataset), strict=True)
        if len(sizes) and np.median(sizes) < _MIN_DETECTABLE_SIZE
    ]
    message = (
        f"most objects of {format_truncated_list(small_names)} are under {_MIN_DETECTABLE_SIZE} pixels "
        f"at an image size of {LONG_SIDE}"
    )
    action = f"--slice {LONG_SIDE} keeps them at full resolution"
    return [Finding("note", "small-objects", message, action=action)] if small_names else []


def _project_objects(dataset: Dataset, source_rows: Array, windows: Array) -> Objects:
    """Return the objects that each of the (windows, 4) `windows` shows, in its coordinates and unclipped.

    An object other than a crowd needs `MIN_AREA_RATIO` of its area, or of the window's, in view.
    """
    offsets = dataset.object_offsets
    window_offsets = compute_offsets(source_rows, len(dataset.images))
    # One matrix per image, since all (window, object) pairs of a large dataset may not fit in memory.
    pairs = [np.empty((0, 2), int)]
    for row in np.flatnonzero(np.diff(offsets)).tolist():
        areas = compute_intersection_areas(
            windows[window_offsets[row] : window_offsets[row + 1], None],
            dataset.objects.box[offsets[row] : offsets[row + 1]],
        )
        pairs.append(np.argwhere(areas > 0) + np.array([window_offsets[row], offsets[row]]))
    window_rows, object_rows = np.concatenate(pairs).T
    objects, windows = dataset.objects[object_rows], windows[window_rows]

    clipped_boxes = clip_boxes(objects.box, windows)
    is_whole = (clipped_boxes == objects.box).all(axis=1)
    areas, visible_areas = compute_box_areas(objects.box), compute_box_areas(clipped_boxes)
    rows = np.flatnonzero(shapely.is_geometry(objects.polygon) & ~is_whole)
    areas[rows] = shapely.area(objects.polygon[rows])
    visible_areas[rows] = shapely.area(
        shapely.intersection(objects.polygon[rows], shapely.box(*windows[rows].T))
    )
    visible = visible_areas / np.minimum(areas, compute_box_areas(windows))
    is_labelled = (visible >= MIN_AREA_RATIO) | (objects.crowd & (visible > 0))

    objects = replace(objects, image=window_rows, visible=objects.visible * visible)[is_labelled]
    origins = windows[is_labelled, :2]
    matrices = np.concatenate([np.tile(np.eye(2), (len(origins), 1, 1)), -origins[..., None]], axis=2)
    keypoints = objects.keypoints.copy()
    keypoints[..., :2] -= origins[:, None] * (keypoints[..., 2:] > 0)
    return replace(
        objects,
        box=objects.box - np.tile(origins, 2),
        polygon=transform_polygons(objects.polygon, matrices),
        keypoints=keypoints,
    )


def _write_window_images(dataset: Dataset, source_rows: Array, windows: Array) -> tuple[Path, Images]:
    """Write the (windows, 4) `windows` to the cache unless they are there; return its root and the table."""
    sources = dataset.images
    source_paths = [os.path.join(dataset.root, path) for path in sources.path]
    statuses = map_over_files(os.stat, source_paths)
    formats = map_over_files(lambda path: select_window_format(path, dataset.channels), source_paths)
    _, first_rows, group_indices = np.unique(sources.group_id, return_index=True, return_inverse=True)
    checksums = map_parallel(compute_checksum, [source_paths[row] for row in first_rows])
    tokens = [format_group_token(checksums[index]) for index in group_indices]
    paths = [
        format_window_path(sources.path[row], tokens[row], window, formats[row].suffix)
        for row, window in zip(source_rows.tolist(), windows.tolist(), strict=True)
    ]
    images = replace(
        sources[source_rows],
        path=np.array(paths, object),
        size=compute_box_sizes(windows),
        fingerprint=np.zeros(len(paths), np.int64),
        metadata=np.array([_remove_image_id(fields) for fields in sources.metadata], object)[source_rows],
    )
    offsets = compute_offsets(source_rows, len(sources))
    lineage_entries = build_lineage_entries(
        images, _slice_lineage(read_lineage(dataset), source_rows, offsets)
    )

    def write_files(directory: Path) -> None:
        """Decode each source once, and write its windows under `directory`."""
        for parent in {path.rpartition("/")[0] for path in paths}:
            (directory / parent).mkdir(parents=True, exist_ok=True)

        def write_source(row: int) -> None:
            """Write the windows of the source image `row`."""
            rows = slice(offsets[row], offsets[row + 1])
            destinations = [f"{directory}/{path}" for path in paths[rows]]
            write_windows(source_paths[row], formats[row], windows[rows].tolist(), destinations)

        map_parallel(write_source, range(len(sources)))
        write_manifest(directory, lineage_entries)

    file_states = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
    key = (VERSION, dataset.root.resolve(), paths, formats, file_states, lineage_entries)
    coverage = images.size.prod(axis=1).sum() / sources.size.prod(axis=1).sum()
    required_bytes = int(coverage * sum(status.st_size for status in statuses))
    return get_cached_directory(key, write_files, required_bytes), images


def _remove_image_id(fields: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the COCO fields of an image without its id, which does not identify a window."""
    return fields and {key: value for key, value in fields.items() if key != "id"}


def _slice_lineage(lineage: Lineage, source_rows: Array, offsets: Array) -> Lineage:
    """Return the lineage of the windows, in which the first window of an image stands for that image."""
    sliced = lineage[source_rows]
    for row in np.flatnonzero(sliced.is_generated).tolist():
        sliced.sources[row] = offsets[sliced.sources[row]].tolist()
    return sliced
