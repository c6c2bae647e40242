"""The mutable state of selection: class deficits, use counts, and the reuse costs that follow from them."""

import numpy as np

from synth.core.dataset import TRAIN
from synth.core.table import Array, compute_offsets, count_previous_occurrences
from synth.geometry.boxes import compute_box_areas
from synth.synthesis.planning.sources import SourceIndex

# A class whose deficit is below this fraction of another's fills too early to be added together with it.
MIN_DEFICIT_RATIO = 0.3
# The same applies to a class whose remaining fraction of its deficit is below this ratio of the other's.
_MIN_REMAINING_RATIO = 0.9
# The soft reuse limit, in multiples of the mean reuse. It stops a few easy objects from dominating a class.
_MAX_REUSE_FACTOR = 4
_REUSE_LIMIT_GROWTH = 1.25  # per round in which a class makes little progress
# Sizes outside this range, in multiples of the class median, are small or large. Each group may supply a
# fraction of a class's uses, which keeps the added objects' median within 0.8 to 1.25 of the source's. The
# lower bound is under 0.8 because overused small objects also get larger scales.
_TYPICAL_SIZE_RANGE = (0.73, 1.22)
_MAX_SIZE_GROUP_FRACTIONS = np.array([0.4, np.inf, 0.48])  # small, typical and large
# Charged for every use but the first. It exceeds one minor penalty (3), so crowded objects get used too.
_REPEAT_COST = 5.0
# Charged per multiple of the mean reuse, so that copies spread evenly once every object has been used.
_REUSE_SLOPE = 3.0
# Small objects fit in windows more easily, so without this term they would be over-represented. The clip
# keeps it at or below 0.9, which is less than any penalty for a defect.
_SIZE_SKEW_COST = 3.0
_MAX_SIZE_SKEW = 0.3
# Bounds of the slope's multiplier: an even class keeps some slope, and an uneven one stays affordable.
_MIN_IMBALANCE, _MAX_IMBALANCE = 0.15, 1.4


