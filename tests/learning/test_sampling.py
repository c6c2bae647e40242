import numpy as np
import pytest

from synth.learning.sampling import StepSampler, build_sampler


def test_each_pass_visits_every_image_once_across_gpus():
    sampler = StepSampler(np.ones(12), np.ones(12), final_step=99, batch_size=4, seed=0)
    slots = np.array([[sampler.draw_slots(step, rank, 2) for rank in (0, 1)] for step in range(6)])
    first_pass, second_pass = slots.reshape(2, 12).tolist()
    assert sorted(first_pass) == sorted(second_pass) == list(range(12))
    assert first_pass != second_pass


@pytest.mark.parametrize(
    ("generated_count", "expected"), [(990, [0.5, 0.5, 0]), (10, [0.5] * 3), (5, [1 / 3] * 3), (0, [0] * 3)]
)
def test_generated_images_get_at_most_half_of_the_draws_and_then_end_early(generated_count, expected):
    is_generated = np.arange(10 + generated_count) >= 10
    sampler = build_sampler(np.ones(len(is_generated)), is_generated, steps=100, batch_size=4, seed=0)
    assert [is_generated[sampler.get_slots(step)].mean() for step in (0, 79, 80)] == pytest.approx(expected)
