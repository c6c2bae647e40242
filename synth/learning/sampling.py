"""Decides which train images each step receives. A batch depends only on the seed and the step."""

from functools import lru_cache

import numpy as np

from synth.core.table import Array

_MIN_SLOTS_PER_IMAGE = 20  # weights are rounded to a twentieth of the smallest
_ORDER_STREAM, _STEP_STREAM = 0, 1
_ORIGINALS_ONLY_FRACTION = 0.2  # of the steps, at the end of a run


def build_slots(weights: Array) -> Array:
    """Return image indices in which each image appears in proportion to its entry in `weights`.

    >>> np.bincount(build_slots(np.array([1, 0, 1.5]))).tolist(), build_slots(np.array([2, 0, 2])).tolist()
    ([2, 0, 3], [0, 2])
    """
    slot_counts = np.rint(weights * _MIN_SLOTS_PER_IMAGE / weights[weights > 0].min()).astype(int)
    return np.repeat(np.arange(len(weights)), slot_counts // np.gcd.reduce(slot_counts))


class StepSampler:
    """Draws batches from shuffled passes over weighted images, with other weights from `final_step` on."""

    def __init__(self, weights: Array, final_weights: Array, final_step: int, batch_size: int, seed: int):
        self.final_step, self.batch_size, self.seed = final_step, batch_size, seed
        self._slots, self._final_slots = build_slots(weights), build_slots(final_weights)

    def get_slots(self, step: int) -> Array:
        """Return the image indices from which `step` draws uniformly, mosaic and mixup partners too."""
        return self._final_slots if step >= self.final_step else self._slots

    def draw_slots(self, step: int, rank: int = 0, world_size: int = 1) -> Array:
        """Return positions in `get_slots(step)` for the batch's first images, or for one GPU's part of it."""
        slot_count = len(self.get_slots(step))
        offsets = step * self.batch_size + np.arange(self.batch_size // world_size) * world_size + rank
        passes, positions = np.divmod(offsets, slot_count)
        return np.array(
            [
                _shuffle_slots(self.seed, pass_index, slot_count)[position]
                for pass_index, position in zip(passes.tolist(), positions, strict=True)
            ]
        )

    def create_generator(self, step: int, rank: int = 0) -> np.random.Generator:
        """Return the random generator for the augmentation of `step` on one GPU."""
        return np.random.default_rng([self.seed, _STEP_STREAM, step, rank])


def build_sampler(weights: Array, is_generated: Array, steps: int, batch_size: int, seed: int) -> StepSampler:
    """Return a sampler that follows the (images,) `weights`, unless generated images would dominate it.

    If they would be more than half of the draws, they get half, and none in the last fifth of the steps.
    """
    original_weights = np.where(is_generated, 0, weights)
    original_total, generated_total = original_weights.sum(), weights[is_generated].sum()
    if not 0 < original_total < generated_total:
        return StepSampler(weights, weights, steps, batch_size, seed)
    limited_weights = np.where(is_generated, weights * original_total / generated_total, weights)
    final_step = round(steps * (1 - _ORIGINALS_ONLY_FRACTION))
    return StepSampler(limited_weights, original_weights, final_step, batch_size, seed)


@lru_cache(maxsize=8)
def _shuffle_slots(seed: int, pass_index: int, slot_count: int) -> Array:
    """Return the order in which one pass visits the slots."""
    return np.random.default_rng([seed, _ORDER_STREAM, pass_index]).permutation(slot_count)
