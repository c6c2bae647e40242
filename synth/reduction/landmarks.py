"""PHL: persistent-homology landmarks, the rows whose neighborhoods have the least persistent loops."""

import numpy as np

from synth.core.table import Array
from synth.reduction.chunks import select_per_category
from synth.reduction.distances import compute_squared_distances
from synth.reduction.problem import SelectionProblem

RADIUS_NEIGHBOR_RANK = 15  # The neighborhood radius is the median distance to the k-th nearest neighbor.
MAX_NEIGHBORS = 30


def select_phl(problem: SelectionProblem) -> Array:
    """Return the row indices of persistent-homology landmarks (PHL).

    Each category's quota takes the rows of lowest `compute_max_persistence`, with ties broken at random.
    """
    tie_counts = []

    def select_points(points: Array, count: int) -> Array:
        """Return the indices of the `count` lowest scores, and record how many tie with a rejected point."""
        scores = compute_max_persistence(points)
        order = np.lexsort([problem.rng.permutation(len(points)), scores])
        if count < len(points):
            tie_counts.append(np.count_nonzero(scores[order[:count]] == scores[order[count]]))
        return order[:count]

    selected = select_per_category(problem, select_points)
    if 2 * sum(tie_counts) > len(selected):
        problem.notes.append(
            f"{sum(tie_counts):,} of the {len(selected):,} kept rows tied with rows left out, "
            "so phl is close to a random choice here."
        )
    return selected


def compute_max_persistence(points: Array) -> Array:
    """Return the (n,) longest bar of the 1-dimensional Vietoris–Rips barcode of each point's neighbors.

    A point with fewer than two neighbors is an outlier, and gets infinity.
    """
    from ripser import ripser

    scores = np.full(len(points), np.inf)
    if len(points) < 3:
        return scores
    distances = compute_squared_distances(points, points)
    np.sqrt(distances, out=distances)
    np.fill_diagonal(distances, np.inf)
    neighbor_count = min(MAX_NEIGHBORS, len(points) - 1)
    nearest = np.array(
        [np.argpartition(row, neighbor_count - 1)[:neighbor_count].copy() for row in distances]
    )
    nearest_distances = np.take_along_axis(distances, nearest, axis=1)
    radius = np.median(np.sort(nearest_distances, axis=1)[:, min(RADIUS_NEIGHBOR_RANK, neighbor_count) - 1])
    np.fill_diagonal(distances, 0)
    for index, is_within_radius in enumerate(nearest_distances <= radius * (1 + 1e-9)):
        neighbors = nearest[index, is_within_radius]
        if len(neighbors) >= 4:  # A loop needs at least four vertices.
            bars = ripser(distances[np.ix_(neighbors, neighbors)], distance_matrix=True)["dgms"][1]
            scores[index] = (bars[:, 1] - bars[:, 0]).max(initial=0)
        elif len(neighbors) >= 2:
            scores[index] = 0
    return scores
