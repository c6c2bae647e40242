"""CLC (clustering centroids) and RKM (representative k-means): the selection methods built on k-means."""

import warnings

import numpy as np

from synth.core.table import Array, count_previous_occurrences
from synth.reduction.chunks import select_per_category
from synth.reduction.distances import (
    center_features,
    compute_squared_distances,
    compute_squared_norms,
    find_first_maximum,
)
from synth.reduction.farthest import extend_by_farthest_points
from synth.reduction.problem import SelectionProblem, group_row_indices


def select_clc(problem: SelectionProblem) -> Array:
    """Return the row indices of the clustering-centroids method (CLC).

    Each category is divided into as many k-means clusters as its quota, and the row nearest each centroid is
    selected. If duplicates leave fewer clusters, farthest points fill the quota.
    """

    def select_points(points: Array, count: int) -> Array:
        """Return the index of the nearest unselected point to each centroid, largest cluster first."""
        if count == len(points):
            return np.arange(count)
        initial_indices = _sample_initial_centroids(points, count, problem.rng)
        cluster_ids = _run_k_means(points, initial_indices, problem.rng)
        clusters = sorted(group_row_indices(cluster_ids), key=len, reverse=True)
        centroids = np.array([points[rows].mean(axis=0) for rows in clusters])
        selected: list[int] = []
        is_selected = np.zeros(len(points), bool)
        for squared_distances in compute_squared_distances(centroids, points):
            selected.append(find_first_maximum(np.where(is_selected, -np.inf, -squared_distances)))
            is_selected[selected[-1]] = True
        # Duplicate points can leave fewer than `count` clusters.
        return extend_by_farthest_points(points, selected, count)

    return select_per_category(problem, select_points)


def select_rkm(problem: SelectionProblem) -> Array:
    """Return the row indices of representative k-means (RKM).

    All rows are clustered, with k the number of categories. Each quota is filled round-robin from the
    clusters, the rows nearest a centroid first.
    """
    category_count = len(problem.quotas)
    cluster_ids = _run_k_means(problem.features, category_count, problem.rng)
    squared_distances = np.empty(len(cluster_ids))
    for rows in group_row_indices(cluster_ids):
        squared_distances[rows] = compute_squared_norms(center_features(problem.features[rows]))
    order = np.argsort(squared_distances, kind="stable")
    rank_in_cluster = np.empty_like(order)
    rank_in_cluster[order] = count_previous_occurrences(
        (cluster_ids * category_count + problem.category_ids)[order]
    )
    return problem.select_top_rows(-rank_in_cluster, -squared_distances)


def _sample_initial_centroids(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Return the indices of up to `count` distinct (n, d) `points`, sampled by greedy k-means++.

    With thousands of clusters, one distance matrix makes this far faster than scikit-learn's version,
    which reads all features for every centroid.
    """
    squared_distances = compute_squared_distances(points, points)
    indices = [rng.integers(len(points))]
    min_distances = squared_distances[indices[0]]
    while len(indices) < count and min_distances.any():
        candidates = rng.choice(len(points), 2 + int(np.log(count)), p=min_distances / min_distances.sum())
        candidate_distances = np.minimum(min_distances, squared_distances[candidates])
        best = find_first_maximum(-candidate_distances.sum(axis=1))
        indices.append(candidates[best])
        min_distances = candidate_distances[best]
    return np.array(indices)


def _run_k_means(points: Array, initialization: Array | int, rng: np.random.Generator) -> Array:
    """Return the (n,) cluster ids of (n, d) `points`, consecutive from 0.

    `initialization` is the indices of the initial centroids, or the number of clusters for k-means++.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    centered = center_features(points).astype(np.float32)
    is_count = isinstance(initialization, int)
    model = KMeans(
        n_clusters=initialization if is_count else np.size(initialization),
        init="k-means++" if is_count else centered[initialization],
        n_init=1,
        copy_x=False,
        random_state=int(rng.integers(2**31)),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Fewer distinct points than clusters.
        return np.unique(model.fit(centered).labels_, return_inverse=True)[1]