class SelectionState:
    """Tracks what has been selected and what each class still needs, and ranks the next seed objects."""

    def __init__(
        self, sources: SourceIndex, is_eligible: Array, deficit: Array, max_reuse: int | None
    ) -> None:
        """Start from `deficit` objects to add per class. `is_eligible` masks the possible seed objects."""
        objects = sources.objects
        class_count = len(deficit)
        self.cls = objects.cls
        self._is_crowd = objects.crowd
        self.deficit = deficit.copy()
        self.is_raised = deficit > 0
        self._initial_deficit = np.maximum(deficit, 1)
        self._is_excluded = sources.is_excluded
        self._use_counts = np.zeros(len(objects), np.int64)
        self._mean_penalty = np.zeros(len(objects))  # moving average over the candidates of each seed object

        self._eligible_objects = np.flatnonzero(is_eligible)[np.argsort(self.cls[is_eligible], kind="stable")]
        self._eligible_offsets = compute_offsets(self.cls[self._eligible_objects], class_count)
        self.eligible_counts = np.diff(self._eligible_offsets)
        self._mean_reuse = np.maximum(deficit / np.maximum(self.eligible_counts, 1), 1)
        self.reuse_imbalance = np.ones(class_count)
        relative_areas = compute_box_areas(objects.box) / sources.sizes.max(axis=1)[objects.image] ** 2
        self._size_signs = self._compute_size_signs(relative_areas)
        self._size_skew = np.zeros(class_count)
        self._size_groups = self._compute_size_groups(np.sqrt(relative_areas))
        self._is_size_overused = np.zeros(len(objects), bool)

        self._max_reuse = np.inf if max_reuse is None else max_reuse
        # Base the soft limit on the whole class, unless too few objects are eligible to leave any choice.
        class_reuse = deficit / np.maximum(sources.dataset.count_objects(TRAIN), 1)
        base_reuse = np.maximum(class_reuse, 0.75 * self._mean_reuse)
        soft_limits = np.where(deficit > 0, _MAX_REUSE_FACTOR * np.ceil(base_reuse), np.inf)
        self._reuse_limits = np.minimum(soft_limits, self._max_reuse)

    def _compute_size_signs(self, areas: Array) -> Array:
        """Return +1 for eligible objects above their class's median area, -1 for those below, else 0."""
        eligible = self._eligible_objects
        order = eligible[np.lexsort((areas[eligible], self.cls[eligible]))]
        signs = np.zeros(len(areas))
        signs[order] = np.sign(
            2 * count_previous_occurrences(self.cls[order]) + 1 - self.eligible_counts[self.cls[order]]
        )
        return signs

    def _compute_size_groups(self, sizes: Array) -> Array:
        """Return -1 for eligible objects that are small for their class, +1 for large ones, else 0."""
        groups = np.zeros(len(sizes), np.int8)
        for objects in np.split(self._eligible_objects, self._eligible_offsets[1:-1]):
            if len(objects):
                bounds = np.median(sizes[objects]) * np.array(_TYPICAL_SIZE_RANGE)
                groups[objects] = np.searchsorted(bounds, sizes[objects]) - 1
        return groups

    def raise_soft_reuse_limits(self, class_mask: Array) -> None:
        """Raise the soft limit of the classes in `class_mask`, so that they need fewer excess objects."""
        raised_limits = np.minimum(np.ceil(self._reuse_limits * _REUSE_LIMIT_GROWTH), self._max_reuse)
        self._reuse_limits = np.where(class_mask, raised_limits, self._reuse_limits)

    def remove_soft_reuse_limit(self) -> None:
        """Leave the user's `max_reuse` as the only limit on the copies of an object, and allow any size."""
        self._size_groups[:] = 0
        self._reuse_limits = np.full(len(self.deficit), self._max_reuse, float)

    def is_required(self, objects: Array) -> Array:
        """Return a mask of the `objects` that reduce a class's deficit. Crowd annotations never do."""
        return (self.deficit[self.cls[objects]] > 0) & ~self._is_crowd[objects]

    def is_overfilled(self, objects: Array, seed_objects: Array) -> Array:
        """Return a mask of the required `objects` whose class will fill long before their seed object's."""
        classes, seed_classes = self.cls[objects], self.cls[seed_objects]
        remaining_fraction = self.deficit / self._initial_deficit
        has_small_deficit = self.deficit[classes] < MIN_DEFICIT_RATIO * self.deficit[seed_classes]
        is_ahead = remaining_fraction[classes] < _MIN_REMAINING_RATIO * remaining_fraction[seed_classes]
        return (has_small_deficit | is_ahead) & self.is_required(objects)

    def is_below_reuse_limit(
        self, objects: Array, pending_uses: Array | int = 0, seed_objects: Array | None = None
    ) -> Array:
        """Return a mask of the `objects` that may be used again after `pending_uses` unrecorded uses.

        An object that accompanies its entry in `seed_objects` gets that object's limit, if it is higher.
        """
        limits = self._reuse_limits[self.cls[objects]]
        if seed_objects is not None:
            limits = np.maximum(limits, self._reuse_limits[self.cls[seed_objects]])
        return (self._use_counts[objects] + pending_uses < limits) & ~self._is_excluded[objects]

    def compute_reuse_costs(self, objects: Array, pending_uses: Array) -> Array:
        """Return the cost of using each object once more, after `pending_uses` uses in this round.

            3 * imbalance * min(uses / mean_reuse, 4) + 5 * [uses > 0] + 3 * clip(skew * size_sign, 0, 0.3)

        `mean_reuse` is the class's initial deficit per eligible object, and at least 1. `size_sign` is +1 in
        the larger half of a class and -1 in the smaller. `record_uses` defines `imbalance` and `skew`.
        """
        use_counts = self._use_counts[objects] + pending_uses
        classes = self.cls[objects]
        reuse_ratio = np.minimum(use_counts / self._mean_reuse[classes], _MAX_REUSE_FACTOR)
        skew = np.clip(self._size_skew[classes] * self._size_signs[objects], 0, _MAX_SIZE_SKEW)
        return (
            _REUSE_SLOPE * self.reuse_imbalance[classes] * reuse_ratio
            + _REPEAT_COST * (use_counts > 0)
            + _SIZE_SKEW_COST * skew
        )

    def is_size_overused(self, objects: Array) -> Array:
        """Return a mask of the small or large `objects` whose group exceeds its fraction of the uses."""
        return self._is_size_overused[objects]

    def is_undersized(self, objects: Array) -> Array:
        """Return a mask of the `objects` in the smaller half of their class, if it is overused."""
        return (self._size_signs[objects] < 0) & (self._size_skew[self.cls[objects]] < -_MAX_SIZE_SKEW / 2)

    def compute_relative_deficits(self, objects: Array, seed_objects: Array) -> Array:
        """Return the copies that each object still needs, divided by those that its seed object needs."""
        copies_needed = np.maximum(self.deficit, 0) / np.maximum(self.eligible_counts, 1)
        ratios = copies_needed[self.cls[objects]] / copies_needed[self.cls[seed_objects]]
        return ratios * ~self._is_crowd[objects]

    def select_seed_objects(self, counts: Array, rng: np.random.Generator) -> Array:
        """Return up to `counts[c]` objects of each class `c`, with repeats, by lowest expected cost.

        The expected cost is `reuse_cost + mean_penalty + uniform(0, 0.25)`; the last term breaks ties.
        Small or large objects beyond `_MAX_SIZE_GROUP_FRACTIONS` of their class come last.
        """
        seed_objects = [np.empty(0, np.int64)]
        for cls in np.flatnonzero(counts):
            eligible = self._eligible_objects[self._eligible_offsets[cls] : self._eligible_offsets[cls + 1]]
            group_uses = np.bincount(self._size_groups[eligible] + 1, self._use_counts[eligible], 3)
            total_uses = group_uses.sum() + min(counts[cls], self.deficit[cls])
            group_limits = _MAX_SIZE_GROUP_FRACTIONS * total_uses - group_uses
            eligible = eligible[self.is_below_reuse_limit(eligible)]
            repeat_count = -(-_MAX_REUSE_FACTOR * counts[cls] // max(len(eligible), 1))
            objects = np.tile(eligible, repeat_count)
            pending_uses = np.repeat(np.arange(repeat_count), len(eligible))
            expected_costs = (
                self.compute_reuse_costs(objects, pending_uses)
                + self._mean_penalty[objects]
                + rng.random(len(objects)) / 4
            )
            rows = np.flatnonzero(self.is_below_reuse_limit(objects, pending_uses))
            objects = objects[rows[np.argsort(expected_costs[rows], kind="stable")]]
            groups = self._size_groups[objects] + 1
            exceeds_limit = count_previous_occurrences(groups) >= group_limits[groups]
            seed_objects.append(objects[np.argsort(exceeds_limit, kind="stable")[: counts[cls]]])
        return np.concatenate(seed_objects)

    def update_mean_penalties(self, seed_objects: Array, penalties: Array) -> None:
        """Move each seed object's mean penalty halfway to the mean of its entries in `penalties`."""
        objects, inverse = np.unique(seed_objects, return_inverse=True)
        round_means = np.bincount(inverse, penalties) / np.bincount(inverse)
        self._mean_penalty[objects] = (self._mean_penalty[objects] + round_means) / 2

    def record_uses(self, objects: Array) -> Array:
        """Count one use per entry of `objects`, and return the number of objects added to each class.

        This also updates two statistics per class, from the use counts `u` of its objects:

            evenness  = sum(u)**2 / sum(u**2) / min(sum(u), eligible_count)
            imbalance = clip((2 * (1 - evenness)) ** 4, 0.15, 1.4)
            skew      = sum(u * size_sign) / sum(u)

        Evenness is the effective sample size as a fraction of its maximum. Imbalance is 1 at an evenness of
        0.5 and steep around it, so that where two classes compete, the less even one takes priority.
        """
        class_count = len(self.deficit)
        np.add.at(self._use_counts, objects, 1)
        added_counts = np.bincount(self.cls[objects[~self._is_crowd[objects]]], minlength=class_count)
        self.deficit -= added_counts
        # A class at its target is added only together with another, which its soft limit must not block.
        self._reuse_limits[self.deficit <= 0] = self._max_reuse

        totals = np.bincount(self.cls, self._use_counts, class_count)
        squares = np.bincount(self.cls, self._use_counts**2, class_count)
        evenness = totals**2 / np.maximum(squares * np.minimum(totals, self.eligible_counts), 1)
        self.reuse_imbalance = np.clip((2 * (1 - evenness)) ** 4, _MIN_IMBALANCE, _MAX_IMBALANCE)
        signed_totals = np.bincount(self.cls, self._use_counts * self._size_signs, class_count)
        self._size_skew = signed_totals / np.maximum(totals, 1)
        group_keys = 3 * self.cls + self._size_groups + 1
        group_uses = np.bincount(group_keys, self._use_counts)[group_keys]
        max_fractions = _MAX_SIZE_GROUP_FRACTIONS[self._size_groups + 1]
        self._is_size_overused = group_uses > max_fractions * np.maximum(totals, 1)[self.cls]
        return added_counts
