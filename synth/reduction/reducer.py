"""Applies subset selection to the train split of a dataset."""

import time
from dataclasses import dataclass

import numpy as np

from synth import reduction
from synth.core.dataset import TRAIN, Dataset
from synth.core.errors import DataError
from synth.core.progress import Progress, ignore_progress
from synth.core.table import Array
from synth.reduction.features import Features, load_train_features
from synth.reduction.images import assign_categories, ensure_class_coverage
from synth.results.reduce import ReducedClass


@dataclass(frozen=True, eq=False)
class ReducedDataset:
    """A dataset with a reduced train split, and statistics of the selection."""

    dataset: Dataset
    classes: tuple[ReducedClass, ...]
    coverage: reduction.Coverage  # Feature distances from the original train images to the kept ones.
    notes: tuple[str, ...]
    feature_seconds: float
    selection_seconds: float


def reduce_train_split(
    dataset: Dataset,
    is_rare: Array,
    *,
    keep: float,
    method: str,
    seed: int,
    workers: int,
    proportional: bool = False,
    features: Features = "quick",
    progress: Progress = ignore_progress,
) -> ReducedDataset:
    """Keep the fraction `keep` of the train images, or more if a class would otherwise disappear.

    `is_rare` has shape (classes,). `synth.reduce` documents the keywords.
    """
    is_train = dataset.images.split == TRAIN
    if not is_train.any():
        raise DataError("the train split has no images, so there is nothing to reduce")
    train_dataset = dataset.select_images(is_train)
    labels = assign_categories(train_dataset, is_rare)

    start_time = time.perf_counter()
    matrix = load_train_features(dataset, features, workers, progress)
    feature_seconds = time.perf_counter() - start_time

    progress("Selecting", 0, 1)
    rare_labels = np.intersect1d(np.flatnonzero(is_rare), labels).tolist()
    selection = reduction.select(
        matrix, labels, keep, method=method, proportional=proportional, rare=rare_labels, seed=seed
    )
    kept_rows = ensure_class_coverage(
        train_dataset, selection.rows[np.argsort(selection.rank, kind="stable")]
    )
    coverage = reduction.coverage(matrix, labels, kept_rows)
    progress("Selecting", 1, 1)

    is_kept = ~is_train
    is_kept[np.flatnonzero(is_train)[kept_rows]] = True
    reduced = dataset.select_images(is_kept)
    notes = selection.notes
    if len(kept_rows) > len(selection.rows):
        notes += (
            f"Kept {len(kept_rows):,} images, not {len(selection.rows):,}, so that no class disappears.",
        )
    return ReducedDataset(
        dataset=reduced,
        classes=_summarize_classes(dataset, reduced, is_rare, coverage),
        coverage=coverage,
        notes=notes,
        feature_seconds=feature_seconds,
        selection_seconds=selection.seconds,
    )


def _summarize_classes(
    original: Dataset, reduced: Dataset, is_rare: Array, coverage: reduction.Coverage
) -> tuple[ReducedClass, ...]:
    """Return each class's train object and image counts before and after the reduction."""
    objects_before = original.count_objects(TRAIN)
    objects_after = reduced.count_objects(TRAIN)
    images_before = original.count_images(TRAIN)
    images_after = reduced.count_images(TRAIN)
    return tuple(
        ReducedClass(
            name=name,
            rare=bool(is_rare[class_id]),
            before=int(objects_before[class_id]),
            after=int(objects_after[class_id]),
            images_before=int(images_before[class_id]),
            images_after=int(images_after[class_id]),
            epsilon=coverage.by_label.get(class_id),
        )
        for class_id, name in enumerate(original.names)
    )
