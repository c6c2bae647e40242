"""Draws the splits that a dataset lacks, stratified by class, keeping related images together.

No random generator is used. Each group's priority is a hash of one of its files, so it doesn't depend on the
other images, and adding images moves only the groups at the boundary of a split.
"""

import math
import os
import re
from dataclasses import replace

import numpy as np
import xxhash

from synth.core.dataset import SPLITS, TEST, TRAIN, UNSPLIT, VAL, Dataset, Images
from synth.core.errors import UsageError
from synth.core.findings import Finding
from synth.core.table import Array, compute_offsets, expand_ranges

DEFAULT_RATIOS = (0.8, 0.1, 0.1)
_MIN_TRAIN_RETENTION = 5 / 8  # of train's ratio of each class: half the objects at 80/10/10
_CALIBRATION_ROUNDS = 60  # more would stratify slightly better, and move more images after an addition
_CALIBRATION_STEP = 0.4
_BOUNDARY_WIDTH = 0.1  # in log priority; a group this near a split's boundary counts as partly inside


def parse_split_ratios(text: str) -> tuple[float, float, float]:
    """Parse a `--split` value into train, val and test ratios that sum to 1, or raise `UsageError`.

    >>> parse_split_ratios("70/20/10"), parse_split_ratios("0.75/0.25")
    ((0.7, 0.2, 0.1), (0.75, 0.25, 0.0))
    """
    try:
        parts = [float(value.strip().removesuffix("%")) for value in re.split("[/:]", text)]
    except (ValueError, TypeError):
        parts = []
    total = math.fsum(parts) if all(0 <= value <= 100 for value in parts) else 0
    if len(parts) not in (2, 3) or not any(
        math.isclose(total, expected_total, rel_tol=0.011) for expected_total in (1, 100)
    ):
        raise UsageError(
            f"--split takes train/val/test ratios that sum to 100, such as 80/10/10, not {text!r}"
        )
    if 0 in parts[:2]:
        raise UsageError(f"--split needs a non-zero ratio for train and for val, not {text!r}")
    return parts[0] / total, parts[1] / total, sum(parts[2:]) / total


def resolve_split_ratios(split: Array, text: str | None) -> Array:
    """Return the (3,) fractions of the train and unsplit images that go to train, val and test.

    `split` holds the (images,) existing splits and `text` the `--split` value. An existing val or test split
    gets 0. Without `text`, the ratios are 80/10/10, 90/10/0 beside an existing test split, or all train
    beside an existing val split.
    """
    has_val, has_test = (split == VAL).any(), (split == TEST).any()
    if text is None:
        return np.array((1.0, 0, 0) if has_val else (0.9, 0.1, 0) if has_test else DEFAULT_RATIOS)
    ratios = np.array(parse_split_ratios(text)) * [True, not has_val, not has_test]
    return ratios / ratios.sum()


def draw_splits(
    dataset: Dataset, ratios: Array, *, group_ids: Array, previous_splits: Array, seed: int
) -> Dataset:
    """Return the dataset with a split for every image. Existing val and test images keep theirs.

    Images with equal (images,) `group_ids` share a split. An image whose entry in the (images,)
    `previous_splits` is not `UNSPLIT` keeps that split.
    """
    existing_splits = dataset.images.split
    is_assignable = existing_splits <= TRAIN
    previous_splits = np.where(is_assignable, previous_splits, UNSPLIT)
    split = np.where(is_assignable, TRAIN, existing_splits).astype(np.int8)
    drawn_splits = [split_id for split_id in (VAL, TEST) if ratios[split_id] > 0]
    if drawn_splits:
        ids, group = np.unique(group_ids[is_assignable], return_inverse=True)
        # A group with images in an existing val or test split must not be drawn into another.
        initial_splits = np.where(np.isin(ids, group_ids[~is_assignable]), TRAIN, UNSPLIT)
        for split_id in (TEST, VAL, TRAIN):
            initial_splits[group[previous_splits[is_assignable] == split_id]] = split_id
        assignable = dataset.select_images(is_assignable)
        keys = _hash_groups(assignable.images, group, seed)
        splitter = _StratifiedSplitter(assignable, group, ratios, initial_splits, keys)
        for step in (splitter.cover_classes, splitter.fill_split):
            for split_id in drawn_splits:
                step(split_id)
        split[is_assignable] = np.maximum(splitter.group_splits, TRAIN)[group]
    split = np.where(previous_splits == UNSPLIT, split, previous_splits).astype(np.int8)
    result = replace(dataset, images=replace(dataset.images, split=split))
    return result.with_findings(_report_splits(split, drawn_splits, int((previous_splits != UNSPLIT).sum())))


