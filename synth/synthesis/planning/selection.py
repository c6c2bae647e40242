"""The selection loop that all methods share.

Each round:

1. sets a quota per class, as a fraction of its remaining deficit;
2. picks the seed objects with the lowest expected cost;
3. has the method propose candidates for them;
4. selects the cheapest set that meets the quotas, by linear programming (see `costs.py` for the costs);
5. records the selected objects, which updates the deficits and the reuse costs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from synth.core.progress import Progress
from synth.core.table import Array, compute_offsets, count_previous_occurrences
from synth.synthesis.plan import IMAGE, TILES
from synth.synthesis.planning.candidates import Candidates
from synth.synthesis.planning.costs import (
    EXCESS_COST,
    INFEASIBLE_COST,
    compute_penalties,
    count_overfilled_labels,
    find_partial_objects,
)
from synth.synthesis.planning.methods.registry import Proposer
from synth.synthesis.planning.solver import fill_quotas

# Quotas of the first rounds, as fractions of the remaining deficit; later rounds use 1. Small early rounds
# measure which seed objects have high penalties before most of the deficit is committed.
_ROUND_FRACTIONS = (0.1, 0.25, 0.4, 0.6)
# The cost per object of leaving a quota to a later round. It is just above EXCESS_COST, so a class defers
# only if its candidates are worse than that. While it can defer, its candidates with excess are rejected.
_DEFERRAL_COST = 1.2 * EXCESS_COST
# A class loses a retry in each round that fills less than this fraction of its quota.
_MIN_PROGRESS_FRACTION = 0.25
# With no retries left, a class stops deferring and accepts excess objects.
_MAX_RETRIES = 5
# Bounds the planning time where targets are unreachable.
_MAX_ROUNDS = 60
# Added to each class's seed count, so that a small quota still has candidates to choose from.
_EXTRA_SEED_COUNT = 24
# Bounds the Python loop that rounds the fractional solution.
_MAX_ROUNDING_CANDIDATES = 300
# A round whose quotas sum to this or less is too close to its targets to preselect on approximate counts.
_APPROXIMATION_THRESHOLD = 200
# Per object. It is smaller than any defect's penalty, so a whole image only wins near-ties with a window.
_WHOLE_IMAGE_BONUS = 0.3
# Keeps one infeasible candidate from dominating its seed object's mean penalty.
_MAX_RECORDED_PENALTY = 10 * EXCESS_COST


@dataclass(frozen=True)
class Method:
    """A synthesis method: its proposal function, and how its candidates are selected."""

    propose: Callable[[Proposer, Array], Candidates]
    # Per excess object. Whole images and paste backgrounds cannot avoid common objects, and a high cost would
    # restrict those methods to a few source images.
    excess_cost: float
    # Seed objects per unit of quota. Methods that cannot crop need more candidates to choose from.
    seeds_per_object: float
    # Whether a new draw can exclude a neighbour, which makes deferral and the soft reuse limit useful.
    can_isolate_objects: bool
    # If set, `propose` returns approximate counts and this function makes them exact.
    refine: Callable[[Proposer, Candidates], Candidates] | None = None
    # Added to `excess_cost` for an object that takes a raised class beyond its target.
    overshoot_cost: float = 0.0


METHODS = {
    "auto": Method(Proposer.propose_auto, EXCESS_COST, seeds_per_object=1.2, can_isolate_objects=True),
    "image": Method(Proposer.propose_images, excess_cost=0.3, seeds_per_object=3, can_isolate_objects=False),
    "tiles": Method(Proposer.propose_tiles, EXCESS_COST, seeds_per_object=1.2, can_isolate_objects=True),
    "paste": Method(
        Proposer.propose_pastes,
        excess_cost=0.3,
        seeds_per_object=1.5,
        can_isolate_objects=False,
        refine=Proposer.compute_exact_occlusion,
        overshoot_cost=EXCESS_COST,
    ),
    "duplicate": Method(
        Proposer.propose_duplicates, excess_cost=0.3, seeds_per_object=3, can_isolate_objects=False
    ),
}


@dataclass(frozen=True, eq=False)
class _Round:
    """The constraints of one selection round."""

    quotas: Array  # (classes,) objects to add
    can_defer: Array  # (classes,) whether a class may leave its quota to a later round
    allow_overshoot: bool  # whether a quota may be exceeded, because recent rounds selected nothing


def select_candidates(proposer: Proposer, method: Method, progress: Progress) -> Candidates:
    """Return candidates that together fill every class's deficit, or as much as the sources allow."""
    state = proposer.state
    if not method.can_isolate_objects:
        state.remove_soft_reuse_limit()
    retries_left = np.full(len(state.deficit), _MAX_RETRIES * method.can_isolate_objects)
    # The empty batch lets the final concatenation work when no round runs.
    batches = [proposer.propose_duplicates(np.empty(0, np.int64))]
    total_deficit = int(state.deficit.sum())
    idle_rounds = 0
    for round_index in range(_MAX_ROUNDS):
        fraction = _ROUND_FRACTIONS[round_index] if round_index < len(_ROUND_FRACTIONS) else 1
        quotas = np.ceil(np.maximum(state.deficit, 0) * fraction).astype(np.int64)
        seed_counts = np.ceil(quotas * method.seeds_per_object).astype(np.int64)
        seed_counts += _EXTRA_SEED_COUNT * (quotas > 0)
        seed_objects = state.select_seed_objects(seed_counts, proposer.parameters.rng)
        if not len(seed_objects):
            break
        progress("Planning", total_deficit - int(np.maximum(state.deficit, 0).sum()), total_deficit)

        can_defer = retries_left > 0
        allow_overshoot = idle_rounds >= 2 and not can_defer[quotas > 0].any()
        constraints = _Round(quotas, can_defer, allow_overshoot)
        candidates = method.propose(proposer, seed_objects)
        if method.refine:
            if quotas.sum() > _APPROXIMATION_THRESHOLD and not idle_rounds:
                candidates = _select_round(proposer, candidates, method, constraints)
            candidates = method.refine(proposer, candidates)
        selected = _select_round(proposer, candidates, method, constraints)
        added_counts = state.record_uses(selected.projections.object[selected.projections.labelled])
        batches.append(selected)

        # A large round takes longer to repeat, so it uses two retries.
        is_slow = added_counts < _MIN_PROGRESS_FRACTION * quotas
        retries_left -= is_slow * np.where(quotas > _EXTRA_SEED_COUNT, 2, 1)
        state.raise_soft_reuse_limits(is_slow)
        idle_rounds = 0 if len(selected) or fraction < 1 else idle_rounds + 1
        if idle_rounds > _MAX_RETRIES or round_index == _MAX_ROUNDS // 2:
            state.remove_soft_reuse_limit()
        if idle_rounds > 2 * _MAX_RETRIES:
            break
    return Candidates.from_batches(batches)


