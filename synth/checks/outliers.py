"""Finds objects whose size or shape is far outside the rest of their class, which suggests a wrong label."""

import numpy as np

from synth.core.dataset import TRAIN, Dataset
from synth.core.findings import Finding
from synth.core.table import Array, compute_offsets
from synth.geometry.boxes import compute_box_sizes

_MIN_CLASS_OBJECTS = 8  # fewer don't define a distribution
_MIN_Z_SCORE = 6
# Minimum ratios to the class median, for size and elongation. Pose and occlusion change elongation more.
_MIN_RATIOS = np.array([3.0, 6.0])
# Both convert a measure of spread to the standard deviation of a normal distribution.
_MAD_FACTOR = 1.48
_INTERDECILE_FACTOR = 0.39


def compute_outlier_ratios(dataset: Dataset) -> Array:
    """Return (objects, 2) ratios of size and elongation to the class median, or NaN where they are normal.

    Size is the square root of the box's area over the image's long side, and elongation is the box's long
    side over its short side. A value is an outlier if its logarithm is 6 robust standard deviations from the
    median of the class's train objects. The spread covers the middle 80%, so a second mode, such as close-
    ups, is normal. It must also differ threefold in size, or be six times as elongated. A class with fewer
    than 8 train objects has no outliers.
    """
    objects = dataset.objects
    log_sides = np.log(np.maximum(compute_box_sizes(objects.box), 1e-6))
    log_sizes = log_sides.mean(axis=1) - np.log(dataset.images.size.max(axis=1).clip(1))[objects.image]
    values = np.column_stack([log_sizes, np.abs(log_sides[:, 0] - log_sides[:, 1])])
    is_reference = dataset.images.split[objects.image] <= TRAIN
    order = np.flatnonzero(~objects.crowd)[np.argsort(objects.cls[~objects.crowd], kind="stable")]
    ratios = np.full(values.shape, np.nan)
    for rows in np.split(order, compute_offsets(objects.cls[order], len(dataset.names))[1:-1]):
        reference = np.sort(values[rows[is_reference[rows]]], axis=0)
        if len(reference) < _MIN_CLASS_OBJECTS:
            continue
        medians = np.median(reference, axis=0)
        tail_count = -(-len(reference) // 10)
        spreads = np.maximum(
            _MAD_FACTOR * np.median(np.abs(reference - medians), axis=0),
            _INTERDECILE_FACTOR * (reference[-1 - tail_count] - reference[tail_count]),
        )
        deviations = values[rows] - medians
        is_outlier = np.abs(deviations) > np.maximum(_MIN_Z_SCORE * spreads, np.log(_MIN_RATIOS))
        # A long, thin object has a square box when it lies diagonally, so low elongation is never an outlier.
        is_outlier[:, 1] &= deviations[:, 1] > 0
        ratios[rows] = np.where(is_outlier, np.exp(deviations), np.nan)
    return ratios


def find_outliers(dataset: Dataset) -> Array:
    """Return an (objects,) mask of the objects whose size or elongation is an outlier in their class."""
    return ~np.isnan(compute_outlier_ratios(dataset)).all(axis=1)


def report_outliers(dataset: Dataset) -> list[Finding]:
    """Return one note for each outlier, with the location of its label."""
    objects, images = dataset.objects, dataset.images
    ratios = compute_outlier_ratios(dataset)
    findings = []
    for row in np.flatnonzero(~np.isnan(ratios).all(axis=1)):
        measure_index = int(np.isnan(ratios[row, 0]))
        image = objects.image[row]
        message = (
            f"object {objects.index[row]} of {images.path[image]} has {ratios[row, measure_index]:.2g} times "
            f"the median {('size', 'elongation')[measure_index]} of class {dataset.names[objects.cls[row]]!r}"
        )
        action = "label kept, but not used in synthetic images"
        file = images.label_file[image] or images.path[image]
        findings.append(Finding("note", "outlier-object", message, file, int(objects.line[row]), action))
    return findings
