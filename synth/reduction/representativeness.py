"""ε-representativeness: the largest Chebyshev distance from a row to a selected row of its category."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from synth.core.arguments import validate_arguments
from synth.core.errors import UsageError
from synth.core.table import Array
from synth.reduction.distances import compute_squared_norms
from synth.reduction.problem import encode_labels, group_row_indices, to_feature_matrix

SAMPLE_SIZE = 1000
_BOUND_BATCH_SIZE = 1024
_EXACT_BATCH_SIZE = 16


@dataclass(frozen=True)
class Coverage:
    """Statistics of the distance from each row to the nearest selected row of its category.

    Lower is better. Distances are infinite in a category with no selected row.
    """

    epsilon: float  # The exact maximum.
    by_label: dict[Any, float]  # The exact maximum of each category.
    mean: float  # This and `p95` are estimated from at most `SAMPLE_SIZE` evenly spaced rows.
    p95: float


@validate_arguments
def epsilon(features: ArrayLike, labels: ArrayLike, rows: ArrayLike) -> float:
    """Return the smallest ε such that each row is within ε, in every column, of a selected row of its label.

    `features` is (n, d), `labels` is (n,), and `rows` holds the indices of the selected rows.
    """
    matrix, _, category_ids, is_selected = _validate_inputs(features, labels, rows)
    return max(_compute_category_epsilons(matrix, category_ids, is_selected))


@validate_arguments
def coverage(features: ArrayLike, labels: ArrayLike, rows: ArrayLike) -> Coverage:
    """Return `epsilon` overall and by label, with the mean and 95th percentile, which resist outliers."""
    matrix, unique_labels, category_ids, is_selected = _validate_inputs(features, labels, rows)
    epsilons = _compute_category_epsilons(matrix, category_ids, is_selected)
    is_sampled = np.zeros(len(matrix), bool)
    is_sampled[np.linspace(0, len(matrix) - 1, SAMPLE_SIZE).round().astype(int)] = True
    distances = np.zeros(len(matrix))
    for members in group_row_indices(category_ids):
        queries = members[is_sampled[members] & ~is_selected[members]]
        selected = members[is_selected[members]]
        distances[queries] = _compute_nearest_distances(matrix[queries], matrix[selected])
    return Coverage(
        epsilon=max(epsilons),
        by_label=dict(zip(unique_labels, epsilons, strict=True)),
        mean=float(distances[is_sampled].mean()) if math.isfinite(max(epsilons)) else math.inf,
        p95=float(np.quantile(distances[is_sampled], 0.95, method="inverted_cdf")),
    )


def _validate_inputs(
    features: ArrayLike, labels: ArrayLike, rows: ArrayLike
) -> tuple[Array, list[Any], Array, Array]:
    """Return the (n, d) matrix, the unique labels, the (n,) category ids and the (n,) mask of `rows`."""
    matrix = to_feature_matrix(features)
    is_selected = np.zeros(len(matrix), bool)
    try:
        if np.size(rows):
            is_selected[np.asarray(rows)] = True
    except IndexError as error:
        raise UsageError(f"rows must be indices into the {len(matrix)} rows of features: {error}") from error
    return matrix, *encode_labels(labels, len(matrix)), is_selected


def _compute_nearest_distances(points: Array, selected: Array) -> Array:
    """Return the (n,) Chebyshev distances from (n, d) `points` to the nearest of (m, d) `selected`."""
    from scipy.spatial.distance import cdist

    return cdist(points, selected, "chebyshev").min(axis=1, initial=np.inf)


def _compute_category_epsilons(matrix: Array, category_ids: Array, is_selected: Array) -> list[float]:
    """Return each category's largest Chebyshev distance from a row to the nearest selected row."""
    return [
        _compute_hausdorff_distance(matrix[rows[~is_selected[rows]]], matrix[rows[is_selected[rows]]])
        for rows in group_row_indices(category_ids)
    ]


def _compute_hausdorff_distance(points: Array, selected: Array) -> float:
    """Return the largest Chebyshev distance from one of (n, d) `points` to the nearest of (m, d) `selected`.

    The Chebyshev distance to the Euclidean nearest neighbor, which matrix products find quickly, is an upper
    bound. Only points whose bound exceeds the running maximum need an exact search.
    """
    if not len(points) or not len(selected):
        return math.inf if len(points) else 0.0
    mean = selected.mean(axis=0)
    centered = selected - mean
    selected = selected.astype(np.float64)
    half_norms = compute_squared_norms(centered) / 2
    batch_bounds = []
    for batch in np.array_split(points, 1 + len(points) // _BOUND_BATCH_SIZE):
        nearest = ((batch - mean) @ centered.T - half_norms).argmax(axis=1)
        batch_bounds.append(np.abs(batch - selected[nearest]).max(axis=1))
    upper_bounds = np.concatenate(batch_bounds)
    max_distance = 0.0
    for rows in np.array_split(np.argsort(-upper_bounds), 1 + len(points) // _EXACT_BATCH_SIZE):
        if upper_bounds[rows[0]] <= max_distance:
            break
        max_distance = max(max_distance, float(_compute_nearest_distances(points[rows], selected).max()))
    return max_distance