def _select_round(
    proposer: Proposer, candidates: Candidates, method: Method, constraints: _Round
) -> Candidates:
    """Score `candidates` and return the cheapest subset that meets the round's quotas."""
    candidates, penalties = _score_candidates(proposer, candidates, method, constraints.can_defer)
    return candidates.take_rows(_solve_selection(proposer, candidates, penalties, method, constraints))


def _score_candidates(
    proposer: Proposer, candidates: Candidates, method: Method, can_defer: Array
) -> tuple[Candidates, Array]:
    """Return the candidates sorted best first, with their penalties, and update the mean penalties.

    The sort key is `penalty_per_object - image_bonus - reuse_imbalance`, where

        penalty_per_object = (penalty + excess_cost * overfilled) / max(required - overfilled, 1)

    and `required` and `overfilled` count the candidate's labels.
    """
    state, projections = proposer.state, candidates.projections
    seed_classes = state.cls[candidates.seed_object]
    penalties = compute_penalties(proposer.sources, state, candidates, method.excess_cost)
    is_complete = (state.is_raised & (state.deficit <= 0))[state.cls[projections.object]]
    penalties += method.overshoot_cost * candidates.sum_by_candidate(projections.labelled & is_complete)
    if method.can_isolate_objects:
        penalties[find_partial_objects(candidates)] = INFEASIBLE_COST
    required = candidates.sum_by_candidate(projections.labelled & state.is_required(projections.object))
    overfilled = count_overfilled_labels(state, candidates)
    per_object = (penalties + method.excess_cost * overfilled) / np.maximum(required - overfilled, 1)

    has_excess = candidates.sum_by_candidate(projections.labelled) > required
    is_rejected = has_excess & can_defer[seed_classes]
    penalties[is_rejected] = INFEASIBLE_COST
    per_object[is_rejected] = np.maximum(per_object[is_rejected], EXCESS_COST)

    is_tile = candidates.kind == TILES
    recorded_penalties = np.minimum(per_object[is_tile], _MAX_RECORDED_PENALTY)
    state.update_mean_penalties(candidates.seed_object[is_tile], recorded_penalties)
    priority = _WHOLE_IMAGE_BONUS * (candidates.kind == IMAGE) + state.reuse_imbalance[seed_classes]
    order = np.argsort(per_object - priority, kind="stable")
    return candidates.take_rows(order), penalties[order]