def _hash_groups(images: Images, group: Array, seed: int) -> Array:
    """Return a uniform (groups,) key in (0, 1), given the (images,) `group` indices.

    A key depends on `seed` and on the name and fingerprint of the group's first image.
    """
    rows = np.unique(group, return_index=True)[1]
    digests = [
        xxhash.xxh3_64_intdigest(os.fsencode(f"{seed} {fingerprint} {path.rpartition('/')[2]}"))
        for path, fingerprint in zip(images.path[rows], images.fingerprint[rows].tolist(), strict=True)
    ]
    return ((np.array(digests, np.uint64) >> 12) + 0.5) / 2**52


def _report_splits(split: Array, drawn_splits: list[int], kept_count: int) -> list[Finding]:
    """Return a note with the resulting split sizes, and one for each drawn split that is empty."""
    if not drawn_splits:
        return []
    sizes = np.bincount(split, minlength=3)
    counts = ", ".join(f"{size:,} {name}" for size, name in zip(sizes, SPLITS, strict=True))
    message = (
        f"drew {' and '.join(SPLITS[split_id] for split_id in drawn_splits)}; the images are now {counts}"
    )
    if kept_count:
        message += (
            f" ({kept_count:,} keep the split that they had in the earlier output; --resplit redraws them)"
        )
    empty_message = "is empty: there are too few unrelated images to draw it without a leak"
    return [
        Finding("note", "splits-drawn", message),
        *(
            Finding("note", "split-empty", f"{SPLITS[split_id]} {empty_message}")
            for split_id in drawn_splits
            if not sizes[split_id]
        ),
    ]


