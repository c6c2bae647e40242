"""Divide a budget of rows between categories.

Both rules create one slot per row, sort the slots and fill the first `budget`. So the quotas sum to the
budget exactly, and none exceeds the size of its category.
"""

import math

import numpy as np

from synth.core.dataset import RARE_FRACTION
from synth.core.errors import UsageError
from synth.core.table import Array, expand_ranges


def validate_keep_fraction(keep: float) -> None:
    """Raise `UsageError` unless the fraction `keep` is in (0, 1]."""
    if not 0 < keep <= 1:
        raise UsageError(f"keep must be a fraction above 0 and at most 1, such as 0.25, not {keep:g}")


def compute_budget(keep: float, row_count: int) -> int:
    """Return the fraction `keep` of `row_count`, rounded to the nearest integer and at least 1.

    >>> compute_budget(0.25, 10), compute_budget(0.29, 100), compute_budget(0.001, 10)
    (3, 29, 1)
    """
    validate_keep_fraction(keep)
    return max(1, math.floor(keep * row_count + 0.5))


def compute_proportional_quotas(sizes: Array, budget: int) -> Array:
    """Divide `budget` in proportion to (categories,) `sizes` by largest remainder, one row of each first.

    >>> compute_proportional_quotas(np.array([70, 29, 1]), 10).tolist()
    [7, 2, 1]
    """
    category_ids, slots = expand_ranges(np.zeros_like(sizes), sizes)
    excess = _compute_slot_excess(sizes, budget, category_ids, slots)
    return _allocate_slots(len(sizes), budget, category_ids, sort_keys=(slots > 0, excess))


def compute_rare_first_quotas(sizes: Array, budget: int, is_rare: Array) -> Array:
    """Divide `budget`: one row per category, then the rare categories round-robin, then proportionally.

    A rare category never gets less than its proportional quota, even when most categories are rare.
    While the rare categories fill, each common one gets a row for every four of theirs. Otherwise a small
    budget would go to the rare ones alone, and leave the common ones too few rows to learn from.

    >>> is_rare = np.array([False, False, True])
    >>> [compute_rare_first_quotas(np.array([200, 100, 20]), budget, is_rare).tolist() for budget in (18, 80)]
    [[3, 3, 12], [40, 20, 20]]
    """
    if not is_rare.any():
        return compute_proportional_quotas(sizes, budget)
    category_ids, slots = expand_ranges(np.zeros_like(sizes), sizes)
    rounds = np.where(is_rare[category_ids], slots, slots / RARE_FRACTION)
    proportional = compute_proportional_quotas(sizes, budget)
    common_limit = proportional[is_rare].max() * RARE_FRACTION
    min_quotas = np.where(is_rare, proportional, np.minimum(proportional, common_limit))
    rounds[(slots > 0) & (slots < min_quotas[category_ids])] = 0.5  # Directly after the first slots.
    rounds[rounds >= sizes[is_rare].max()] = np.inf  # The rare categories are full, so `excess` decides.
    common_budget = budget - sizes[is_rare].sum()
    excess = _compute_slot_excess(sizes * ~is_rare, common_budget, category_ids, slots)
    return _allocate_slots(len(sizes), budget, category_ids, sort_keys=(rounds, excess))


def _compute_slot_excess(sizes: Array, budget: int, category_ids: Array, slots: Array) -> Array:
    """Return each slot's index minus its category's exact proportional quota, scaled to integers."""
    return slots * sizes.sum() - budget * sizes[category_ids]


def _allocate_slots(
    category_count: int, budget: int, category_ids: Array, sort_keys: tuple[Array, ...]
) -> Array:
    """Count by category the first `budget` slots in lexicographic order of `sort_keys`."""
    order = np.lexsort(sort_keys[::-1])
    return np.bincount(category_ids[order[:budget]], minlength=category_count)
