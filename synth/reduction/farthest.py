"""MMS: max-min selection, also known as farthest-point sampling."""

from collections.abc import Sequence

import numpy as np

from synth.core.table import Array
from synth.reduction.chunks import select_per_category
from synth.reduction.distances import compute_squared_distances, compute_squared_norms, find_first_maximum
from synth.reduction.problem import SelectionProblem


def select_mms(problem: SelectionProblem) -> Array:
    """Return the row indices of max-min selection (MMS): farthest-point sampling within each category."""
    return select_per_category(problem, _sample_farthest_points)


def _sample_farthest_points(points: Array, count: int) -> Array:
    """Return `count` indices of centered (n, d) `points` in farthest-point order, starting at the mean."""
    nearest_to_mean = find_first_maximum(-compute_squared_norms(points))
    return extend_by_farthest_points(points, [nearest_to_mean], count)


def extend_by_farthest_points(points: Array, selected: Sequence[int], count: int) -> Array:
    """Extend the indices `selected` to `count`, each time adding the point farthest from all selected."""
    indices = list(selected)
    if len(indices) < count:
        squared_distances = compute_squared_distances(points, points)
        min_distances = squared_distances[indices].min(axis=0)
        min_distances[indices] = -1  # Below a duplicate's 0, so that no point is selected twice.
        while len(indices) < count:
            index = find_first_maximum(min_distances)
            indices.append(index)
            np.minimum(min_distances, squared_distances[index], out=min_distances)
            min_distances[index] = -1
    return np.array(indices)
