import numpy as np
import pytest

from synth.learning.evaluation.matches import Matches
from synth.learning.evaluation.metrics import SplitEvaluation, compute_group_means
from synth.results.scores import Scores
from tests.learning.shapes import simulate_evaluation


def compute_reference_ap(hits, object_count):
    """Return the mean over recall of the best precision at any higher recall, as a 101-point trapezoid."""
    if not object_count:
        return np.nan
    points = [(sum(hits[:n]) / object_count, sum(hits[:n]) / n) for n in range(1, len(hits) + 1)]
    curve = [max((p for r, p in points if r > x), default=0) for x in np.linspace(0, 1, 101)]
    return (sum(curve) - (curve[0] + curve[-1]) / 2) / 100


def compute_reference_ap_table(matches, images):
    is_included = np.isin(matches.image, images)
    return np.array(
        [
            [
                compute_reference_ap(column.tolist(), count)
                for column in matches.hits[is_included & (matches.cls == cls)].T
            ]
            for cls, count in enumerate(matches.truth[images].sum(0))
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_ap_and_jackknife_match_reference(seed):
    rng = np.random.default_rng(seed)
    truth = rng.poisson([2, 0.2, 0, 1], (6, 4))
    matches = simulate_evaluation(truth, [0.8, 1, 1, 0], rng).matches
    compact = Matches.from_arrays(matches.to_compact().to_arrays())
    jackknife = [
        compute_reference_ap_table(matches, np.delete(range(6), image)).mean(1) for image in range(6)
    ]
    assert len(compact.cls) < len(matches.cls)
    for variant in (matches, compact):
        np.testing.assert_allclose(
            variant.compute_average_precision(), compute_reference_ap_table(matches, np.arange(6)), atol=1e-12
        )
        np.testing.assert_allclose(variant.compute_jackknife_ap(), jackknife, atol=1e-12)


def test_jackknife_of_a_large_split_uses_blocks():
    rng = np.random.default_rng(0)
    matches = simulate_evaluation(rng.poisson(0.1, (450, 1)), 0.7, rng, false_positives_per_image=0).matches
    jackknife = matches.compute_jackknife_ap()
    assert jackknife.shape == (200, 1)
    assert jackknife[7, 0] == pytest.approx(
        compute_reference_ap_table(matches, np.delete(range(450), [7, 207, 407])).mean()
    )


def test_an_absent_class_is_not_applicable_and_a_missed_one_is_zero():
    matches = Matches(np.array([[2, 1, 0]]), np.array([0, 0, 2]), np.zeros(3, int), np.zeros((3, 10), bool))
    matches.hits[:2, :5] = True
    detected, missed, absent = scores = SplitEvaluation(
        matches, np.array([0.9, 0.8, 0.9]), np.zeros((4, 4))
    ).compute_class_scores()
    assert detected == Scores(100, 100, 100, 99.5, 0, 49.75)
    assert missed == Scores(0, 0, 0, 0, 0, 0)
    assert absent == Scores()
    means = compute_group_means(scores, np.array([False, False, True]))
    assert (means["all"].ap50, means["other"].ap50, means["rare"].ap50) == (49.75, 49.75, None)


def test_ap_is_zero_without_detections():
    empty = Matches(np.array([[1], [2]]), np.zeros(0, int), np.zeros(0, int), np.zeros((0, 10), bool))
    assert Matches.from_arrays(empty.to_compact().to_arrays()).compute_jackknife_ap().tolist() == [[0], [0]]
