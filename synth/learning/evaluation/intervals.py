"""Confidence intervals for the difference between two arms, over both training seeds and test images."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri, stdtrit

from synth.core.table import Array
from synth.results.compare import BETTER, INCONCLUSIVE, WORSE, Difference

_UPPER_QUANTILE = 0.975  # A two-sided 95% interval.
_POWER = 0.8
# Set by simulation, for under 6% false positives with two to five runs of each arm.
_SEED_VARIANCE_CONFIDENCE = 0.8
_FOLD_VARIANCE_CONFIDENCE = 0.93


def estimate_paired_difference(by_seed: Array, jackknife: Array, image_count: int) -> Difference:
    """Return the mean difference, with Welch's 95% t interval on the sum of seed and image variances.

    With fewer than two seeds or two images, the result has no interval.

    Args:
        by_seed: (seeds,) difference of each seed on the whole split.
        jackknife: (blocks,) mean difference with each block of images left out.
        image_count: the number of images that contain the compared classes.
    """
    mean = float(by_seed.mean())
    seed_count = len(by_seed)
    if seed_count < 2 or image_count < 2:
        return Difference(round(mean, 4))
    seed_variance = by_seed.var(ddof=1) / seed_count
    image_variance = (len(jackknife) - 1) * jackknife.var()
    standard_error = float(np.sqrt(seed_variance + image_variance))
    variance_limit = _compute_variance_limit(seed_variance, seed_count, _SEED_VARIANCE_CONFIDENCE)
    seed_fraction = variance_limit / (variance_limit + image_variance) if standard_error else 1.0
    return _build_difference(
        mean, standard_error, seed_fraction, seed_count, min(image_count, len(jackknife))
    )


def _compute_variance_limit(variance: float, sample_count: int, confidence: float) -> float:
    """Return an upper confidence limit of a variance that was estimated from `sample_count` values.

    A few runs that agree by chance would give too many degrees of freedom, so those come from this limit.
    """
    return float(variance * (sample_count - 1) / chdtri(sample_count - 1, confidence))


def _build_difference(
    mean: float, standard_error: float, seed_fraction: float, run_count: int, block_count: int
) -> Difference:
    """Return `mean` with Welch's t interval, given the fraction of its variance that is due to training."""
    degrees_of_freedom = 1 / (
        seed_fraction**2 / (run_count - 1) + (1 - seed_fraction) ** 2 / (block_count - 1)
    )
    half_width = float(stdtrit(degrees_of_freedom, _UPPER_QUANTILE)) * standard_error
    detectable = half_width + float(stdtrit(degrees_of_freedom, _POWER)) * standard_error
    low = round(mean - half_width, 4)
    high = round(mean + half_width, 4)
    verdict = BETTER if low > 0 else WORSE if high < 0 else INCONCLUSIVE
    return Difference(round(mean, 4), low, high, round(detectable, 4), verdict)


def estimate_ap_difference(
    class_ids: Array, by_seed: Array, jackknife: Array, object_counts: Array
) -> Difference:
    """Return the difference in the mean AP of `class_ids` with its interval, ignoring absent classes.

    Args:
        class_ids: the classes to average.
        by_seed: (seeds, classes) AP differences on the whole split.
        jackknife: (blocks, classes) mean AP differences with each block of images left out.
        object_counts: (images, classes) ground-truth objects.
    """
    class_ids = class_ids[object_counts[:, class_ids].any(0)]
    if not len(class_ids):
        return Difference(None)
    by_seed = by_seed[:, class_ids]
    jackknife = jackknife[:, class_ids]
    # AP is undefined when a class's only image is left out, so use its value on the whole split.
    jackknife = np.where(np.isnan(jackknife), by_seed.mean(0), jackknife)
    image_count = int(object_counts[:, class_ids].any(1).sum())
    return estimate_paired_difference(by_seed.mean(1), jackknife.mean(1), image_count)


def estimate_fold_difference(
    class_ids: Array, by_fold: Array, jackknives: Sequence[Array], object_counts: Sequence[Array]
) -> Difference:
    """Return the difference in the mean AP of `class_ids` over cross-validation folds, with its interval.

    Each class is averaged over the folds that score it. The folds' spread holds both training and image
    noise, but few folds estimate it poorly, so the images' jackknife variance is its lower limit.

    Args:
        class_ids: the classes to average.
        by_fold: (folds, classes) AP differences; NaN where a fold has no object of a class.
        jackknives: for each fold, (blocks, classes) AP differences with each block of images left out.
        object_counts: for each fold, (images, classes) ground-truth objects.
    """
    class_ids = class_ids[~np.isnan(by_fold[:, class_ids]).all(0)]
    if not len(class_ids):
        return Difference(None)
    by_fold = by_fold[:, class_ids]
    is_scored = ~np.isnan(by_fold)
    weights = is_scored / is_scored.sum(0) / len(class_ids)
    class_means = np.nanmean(by_fold, axis=0)
    mean, fold_count = float(class_means.mean()), int(is_scored.any(1).sum())
    if fold_count < 2:
        return Difference(round(mean, 4))
    residuals = np.nansum(weights * (by_fold - class_means), axis=1)
    fold_variance = float((residuals**2).sum() * fold_count / (fold_count - 1))
    image_variance = sum(
        (len(jackknife) - 1) * (np.nan_to_num(jackknife[:, class_ids] - differences) @ fold_weights).var()
        for jackknife, differences, fold_weights in zip(jackknives, by_fold, weights, strict=True)
    )
    variance_limit = _compute_variance_limit(fold_variance, fold_count, _FOLD_VARIANCE_CONFIDENCE)
    seed_fraction = max(1 - image_variance / variance_limit, 0) if variance_limit else 0
    image_count = sum(int(counts[:, class_ids].any(1).sum()) for counts in object_counts)
    standard_error = float(np.sqrt(max(fold_variance, image_variance)))
    return _build_difference(mean, standard_error, seed_fraction, fold_count, image_count)
