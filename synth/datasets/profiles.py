"""Computes the per-split, per-class and co-occurrence statistics that `synth inspect` reports."""

import numpy as np

from synth.core.dataset import SPLITS, TEST, TRAIN, UNSPLIT, VAL, Dataset
from synth.core.table import Array, compute_offsets, expand_ranges, sort_unique
from synth.datasets.statistics import compute_size_histogram, compute_sizes_by_class
from synth.formats.manifest import read_lineage
from synth.results.inspect import ClassPair, ClassProfile, SplitProfile

_SPLIT_NAMES = dict(zip((TRAIN, VAL, TEST, UNSPLIT), (*SPLITS, "unsplit"), strict=True))


def profile_splits(dataset: Dataset) -> list[SplitProfile]:
    """Return the image, object and group counts of each split that has images."""
    is_generated = read_lineage(dataset).is_generated
    is_background = np.diff(dataset.object_offsets) == 0
    profiles = []
    for split, name in _get_nonempty_splits(dataset).items():
        is_in_split = dataset.images.split == split
        profiles.append(
            SplitProfile(
                name=name,
                images=int(is_in_split.sum()),
                objects=int(dataset.get_counted_mask(split).sum()),
                backgrounds=int(is_background[is_in_split].sum()),
                generated=int(is_generated[is_in_split].sum()),
                families=len(sort_unique(dataset.images.group_id[is_in_split & ~is_generated])),
            )
        )
    return profiles


def profile_classes(dataset: Dataset, is_rare: Array) -> list[ClassProfile]:
    """Return each class's counts by split and its object sizes. `is_rare` has shape (classes,)."""
    splits = _get_nonempty_splits(dataset)
    object_counts = {name: dataset.count_objects(split).tolist() for split, name in splits.items()}
    image_counts = {name: dataset.count_images(split).tolist() for split, name in splits.items()}
    image_indices, class_ids = dataset.get_image_class_pairs()
    is_only_class = np.bincount(image_indices)[image_indices] == 1
    single_class_image_counts = np.bincount(class_ids[is_only_class], minlength=len(dataset.names)).tolist()
    return [
        ClassProfile(
            name=name,
            objects={split: counts[class_id] for split, counts in object_counts.items()},
            images={split: counts[class_id] for split, counts in image_counts.items()},
            rare=bool(is_rare[class_id]),
            images_alone=single_class_image_counts[class_id],
            size_percentiles=np.percentile(sizes, [5, 50, 95]).round(1).tolist() if len(sizes) else None,
            size_histogram=compute_size_histogram(sizes),
        )
        for class_id, (name, sizes) in enumerate(
            zip(dataset.names, compute_sizes_by_class(dataset), strict=True)
        )
    ]


def find_cooccurring_classes(dataset: Dataset) -> list[ClassPair]:
    """Return each pair of classes that occur in the same image, the less frequent class first.

    Pairs are sorted by the fraction of the first class's images that also contain the second, descending.
    """
    names = dataset.names
    image_indices, class_ids = dataset.get_image_class_pairs()
    image_counts = np.bincount(class_ids)
    # Pair each (image, class) row with the subsequent rows of the same image.
    row_ends = compute_offsets(image_indices, len(dataset.images))[image_indices + 1]
    rows, paired_rows = expand_ranges(np.arange(len(class_ids)) + 1, row_ends)
    keys, pair_counts = np.unique(class_ids[rows] * len(names) + class_ids[paired_rows], return_counts=True)
    low_ids, high_ids = np.divmod(keys, max(len(names), 1))
    is_low_rarer = image_counts[low_ids] <= image_counts[high_ids]
    first_ids, second_ids = np.where(is_low_rarer, [low_ids, high_ids], [high_ids, low_ids])
    fractions = pair_counts / image_counts[first_ids]
    return [
        ClassPair(
            first=names[first_ids[index]],
            second=names[second_ids[index]],
            images=int(pair_counts[index]),
            share=round(float(fractions[index]), 4),
        )
        for index in np.lexsort([-pair_counts, -fractions])
    ]


def _get_nonempty_splits(dataset: Dataset) -> dict[int, str]:
    """Return the name of each split that has images, keyed by split id."""
    return {split: name for split, name in _SPLIT_NAMES.items() if (dataset.images.split == split).any()}
