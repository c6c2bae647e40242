"""Adapt subset selection to detection images: categories, quick features and class coverage."""

import cv2
import numpy as np

from synth.core.dataset import Dataset
from synth.core.table import Array

THUMBNAIL_SIZE = 64  # Side in pixels of the thumbnail from which quick features are computed.
_GRID_SIZE = 4
_ORIENTATION_COUNT = 8
_CELL_INDICES = np.arange(THUMBNAIL_SIZE) * _GRID_SIZE // THUMBNAIL_SIZE
_BIN_OFFSETS = (_CELL_INDICES[:, None] * _GRID_SIZE + _CELL_INDICES) * _ORIENTATION_COUNT


def compute_quick_features(image: Array) -> Array:
    """Return (248,) features in [0, 1] of an (h, w, 3) BGR image.

    They are a 4×4 Lab color layout, an HSV histogram, and a 4×4 histogram of oriented gradients.
    """
    thumbnail = cv2.resize(image, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(thumbnail, cv2.COLOR_BGR2LAB)
    layout = cv2.resize(lab, (_GRID_SIZE, _GRID_SIZE), interpolation=cv2.INTER_AREA)
    hsv = cv2.cvtColor(thumbnail, cv2.COLOR_BGR2HSV)
    color_histogram = cv2.calcHist([hsv], [0, 1, 2], None, [8, 3, 3], [0, 180, 0, 256, 0, 256]).ravel()
    gradient_y, gradient_x = np.gradient(cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY) / 255)
    angles = np.arctan2(gradient_y, gradient_x)
    orientations = np.rint(angles / np.pi * _ORIENTATION_COUNT).astype(int) % _ORIENTATION_COUNT
    gradient_histogram = np.bincount(
        (_BIN_OFFSETS + orientations).ravel(),
        weights=np.hypot(gradient_y, gradient_x).ravel(),
        minlength=_GRID_SIZE**2 * _ORIENTATION_COUNT,
    )
    # Square roots keep one large bin from dominating every distance.
    parts = [
        layout.ravel() / 255,
        np.sqrt(color_histogram / THUMBNAIL_SIZE**2),
        np.sqrt(gradient_histogram / (THUMBNAIL_SIZE / _GRID_SIZE) ** 2),
    ]
    return np.concatenate(parts, dtype=np.float32)


def assign_categories(dataset: Dataset, is_rare: Array) -> Array:
    """Return the (images,) id of each image's rarest class, or `len(dataset.names)` if it has no objects.

    Classes in the (classes,) mask `is_rare` count as rarer than all others.
    """
    class_count = len(dataset.names)
    classes_by_rarity = np.append(np.lexsort([dataset.count_objects(), ~is_rare]), class_count)
    objects = dataset.objects[dataset.get_counted_mask()]
    min_ranks = np.full(len(dataset.images), class_count)
    np.minimum.at(min_ranks, objects.image, np.argsort(classes_by_rarity)[objects.cls])
    return classes_by_rarity[min_ranks]


def ensure_class_coverage(dataset: Dataset, selected: Array) -> Array:
    """Return the image indices `selected`, reordered, with the last replaced by images of any missing class.

    One image per category is not enough: a class that only occurs with rarer ones has no category.
    The result is longer than `selected` only when the greedy set cover of the classes is.
    """
    objects = dataset.objects[dataset.get_counted_mask()]
    has_class = np.zeros((len(dataset.images), len(dataset.names)), bool)
    has_class[objects.image, objects.cls] = True
    is_uncovered = dataset.count_objects() > 0
    is_in_selection = has_class[selected].sum(axis=0) > 0
    cover = []
    for class_id in np.lexsort([dataset.count_objects(), is_in_selection]):
        if not is_uncovered[class_id]:
            continue
        if is_in_selection[class_id]:
            candidates = selected[has_class[selected, class_id]]
        else:
            candidates = np.flatnonzero(has_class[:, class_id])
        cover.append(candidates[has_class[candidates][:, is_uncovered].sum(axis=1).argmax()])
        is_uncovered &= ~has_class[cover[-1]]
    remaining = selected[~np.isin(selected, cover)]
    return np.concatenate([np.array(cover, np.int64), remaining[: max(len(selected) - len(cover), 0)]])
