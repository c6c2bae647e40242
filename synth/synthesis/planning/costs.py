"""The planner's cost model.

A planner that minimised only excess objects would reach the right counts with worse data: truncated labels,
unlabelled fragments, or endless copies of a few isolated objects. So each of those has a cost. The unit is
the base cost of adding one required object. The weights are heuristic; their ratios are what matters.

    cost(candidate) = penalty(candidate) + sum over its required labels of (1 + reuse_cost - image_bonus)

`compute_penalties` defines the penalty, `SelectionState.compute_reuse_costs` the reuse cost, and
`selection.py` the bonus and the costs of missing a quota.
"""

import numpy as np

from synth.core.table import Array
from synth.synthesis.plan import IMAGE
from synth.synthesis.planning.candidates import Candidates, find_duplicate_boxes, find_unlabelled_containers
from synth.synthesis.planning.sources import SourceIndex
from synth.synthesis.planning.state import MIN_DEFICIT_RATIO, SelectionState

# From this visibility on, an unlabelled object is recognisable enough to be a false negative.
MIN_PENALIZED_VISIBILITY = 0.1
# Below this visibility, a label shows the smaller part of its object and is a poor example.
_TRUNCATION_THRESHOLD = 0.5

# Excess objects undo the balancing, so one costs more than several truncations or a reuse.
EXCESS_COST = 20.0
# Above EXCESS_COST: labelling a container is better than teaching most of a layer as background.
_UNLABELLED_CONTAINER_COST = 25.0
# These two are local label noise. They are below the cost of a reuse (5), so an unused object with one such
# defect is still preferred to a second copy of a clean one.
_UNLABELLED_FRAGMENT_COST = 3.0
_HEAVY_TRUNCATION_COST = 3.0
# Multiplies the hidden fraction, so that among acceptable labels the more complete one wins.
_TRUNCATION_COST = 3.0
# Added to that for oriented boxes: refitting a rectangle loses more of the label than was truncated.
_OBB_REFIT_COST = 8.0
# Below EXCESS_COST: such a neighbour is required now, and only likely to become excess later.
_COOCCURRENCE_COST = 8.0
# Below EXCESS_COST, and above the cost of a reuse: keeping a class's median size is worth repeating sources.
_SIZE_COST = 12.0
# Marks a candidate as rejected. It is finite because costs are averaged and passed to the solver.
INFEASIBLE_COST = 1e4
# Below the cost of missing a target, so that a container with hundreds of excess objects remains usable.
_MAX_PENALTY = INFEASIBLE_COST / 4


def compute_penalties(
    sources: SourceIndex, state: SelectionState, candidates: Candidates, excess_cost: float
) -> Array:
    """Return each candidate's penalty for excess objects and misleading pixels.

    The penalty is a sum over the candidate's projections, where `v` is the visible fraction:

        labelled:    excess_cost * [not required] + truncation_cost * (1 - v) + 3 * [v < 0.5]
                     + 12 * [its size group is overused]
        unlabelled:  3 * [v >= 0.1] + 25 * [fills over half of its layer]

    `truncation_cost` is 3, or 0 for the `image` kind, plus 8 for oriented boxes. A candidate with no required
    label, with duplicate boxes (which trainers drop) or with any part of an excluded object costs
    `INFEASIBLE_COST`.
    """
    projections = candidates.projections
    visible = projections.visible
    is_required = projections.labelled & state.is_required(projections.object)
    # The border of a whole image truncates objects as in any photograph, so that is not penalised.
    truncation_cost = np.where(candidates.kind[candidates.candidate_indices] == IMAGE, 0, _TRUNCATION_COST)
    if sources.dataset.task == "obb":
        truncation_cost += _OBB_REFIT_COST
    labelled_costs = (
        excess_cost * ~is_required
        + truncation_cost * (1 - visible)
        + _SIZE_COST * state.is_size_overused(projections.object)
        + _HEAVY_TRUNCATION_COST * (visible < _TRUNCATION_THRESHOLD)
    )
    is_fragment = visible >= MIN_PENALIZED_VISIBILITY
    is_container = find_unlabelled_containers(sources, candidates)
    unlabelled_costs = _UNLABELLED_FRAGMENT_COST * is_fragment + _UNLABELLED_CONTAINER_COST * is_container
    costs = np.where(projections.labelled, labelled_costs, unlabelled_costs)
    is_invalid = sources.is_excluded[projections.object]
    is_invalid[find_duplicate_boxes(sources, candidates)] = True
    is_feasible = (candidates.sum_by_candidate(is_required) > 0) & (
        candidates.sum_by_candidate(is_invalid) == 0
    )
    return np.where(
        is_feasible, np.minimum(candidates.sum_by_candidate(costs), _MAX_PENALTY), INFEASIBLE_COST
    )


def find_partial_objects(candidates: Candidates) -> Array:
    """Return a mask of the candidates that show an object neither nearly complete nor nearly absent."""
    projections = candidates.projections
    is_partial = np.where(
        projections.labelled,
        projections.visible < 1 - MIN_PENALIZED_VISIBILITY,
        projections.visible > MIN_PENALIZED_VISIBILITY,
    )
    return candidates.sum_by_candidate(is_partial) > 0


def count_overfilled_labels(state: SelectionState, candidates: Candidates) -> Array:
    """Count each candidate's labels whose class will reach its target long before the seed object's."""
    projections = candidates.projections
    is_overfilled = state.is_overfilled(
        projections.object, candidates.seed_object[candidates.candidate_indices]
    )
    return candidates.sum_by_candidate(projections.labelled & is_overfilled)


def compute_cooccurrence_costs(state: SelectionState, candidates: Candidates) -> Array:
    """Return each candidate's cost for required neighbours that need fewer copies than its seed object.

    Such a neighbour turns into excess before the seed object's class is complete. Each one costs

        8 * (1 - min(relative_deficit / MIN_DEFICIT_RATIO, 1))
    """
    projections = candidates.projections
    relative_deficits = state.compute_relative_deficits(
        projections.object, candidates.seed_object[candidates.candidate_indices]
    )
    weights = 1 - np.minimum(relative_deficits / MIN_DEFICIT_RATIO, 1)
    is_required = projections.labelled & state.is_required(projections.object)
    return _COOCCURRENCE_COST * candidates.sum_by_candidate(weights * is_required)