def _solve_selection(
    proposer: Proposer, candidates: Candidates, penalties: Array, method: Method, constraints: _Round
) -> Array:
    """Return the indices of the candidates to select, by solving the linear programme and rounding it.

    Where candidates share an object, the earlier ones get its cheaper uses.
    """
    state, count = proposer.state, len(candidates)
    quotas, can_defer = constraints.quotas, constraints.can_defer
    is_feasible = (
        candidates.projections.labelled & (penalties < INFEASIBLE_COST)[candidates.candidate_indices]
    )
    candidate_indices = candidates.candidate_indices[is_feasible]
    objects = candidates.projections.object[is_feasible]
    pending_uses = count_previous_occurrences(objects)
    is_exhausted = ~state.is_below_reuse_limit(
        objects, pending_uses, candidates.seed_object[candidate_indices]
    )
    exceeds_limit = np.bincount(candidate_indices, is_exhausted, count) > 0

    is_counted = state.is_required(objects) & ~exceeds_limit[candidate_indices]
    candidate_indices = candidate_indices[is_counted]
    objects = objects[is_counted]
    classes = state.cls[objects]
    bonuses = _WHOLE_IMAGE_BONUS * (candidates.kind[candidate_indices] == IMAGE)
    object_costs = 1 + state.compute_reuse_costs(objects, pending_uses[is_counted]) - bonuses
    tie_breakers = proposer.parameters.rng.random(count) / 100
    costs = penalties + np.bincount(candidate_indices, object_costs, count) + tie_breakers

    # Exceeding a quota is prohibited while all classes can defer. A class that cannot defer accepts any
    # feasible candidate rather than fall short.
    surplus_cost = INFEASIBLE_COST if can_defer[quotas > 0].all() else method.excess_cost
    if method.overshoot_cost:  # Near its targets, the method prefers another round to a surplus.
        is_near_targets = state.deficit.clip(0).sum() <= _APPROXIMATION_THRESHOLD
        surplus_cost = INFEASIBLE_COST if is_near_targets else surplus_cost + method.overshoot_cost
    shortfall_costs = np.where(can_defer, _DEFERRAL_COST, INFEASIBLE_COST / 2)
    fractions = fill_quotas(costs, candidate_indices, classes, quotas, surplus_cost, shortfall_costs)
    return _round_solution(fractions, costs, candidate_indices, classes, shortfall_costs, constraints)


def _round_solution(
    fractions: Array,
    costs: Array,
    candidate_indices: Array,
    classes: Array,
    shortfall_costs: Array,
    constraints: _Round,
) -> Array:
    """Round the fractional solution down, refill the quotas greedily, and return the selected indices.

    `fractions` and `costs` have one entry per candidate; `candidate_indices` and `classes` one per label.
    """
    count, class_count = len(costs), len(constraints.quotas)
    is_selected = fractions == 1
    filled = np.bincount(classes, is_selected[candidate_indices], class_count)
    remaining = np.maximum(constraints.quotas - filled, 0)
    label_counts = np.bincount(candidate_indices, minlength=count)
    label_offsets = compute_offsets(candidate_indices, count)

    def count_classes(row: int | np.integer) -> Array:
        """Count the labels of candidate `row` per class."""
        return np.bincount(classes[label_offsets[row] : label_offsets[row + 1]], minlength=class_count)

    is_worthwhile = costs < np.bincount(candidate_indices, shortfall_costs[classes], count)
    has_full_class = np.bincount(candidate_indices, remaining[classes] == 0, count) > 0
    rows = np.flatnonzero(~is_selected & is_worthwhile & (label_counts <= remaining.sum()) & ~has_full_class)
    order = np.argsort(costs[rows] / label_counts[rows], kind="stable")
    for row in rows[order[:_MAX_ROUNDING_CANDIDATES]]:
        class_counts = count_classes(row)
        if (class_counts <= remaining).all():
            is_selected[row] = True
            remaining = remaining - class_counts

    # When no candidate fits, exceed the quota with the one that adds the most needed labels per unit cost.
    for cls in np.flatnonzero(remaining) if constraints.allow_overshoot else ():
        gains = np.bincount(candidate_indices, classes == cls, count) * ~is_selected
        if remaining[cls] > 0 and gains.any():
            row = np.argmax(np.minimum(gains, remaining[cls]) / costs)
            is_selected[row] = True
            remaining -= count_classes(row)
    return np.flatnonzero(is_selected)
