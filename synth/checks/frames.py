"""Finds adjacent video frames: images whose labels and pixels both nearly match."""

import re
from dataclasses import dataclass

import numpy as np

from synth.checks.thumbnails import compute_correlations
from synth.core.dataset import Dataset
from synth.core.table import Array, expand_ranges
from synth.geometry.boxes import compute_box_areas, compute_intersection_areas

_MAX_PROBES = 32  # objects per image that are matched against the other image
_PAIRS_PER_BATCH = 4096
_DIGITS = re.compile(r"(\d+)")


@dataclass(frozen=True)
class _Thresholds:
    """How similar two images must be to count as adjacent frames."""

    min_iou: float  # between the two boxes of one object
    margin: float  # fraction of the image added around boxes, so that small objects may move too
    max_unmatched_fraction: float  # of objects; if positive, one object may always appear or disappear
    min_correlation: float  # between the thumbnails


# Numbered names are evidence of a video. Otherwise a fixed camera is as likely, so thresholds are stricter.
_SEQUENCE_THRESHOLDS = _Thresholds(min_iou=0.4, margin=0.01, max_unmatched_fraction=0.1, min_correlation=0.9)
_STRICT_THRESHOLDS = _Thresholds(min_iou=0.85, margin=0, max_unmatched_fraction=0, min_correlation=0.97)


def find_adjacent_frames(
    dataset: Dataset, thumbnails: Array, rows: Array, group_ids: Array
) -> tuple[Array, Array]:
    """Return two (pairs,) arrays of image rows that are near-identical but differ in `group_ids`.

    Only the images in `rows` are compared, and each must have at least one object.
    """
    candidates = []
    min_correlations: list[float] = []
    for pairs, thresholds in (
        (_pair_by_frame_number(dataset.images.path, rows), _SEQUENCE_THRESHOLDS),
        (_pair_by_label_position(dataset, rows), _STRICT_THRESHOLDS),
    ):
        pairs = pairs[:, group_ids[pairs[0]] != group_ids[pairs[1]]]
        candidates.append(pairs[:, _have_similar_labels(dataset, pairs[0], pairs[1], thresholds)])
        min_correlations += [thresholds.min_correlation] * candidates[-1].shape[1]
    first, second = np.hstack(candidates)
    is_similar = compute_correlations(thumbnails, first, second) >= min_correlations
    return first[is_similar], second[is_similar]


def _pair_by_frame_number(paths: Array, rows: Array) -> Array:
    """Return (2, pairs) rows of consecutive images whose names differ only in their numbers.

    Each image is paired with its predecessor in its directory and its predecessor over all directories.
    """
    sequences: dict[tuple[str, ...], list[tuple[list[int], str, int]]] = {}
    for row in rows.tolist():
        directory, _, name = paths[row].rpartition("/")
        parts = _DIGITS.split(name.partition(".rf.")[0])
        sequences.setdefault(tuple(parts[::2]), []).append((list(map(int, parts[1::2])), directory, row))
    pairs = []
    for sequence in sequences.values():
        last_row_by_directory: dict[str, int] = {}
        last_row = -1
        for _, directory, row in sorted(sequence):
            pairs += [
                (previous_row, row)
                for previous_row in {last_row, last_row_by_directory.get(directory, -1)}
                if previous_row >= 0
            ]
            last_row = last_row_by_directory[directory] = row
    return np.array(pairs, int).reshape(-1, 2).T


def _pair_by_label_position(dataset: Dataset, rows: Array) -> Array:
    """Return (2, pairs) rows of images with equal classes that are neighbours by mean object position.

    Only consecutive images in a one-dimensional ordering are paired, within 5% of the image size.
    """
    objects = dataset.objects
    object_counts = np.diff(dataset.object_offsets)[rows]

    def sum_per_image(values: Array) -> Array:
        """Sum (objects,) values over each image of `rows`."""
        return np.bincount(objects.image, values, len(dataset.images))[rows]

    # A sum of irrational terms acts as an order-independent hash of an image's classes.
    class_signatures = sum_per_image(np.sqrt(objects.cls + np.pi)).round(6)
    x, y = (
        sum_per_image(objects.box[:, axis] + objects.box[:, axis + 2])
        / (2 * object_counts * dataset.images.size[rows, axis])
        for axis in (0, 1)
    )
    order = np.lexsort([x + 0.618 * y, class_signatures])
    a, b = order[:-1], order[1:]
    is_near = (class_signatures[a] == class_signatures[b]) & (np.hypot(x[a] - x[b], y[a] - y[b]) < 0.05)
    return rows[np.array([a[is_near], b[is_near]])]


def _have_similar_labels(dataset: Dataset, first: Array, second: Array, thresholds: _Thresholds) -> Array:
    """Return a (pairs,) mask of the image pairs whose objects match in class and position.

    At most 32 objects of the image with fewer objects are matched, within `thresholds`.
    """
    starts = dataset.object_offsets
    objects = dataset.objects
    object_counts = np.diff(starts)
    first, second = np.where(object_counts[first] <= object_counts[second], [first, second], [second, first])
    probe_counts = np.minimum(object_counts[first], _MAX_PROBES)
    misses_left = (probe_counts * thresholds.max_unmatched_fraction).astype(int)
    max_count_difference = np.ceil(thresholds.max_unmatched_fraction * object_counts[second])
    misses_left[object_counts[second] - object_counts[first] > max_count_difference] = -1
    margin = thresholds.margin * np.array([-1, -1, 1, 1])

    def normalise_boxes(rows: Array) -> Array:
        """Return the (n, 4) boxes of object `rows` as fractions of their image's size, plus the margin."""
        return objects.box[rows] / np.tile(dataset.images.size[objects.image[rows]], 2) + margin

    for probe in range(_MAX_PROBES):
        undecided = np.flatnonzero((misses_left >= 0) & (probe < probe_counts))
        for start in range(0, len(undecided), _PAIRS_PER_BATCH):
            pairs = undecided[start : start + _PAIRS_PER_BATCH]
            probe_rows = starts[first[pairs]] + probe * object_counts[first[pairs]] // probe_counts[pairs]
            pair_indices, candidate_rows = expand_ranges(starts[second[pairs]], starts[second[pairs] + 1])
            same_class = objects.cls[candidate_rows] == objects.cls[probe_rows][pair_indices]
            pair_indices, candidate_rows = pair_indices[same_class], candidate_rows[same_class]
            iou = _compute_iou(normalise_boxes(probe_rows)[pair_indices], normalise_boxes(candidate_rows))
            matched_pairs = pair_indices[iou >= thresholds.min_iou]
            misses_left[pairs] -= np.bincount(matched_pairs, minlength=len(pairs)) == 0
    return misses_left >= 0


def _compute_iou(a: Array, b: Array) -> Array:
    """Return the (n,) intersection over union of two (n, 4) box arrays, row by row."""
    intersections = compute_intersection_areas(a, b)
    return intersections / (compute_box_areas(a) + compute_box_areas(b) - intersections)
