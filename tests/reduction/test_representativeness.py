import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth import UsageError
from synth.reduction import coverage, epsilon
from tests.reduction import reference


@given(st.integers(0, 1000), st.integers(1, 30), st.floats(0.02, 1), st.sampled_from([0, 6]))
def test_matches_brute_force(seed, columns, keep, digits):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(120, columns)).round(digits), rng.integers(2, size=120)
    selected = np.flatnonzero(rng.random(120) < keep)
    distances = np.array(reference.compute_nearest_distances(x, y, selected))
    result = coverage(x, y, selected)
    assert epsilon(x, y, selected) == result.epsilon == distances.max()
    assert result.by_label == {label: distances[y == label].max() for label in (0, 1)}
    assert result.mean == pytest.approx(distances.mean())
    assert result.p95 == np.sort(distances)[113]


@pytest.mark.parametrize("seed", range(5))
def test_epsilon_is_exact_in_high_dimensions(seed):
    x, y = np.random.default_rng(seed).random((600, 100)), np.zeros(600)
    assert epsilon(x, y, np.arange(100)) == np.abs(x[:, None] - x[:100]).max(axis=2).min(axis=1).max()


def test_epsilon_is_infinite_for_an_unselected_category():
    x, y = [[0, 0], [1, 3], [0, 0]], ["a", "a", "b"]
    assert coverage(x, y, [0]).by_label == {"a": 3, "b": math.inf}
    assert epsilon(x, y, []) == math.inf
    assert epsilon(x, y, [0, 1, 2]) == 0


def test_out_of_range_rows_raise_usage_error():
    with pytest.raises(UsageError, match="indices into the 1 rows"):
        epsilon([[0]], [0], [1])
