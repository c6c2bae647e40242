"""Selects the classes and example objects that a preview or a report displays."""

from collections.abc import Sequence

import numpy as np

from synth.core.table import Array


def select_examples(image: Array, cls: Array, classes: Sequence[int], count: int) -> dict[int, list[int]]:
    """Return up to `count` object indices per class, evenly spaced over the images with that class.

    `image` and `cls`, both of shape (objects,), hold each object's image index and class ID, sorted by
    image. Images that were selected for an earlier class are avoided when enough others exist.

    >>> select_examples(np.array([0, 0, 1, 2, 3]), np.array([0, 0, 0, 0, 1]), [0, 1, 2], 2)
    {0: [1, 3], 1: [4], 2: []}
    """
    rows_by_class: dict[int, list[int]] = {}
    is_image_used = np.zeros(image.max(initial=0) + 1, bool)
    for class_id in classes:
        rows = np.flatnonzero(cls == class_id)
        # Keep each image's last object: it is on the top layer, so a paste is preferred to its background.
        rows = rows[np.diff(image[rows], append=-1) != 0]
        unused_rows = rows[~is_image_used[image[rows]]]
        candidates = unused_rows if len(unused_rows) >= count else rows
        example_count = min(count, len(candidates))
        rows = candidates[(2 * np.arange(example_count) + 1) * len(candidates) // max(2 * example_count, 1)]
        is_image_used[image[rows]] = True
        rows_by_class[class_id] = rows.tolist()
    return rows_by_class


def select_display_classes(original_counts: Array, synthetic_counts: Array, max_classes: int) -> list[int]:
    """Return the sorted IDs of up to `max_classes` classes to display, preferring the rarest.

    The candidates are the classes with synthetic objects, or all non-empty classes if there are none.
    Both arrays are object counts of shape (classes,).
    """
    classes = np.flatnonzero(synthetic_counts if synthetic_counts.any() else original_counts)
    return sorted(classes[np.argsort(original_counts[classes], kind="stable")[:max_classes]].tolist())
