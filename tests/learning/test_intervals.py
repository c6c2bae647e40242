import numpy as np
import pytest
from scipy import stats

from synth.learning.evaluation.intervals import (
    estimate_ap_difference,
    estimate_fold_difference,
    estimate_paired_difference,
)
from synth.results.compare import BETTER, INCONCLUSIVE, INSUFFICIENT_DATA, WORSE
from tests.learning.shapes import simulate_evaluation

IMAGE_COUNT = 60


def simulate_verdicts(trial_count, seeds, seed_noise, image_noise, true_difference=0):
    """Return each trial's verdict; the noises are standard deviations of a score and of the difference."""
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(trial_count):
        by_image = rng.normal(true_difference, image_noise * IMAGE_COUNT**0.5, IMAGE_COUNT)
        by_seed = by_image.mean() + rng.normal(0, seed_noise * 2**0.5, seeds)
        jackknife = by_seed.mean() + (by_image.mean() - by_image) / (IMAGE_COUNT - 1)
        verdicts.append(estimate_paired_difference(by_seed, jackknife, IMAGE_COUNT).verdict)
    return np.array(verdicts)


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("noises", [(1, 0), (1, 0.25), (1, 1), (0.1, 1)])
def test_false_positive_rate_is_at_most_five_percent(seeds, noises):
    assert (simulate_verdicts(8000, seeds, *noises) != INCONCLUSIVE).mean() < 0.06


def test_five_seeds_detect_a_five_point_difference():
    assert (simulate_verdicts(1000, 5, 1, 1, 5) == BETTER).mean() > 0.9
    assert (simulate_verdicts(1000, 5, 1, 1, -5) == WORSE).mean() > 0.9


def test_power_at_the_detectable_difference_is_eighty_percent():
    jackknife = np.resize([-1, 1], IMAGE_COUNT) / (IMAGE_COUNT - 1) ** 0.5
    detectable = estimate_paired_difference(np.array([-2, 0, 0, 0, 2.0]), jackknife, IMAGE_COUNT).detectable
    assert (simulate_verdicts(2000, 5, 1, 1, detectable) == BETTER).mean() == pytest.approx(0.8, abs=0.05)


def test_equivalent_detectors_rarely_differ_significantly():
    """Each arm is better on some images for all seeds, so a t-test over seeds gives false positives."""
    rng = np.random.default_rng(0)
    is_significant, is_significant_by_seeds = [], []
    for _ in range(120):
        object_counts = rng.poisson(6, (12, 1))
        arms = [
            [
                simulate_evaluation(object_counts, recall, rng, false_positives_per_image=1).matches
                for _ in range(3)
            ]
            for recall in rng.choice([0.05, 0.95], (2, 12, 1))
        ]
        by_seed = np.subtract(*[[run.compute_average_precision().mean(1) for run in arm] for arm in arms])
        jackknife = np.subtract(*[np.mean([run.compute_jackknife_ap() for run in arm], 0) for arm in arms])
        is_significant.append(
            estimate_ap_difference(np.array([0]), by_seed, jackknife, object_counts).verdict != INCONCLUSIVE
        )
        is_significant_by_seeds.append(stats.ttest_1samp(by_seed[:, 0], 0).pvalue < 0.05)
    assert np.mean(is_significant) <= 0.06 < 0.2 < np.mean(is_significant_by_seeds)


def test_interval_equals_paired_t_interval_without_image_noise():
    by_seed = np.array([1.0, 2.5, 3.0])
    difference = estimate_paired_difference(by_seed, np.zeros(10), 10)
    expected = stats.ttest_1samp(by_seed, 0).confidence_interval()
    assert (difference.low, difference.high) == pytest.approx(expected, abs=1e-4)


def test_one_seed_or_one_image_gives_no_interval():
    object_counts = np.array([[1, 1, 0], [1, 0, 0], [1, 0, 0]])
    by_seed = np.array([[1, 4, np.nan], [2, 4, np.nan]])
    jackknife = np.array([[1, np.nan, np.nan], [2, 4, np.nan], [1, 4, np.nan]])
    assert (
        estimate_ap_difference(np.array([0]), by_seed[:1], jackknife, object_counts).verdict
        == INSUFFICIENT_DATA
    )
    assert (
        estimate_ap_difference(np.array([1]), by_seed, jackknife, object_counts).verdict == INSUFFICIENT_DATA
    )
    assert estimate_ap_difference(np.array([2]), by_seed, jackknife, object_counts).mean is None
    combined = estimate_ap_difference(np.arange(3), by_seed, jackknife, object_counts)
    assert combined.low < combined.mean == 2.75 < combined.high


def simulate_fold_verdicts(trial_count, fold_count, seed_noise, image_noise, true_difference=0):
    """Return each trial's verdict; `image_noise` is the standard deviation of one fold's difference."""
    rng = np.random.default_rng(0)
    object_counts, verdicts = np.ones((fold_count, IMAGE_COUNT, 1)), []
    for _ in range(trial_count):
        by_image = rng.normal(true_difference, image_noise * IMAGE_COUNT**0.5, object_counts.shape)
        by_fold = by_image.mean(1) + rng.normal(0, seed_noise * 2**0.5, (fold_count, 1))
        jackknives = by_fold[:, None] + (by_image.mean(1, keepdims=True) - by_image) / (IMAGE_COUNT - 1)
        verdicts.append(estimate_fold_difference(np.array([0]), by_fold, jackknives, object_counts).verdict)
    return np.array(verdicts)


@pytest.mark.parametrize("fold_count", [2, 3, 5])
@pytest.mark.parametrize("noises", [(1, 0), (1, 0.25), (1, 1), (0.1, 1)])
def test_false_positive_rate_with_folds_is_under_six_percent(fold_count, noises):
    rate = (simulate_fold_verdicts(3000, fold_count, *noises) != INCONCLUSIVE).mean()
    assert rate < 0.06


def test_five_folds_detect_a_five_point_difference():
    assert (simulate_fold_verdicts(300, 5, 1, 1, 5) == BETTER).mean() > 0.9


def test_a_class_is_averaged_over_the_folds_that_score_it():
    by_fold = np.array([[1, np.nan], [2, 10], [3, 20]])
    jackknives, object_counts = np.repeat(by_fold[:, None], 4, axis=1), np.ones((3, 4, 2))
    difference = estimate_fold_difference(np.array([0, 1]), by_fold, jackknives, object_counts)
    assert difference.low < difference.mean == 8.5 < difference.high
