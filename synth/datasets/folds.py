"""Cross-validation folds, in which every image is in the test split exactly once."""

from dataclasses import replace
from typing import cast

import numpy as np

from synth.checks.groups import group_by_key, group_by_regex, merge_groupings
from synth.core.dataset import TEST, TRAIN, Dataset
from synth.core.errors import UsageError
from synth.core.options import DatasetLike, SplitOptions
from synth.core.table import Array
from synth.datasets.loading import load_and_split

MIN_FOLD_COUNT = 2
# These apply to each fold, after its test images are known.
_FOLD_OPTIONS = ("split", "group", "slice")


def load_folds(dataset: DatasetLike, options: SplitOptions, fold_count: int, seed: int) -> list[Dataset]:
    """Return one dataset per fold: the fold is its test split, and its val split is drawn from the rest.

    The dataset's own splits are ignored. Raise `UsageError` for fewer than two folds, or with the option
    `splits_from`.
    """
    if fold_count < MIN_FOLD_COUNT:
        raise UsageError(f"folds must be at least {MIN_FOLD_COUNT}, not {fold_count}")
    if options.get("splits_from"):
        raise UsageError("folds assigns every image anew, so it can't be combined with splits_from")
    read_options = {name: value for name, value in options.items() if name not in _FOLD_OPTIONS}
    fold_options = cast(
        SplitOptions, {name: value for name, value in options.items() if name in _FOLD_OPTIONS}
    )
    pooled = load_and_split(dataset, cast(SplitOptions, {**read_options, "resplit": True}), seed=seed)
    group_ids = group_by_key(pooled.images.group_id.tolist())
    if pattern := options.get("group"):
        group_ids = merge_groupings(group_ids, group_by_regex(pooled.images.path, pattern))
    fold_ids = assign_folds(pooled, group_ids, fold_count, seed)
    # The pooled load drew splits that no fold uses.
    findings = tuple(row for row in pooled.findings if row.severity != "note" or row.kind == "own-output")
    splits = (np.where(fold_ids == fold, TEST, TRAIN).astype(np.int8) for fold in range(fold_count))
    return [
        load_and_split(
            replace(pooled, images=replace(pooled.images, split=split), findings=findings),
            fold_options,
            seed=seed,
        )
        for split in splits
    ]


def assign_folds(dataset: Dataset, group_ids: Array, fold_count: int, seed: int) -> Array:
    """Return each image's fold, with the images of a group together and every class spread evenly.

    The groups that hold the largest fraction of a class go first, each to the fold where it adds least to the
    sum of squared class fractions. Raise `UsageError` unless there are more groups than folds.
    """
    group_ids = np.unique(group_ids, return_inverse=True)[1]
    group_count = group_ids.max() + 1
    if group_count <= fold_count:
        raise UsageError(
            f"folds={fold_count} needs more groups of related images than the {group_count} found"
        )
    objects = dataset.objects[dataset.get_counted_mask()]
    # The last column counts images, so that backgrounds are spread too.
    counts = np.zeros((group_count, len(dataset.names) + 1))
    np.add.at(counts, (group_ids[objects.image], objects.cls), 1)
    counts[:, -1] = np.bincount(group_ids)
    fractions = counts / np.maximum(counts.sum(0), 1)
    order = np.random.default_rng(seed).permutation(group_count)
    order = order[np.argsort(-fractions.max(1)[order], kind="stable")]
    fold_fractions, fold_ids = np.zeros((fold_count, counts.shape[1])), np.zeros(group_count, int)
    for group in order:
        fold_ids[group] = np.argmin(fold_fractions @ fractions[group])
        fold_fractions[fold_ids[group]] += fractions[group]
    return fold_ids[group_ids]