class _StratifiedSplitter:
    """Greedily assigns groups of images to val and test. Groups left unassigned belong to train.

    A stratum is the objects of one class, or the background images. A cell is a (group, stratum) pair with
    a non-zero count; cells are sorted by group.
    """

    def __init__(
        self, dataset: Dataset, group: Array, ratios: Array, initial_splits: Array, keys: Array
    ) -> None:
        """Count the cells, given (images,) `group` indices and (groups,) `initial_splits` and `keys`."""
        self.group_splits = initial_splits
        # Lowest first. Val and test take keys from opposite ends, so that they don't compete.
        self.priorities = {VAL: np.log(keys), TEST: np.log1p(-keys)}
        self.group_sizes = np.bincount(group)
        self.target_sizes = np.maximum(np.rint(ratios * len(group)), 1)
        objects = dataset.objects[dataset.get_counted_mask()]
        self.class_count = len(dataset.names)
        background_groups = group[np.bincount(objects.image, minlength=len(group)) == 0]
        stratum_count = self.class_count + 1
        keys = np.concatenate(
            [
                group[objects.image] * stratum_count + objects.cls,
                background_groups * stratum_count + self.class_count,
            ]
        )
        keys, self.cell_counts = np.unique(keys, return_counts=True)
        self.cell_groups, self.cell_strata = np.divmod(keys, stratum_count)
        self.cell_offsets = compute_offsets(self.cell_groups, len(self.group_sizes))
        self.stratum_totals = np.bincount(self.cell_strata, self.cell_counts, stratum_count)
        self.max_held_out = self.stratum_totals * max(0.5, 1 - _MIN_TRAIN_RETENTION * ratios[TRAIN])
        self.split_counts = np.array(
            [
                np.bincount(
                    self.cell_strata,
                    self.cell_counts * (initial_splits[self.cell_groups] == split_id),
                    stratum_count,
                )
                for split_id in range(3)
            ]
        )
        self.split_sizes = np.array(
            [self.group_sizes[initial_splits == split_id].sum() for split_id in range(3)]
        )
        self.is_available = initial_splits == UNSPLIT

    def cover_classes(self, split_id: int) -> None:
        """Assign to the split one group for each class that it lacks, rarest class first.

        A class is skipped if its groups would more than double the split's target size, or leave train too
        little.
        """
        by_stratum = np.argsort(self.cell_strata, kind="stable")
        starts = compute_offsets(self.cell_strata[by_stratum], len(self.stratum_totals))
        for class_id in np.argsort(np.diff(starts)[: self.class_count], kind="stable"):
            if self.split_counts[split_id, class_id]:
                continue
            groups = self.cell_groups[by_stratum[starts[class_id] : starts[class_id + 1]]]
            fits = self.is_available[groups] & (
                self.split_sizes[split_id] + self.group_sizes[groups] <= 2 * self.target_sizes[split_id]
            )
            groups = groups[fits]
            for candidate in groups[np.argsort(self.priorities[split_id][groups], kind="stable")]:
                if self._assign_group(candidate, split_id):
                    break

    def fill_split(self, split_id: int) -> None:
        """Assign groups until the split reaches its target size, keeping the strata in proportion."""
        for candidate in self._rank_groups(split_id).tolist():
            if self.split_sizes[split_id] >= self.target_sizes[split_id]:
                break
            if self._has_capacity(split_id, self.group_sizes[candidate]):
                self._assign_group(candidate, split_id)
        if not self.split_sizes[split_id]:
            self._assign_smallest_group(split_id)

    def _assign_smallest_group(self, split_id: int) -> None:
        """Assign the smallest possible group to an empty split, even if that exceeds its target size.

        This handles datasets with a few large groups, such as three videos.
        """
        groups = np.flatnonzero(self.group_splits == UNSPLIT)
        groups = groups[np.argsort(self.group_sizes[groups], kind="stable")]
        if any(self._assign_group(candidate, split_id) for candidate in groups[self.is_available[groups]]):
            return
        if (
            split_id == VAL
            and len(groups)
            and self.group_sizes[groups[0]] < self.group_sizes.sum() - self.split_sizes[TEST]
        ):
            self._assign_group(int(groups[0]), split_id, force=True)

    def _has_capacity(self, split_id: int, sizes: Array) -> Array:
        """Return whether a group of each size would bring the split closer to its target size."""
        return sizes < 2 * (self.target_sizes[split_id] - self.split_sizes[split_id])

    def _rank_groups(self, split_id: int) -> Array:
        """Return the available groups by priority, calibrated so that the first ones stratify the split.

        As in iterative proportional fitting, each round finds the groups that would fill the split, and
        shifts the priorities of each stratum's groups by the log of its ratio to its target count.
        """
        is_candidate = self.is_available & self._has_capacity(split_id, self.group_sizes)
        groups = np.flatnonzero(is_candidate)
        if not len(groups):
            return groups
        group_indices, cells = expand_ranges(self.cell_offsets[groups], self.cell_offsets[groups + 1])
        strata, counts, sizes = self.cell_strata[cells], self.cell_counts[cells], self.group_sizes[groups]
        # A group follows the strata of which it holds the largest fraction, so mostly the rare ones.
        weights = counts / self.stratum_totals[strata]
        weights /= np.bincount(group_indices, weights)[group_indices]
        target_counts = self.stratum_totals * self.target_sizes[split_id] / self.group_sizes.sum()
        free_size = self.target_sizes[split_id] - self.split_sizes[split_id]
        priorities = self.priorities[split_id][groups]
        for _ in range(_CALIBRATION_ROUNDS):
            order = np.argsort(priorities)
            boundary = np.interp(free_size, np.cumsum(sizes[order]) - sizes[order] / 2, priorities[order])
            membership = (1 + np.tanh((boundary - priorities) / (2 * _BOUNDARY_WIDTH))) / 2
            expected_counts = self.split_counts[split_id] + np.bincount(
                strata, counts * membership[group_indices], len(target_counts)
            )
            shifts = _CALIBRATION_STEP * np.log((expected_counts + 1) / (target_counts + 1))
            priorities += np.bincount(group_indices, weights * shifts[strata], len(groups))
        return groups[np.argsort(priorities, kind="stable")]

    def _assign_group(self, group: int, split_id: int, force: bool = False) -> bool:
        """Assign a group to a split and return True, unless train would keep too little of a stratum.

        `force` skips that check. Either way, the group is no longer available.
        """
        cells = slice(self.cell_offsets[group], self.cell_offsets[group + 1])
        stratum = self.cell_strata[cells]
        count = self.cell_counts[cells]
        self.is_available[group] = False
        held_out = self.split_counts[VAL, stratum] + self.split_counts[TEST, stratum] + count
        if not force and (held_out > self.max_held_out[stratum]).any():
            return False
        self.group_splits[group] = split_id
        self.split_counts[split_id, stratum] += count
        self.split_sizes[split_id] += self.group_sizes[group]
        return True
