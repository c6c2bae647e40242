import numpy as np
import pytest

from synth import UsageError
from synth.learning.jobs import build_step_schedule
from synth.learning.strategies import (
    compute_image_weights,
    compute_inverse_frequencies,
    compute_positive_weights,
    parse_strategies,
)

# Eight objects in four images, two in one image, and a class that has none.
COUNTS = np.array([[5, 0, 0], [1, 0, 0], [1, 0, 0], [1, 2, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("token", "expected"),
    [
        ("weighted-sampler", [1, 1, 1, 4, 1]),
        ("repeat-factor", [1, 1, 1, 2, 1]),
        ("repeat-factor:0.45", [1, 1, 1, 1.5, 1]),
        ("repeat-factor:0.001", [1, 1, 1, 1, 1]),
    ],
)
def test_image_weights(token, expected):
    assert compute_image_weights(parse_strategies([token]), COUNTS) == pytest.approx(expected)


def test_loss_weights():
    assert compute_inverse_frequencies(COUNTS.sum(0)) == pytest.approx([0.4, 1.6, 1])
    assert compute_positive_weights(COUNTS.sum(0)) == pytest.approx([0.25, 4, 1])
    assert compute_positive_weights(np.array([9])) == [1]


@pytest.mark.parametrize(
    "tokens", ["focl", "focal:x", "focal:nan", "mixup:2", "class-weights:1", "weighted-sampler repeat-factor"]
)
def test_bad_strategies_are_rejected(tokens):
    with pytest.raises(UsageError):
        parse_strategies(tokens.split())


@pytest.mark.parametrize("steps", [1, 8, 21, 1000, 1001])
def test_a_schedule_has_an_epoch_for_each_checkpoint_and_keeps_mosaic(steps):
    schedule = build_step_schedule(steps, 5)
    epochs = -(-steps // schedule["steps_per_epoch"])
    assert schedule["checkpoints"] == min(5, steps) <= epochs <= 20
    assert schedule["no_mosaic_epochs"] <= epochs / 5
