"""Samples a window or a whole image for each seed object, and resamples while its cost is high."""

from dataclasses import dataclass

import numpy as np

from synth.core.parallel import map_parallel
from synth.core.table import Array
from synth.geometry.boxes import compute_box_areas
from synth.synthesis.plan import IMAGE, TILES, Layers
from synth.synthesis.planning.candidates import Candidates
from synth.synthesis.planning.costs import (
    EXCESS_COST,
    compute_cooccurrence_costs,
    compute_penalties,
    count_overfilled_labels,
)
from synth.synthesis.planning.methods import whole_images
from synth.synthesis.planning.methods.windows import sample_windows
from synth.synthesis.planning.parameters import ParameterSampler
from synth.synthesis.planning.sources import SourceIndex
from synth.synthesis.planning.state import SelectionState

# Resampling stops below this cost, which admits no defect but a slight truncation.
_ACCEPTANCE_THRESHOLD = 1.0
_SAMPLES_PER_ATTEMPT = {IMAGE: (1, 1), TILES: (1, 2)}
_TIGHT_MARGIN_PROBABILITY = 0.7  # for a resampled window
# Both count (candidate, object) pairs. A larger batch overflows the CPU cache; fewer pairs are not split.
_MAX_BATCH_PAIRS = 120_000
_BATCH_SPLIT_THRESHOLD = 15_000
_MAX_THREADS = 2  # sampling makes many short NumPy calls, which contend for the GIL


@dataclass(frozen=True)
class CandidateSampler:
    """Samples `image` and `tiles` candidates in parallel batches. It only reads `state`."""

    sources: SourceIndex
    parameters: ParameterSampler
    state: SelectionState
    workers: int

    def sample_candidates(self, kind: int, seed_objects: Array) -> Candidates:
        """Return the cheapest sampled candidate of `kind` for each seed object."""
        index = self._get_scoring_index(kind)
        pair_count = np.diff(index.dataset.object_offsets)[index.objects.image[seed_objects]].sum()
        batch_count = 1
        if pair_count > _BATCH_SPLIT_THRESHOLD:
            batch_count = min(2 * (pair_count // (2 * _MAX_BATCH_PAIRS) + 1), len(seed_objects))
        # One generator per batch makes the result independent of the worker count.
        rngs = self.parameters.rng.spawn(batch_count)
        batches = map_parallel(
            lambda start: self._sample_batch(kind, seed_objects[start::batch_count], rngs[start]),
            range(batch_count),
            min(self.workers, _MAX_THREADS),
        )
        return Candidates.from_batches(batches)

    def _get_scoring_index(self, kind: int) -> SourceIndex:
        """Return the index that ranks samples: boxes suffice for whole images, but not for windows."""
        return self.sources.box_approximation if kind == IMAGE else self.sources

    def _sample_batch(self, kind: int, seed_objects: Array, rng: np.random.Generator) -> Candidates:
        """Sample repeatedly, and keep for each seed object the minimum of `cost - context_bonus`.

        The bonus is `sqrt(window area) / long side of the tile canvas`. For a window it is at most 1, so it
        favours more context without outweighing a defect.
        """
        approximation = self._get_scoring_index(kind)
        parameters = self.parameters.copy_with_rng(rng)
        attempts, seed_indices, scores = [], [], []
        min_costs = np.full(len(seed_objects), np.inf)
        for attempt, sample_count in enumerate(_SAMPLES_PER_ATTEMPT[kind]):
            rows = np.repeat(np.flatnonzero(min_costs >= _ACCEPTANCE_THRESHOLD), sample_count)
            if attempt and not len(rows):
                break
            layers = self._sample_layers(parameters, kind, seed_objects[rows], is_retry=attempt > 0)
            candidates = Candidates.from_layers(approximation, seed_objects[rows], kind, layers)
            costs = self._compute_sample_costs(kind, candidates)
            np.minimum.at(min_costs, rows, costs)
            context_bonus = np.sqrt(compute_box_areas(layers.window)) / self.sources.tile_canvas_size.max()
            attempts.append(candidates)
            seed_indices.append(rows)
            scores.append(costs - context_bonus)
        best_rows = _find_group_minima(np.concatenate(seed_indices), np.concatenate(scores))
        best = Candidates.from_batches(attempts).take_rows(best_rows)
        if approximation is self.sources:
            return best
        return Candidates.from_layers(self.sources, best.seed_object, kind, best.layers)

    def _sample_layers(
        self, parameters: ParameterSampler, kind: int, seed_objects: Array, is_retry: bool
    ) -> Layers:
        """Sample one whole-image or window layer per seed object."""
        if kind == IMAGE:
            return whole_images.sample_transformed_layers(
                self.sources, parameters, self.sources.objects.image[seed_objects]
            )
        is_tight = is_retry & (parameters.rng.random(len(seed_objects)) < _TIGHT_MARGIN_PROBABILITY)
        return sample_windows(self.sources, parameters, self.state, seed_objects, is_tight)

    def _compute_sample_costs(self, kind: int, candidates: Candidates) -> Array:
        """Return the cost that resampling can reduce.

        For windows it is `penalty + EXCESS_COST * overfilled labels + co-occurrence cost`. Every sample of a
        whole image has much the same objects, so there it is the penalty without the excess term.
        """
        sources, state = self._get_scoring_index(kind), self.state
        if kind == IMAGE:
            return compute_penalties(sources, state, candidates, excess_cost=0)
        return (
            compute_penalties(sources, state, candidates, EXCESS_COST)
            + EXCESS_COST * count_overfilled_labels(state, candidates)
            + compute_cooccurrence_costs(state, candidates)
        )


def _find_group_minima(groups: Array, costs: Array) -> Array:
    """Return the index of the first minimum of `costs` in each group. Group IDs run from 0 without gaps.

    >>> _find_group_minima(np.array([1, 0, 1, 0, 1]), np.array([5.0, 3, 2, 3, 4])).tolist()
    [1, 2]
    """
    min_costs = np.full(groups.max(initial=-1) + 1, np.inf)
    np.minimum.at(min_costs, groups, costs)
    rows = np.flatnonzero(costs == min_costs[groups])
    first_rows = np.full(len(min_costs), len(groups))
    np.minimum.at(first_rows, groups[rows], rows)
    return first_rows
