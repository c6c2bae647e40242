"""Unoptimized reference implementations, which draw the same random numbers as synth's methods.

`x` is the (n, d) feature matrix and `y` the (n,) category ids.
"""

import math
from itertools import combinations
from statistics import median

import numpy as np
from scipy.optimize import nnls


def get_category_rows(y, category):
    return [i for i in range(len(y)) if y[i] == category]


def select_top_rows(y, quotas, key):
    return [
        i
        for category, quota in enumerate(quotas)
        for i in sorted(get_category_rows(y, category), key=key)[:quota]
    ]


def apply_per_category(select_points):
    """Wrap a selector of one category's points as a method over all categories."""

    def select_rows(x, y, quotas, rng):
        return [
            get_category_rows(y, category)[i]
            for category, quota in enumerate(quotas)
            for i in select_points(x[get_category_rows(y, category)], quota, rng)
        ]

    return select_rows


def select_srs(x, y, quotas, rng):
    return select_top_rows(y, quotas, rng.permutation(len(y)).__getitem__)


def extend_by_farthest_points(x, selected, quota):
    while len(selected) < quota:
        others = [i for i in range(len(x)) if i not in selected]
        selected.append(max(others, key=lambda i: min(math.dist(x[i], x[j]) for j in selected)))
    return selected


def find_nearest(x, point, excluded=()):
    return min(
        (i for i in range(len(x)) if i not in excluded), key=lambda i: round(math.dist(x[i], point), 9)
    )


@apply_per_category
def select_mms(x, quota, rng):
    return extend_by_farthest_points(x, [find_nearest(x, x.mean(axis=0))], quota)


@apply_per_category
def select_prd(x, quota, rng):
    squared = np.array([[math.dist(a, b) ** 2 for b in x] for a in x])
    kernel = np.exp(-squared / (2 * median(squared[squared > 0])))
    mean = kernel.mean(axis=1)
    selected = [max(range(len(x)), key=lambda j: mean[j] ** 2 / kernel[j, j])]
    while len(selected) < quota:
        lower = np.linalg.cholesky(kernel[np.ix_(selected, selected)])
        weights, _ = nnls(lower.T, np.linalg.solve(lower, mean[selected]), maxiter=10_000)
        gradient = {j: mean[j] - kernel[j, selected] @ weights for j in range(len(x)) if j not in selected}
        if max(gradient.values()) <= 1e-6:
            break
        selected.append(max(gradient, key=gradient.get))
    return extend_by_farthest_points(x, selected, quota)


def run_lloyd(x, centroids):
    """Run Lloyd's k-means to convergence, and return the cluster ids and the centroids."""
    while True:
        cluster = [find_nearest(centroids, row) for row in x]
        updated = np.array(
            [x[get_category_rows(cluster, category)].mean(axis=0) for category in range(len(centroids))]
        )
        if np.array_equal(updated, centroids):
            return cluster, centroids
        centroids = updated


@apply_per_category
def select_clc(x, quota, rng):
    def compute_costs(seeds):
        return np.array([min(math.dist(row, x[j]) ** 2 for j in seeds) for row in x])

    seeds = [rng.integers(len(x))]
    while len(seeds) < quota:
        candidates = rng.choice(
            len(x), 2 + int(math.log(quota)), p=compute_costs(seeds) / compute_costs(seeds).sum()
        )
        seeds.append(
            min(candidates, key=lambda candidate: round(compute_costs([*seeds, candidate]).sum(), 9))
        )
    rng.integers(2**31)
    cluster, centroids = run_lloyd(x, x[seeds])
    selected = []
    for category in sorted(range(quota), key=lambda category: -cluster.count(category)):
        selected.append(find_nearest(x, centroids[category], selected))
    return selected


def select_rkm(x, y, quotas, rng):
    from sklearn.cluster import kmeans_plusplus

    seeds, _ = kmeans_plusplus(x, len(quotas), random_state=int(rng.integers(2**31)))
    cluster, centroids = run_lloyd(x, seeds)
    distance = [math.dist(x[i], centroids[cluster[i]]) for i in range(len(x))]
    selected = []
    for category, quota in enumerate(quotas):
        remaining = sorted(get_category_rows(y, category), key=distance.__getitem__)
        ordered = []
        while remaining:
            round_rows = [i for i in remaining if i == next(j for j in remaining if cluster[j] == cluster[i])]
            ordered += round_rows
            remaining = [i for i in remaining if i not in round_rows]
        selected += ordered[:quota]
    return selected


def select_des(x, y, quotas, rng):
    base = select_srs(x, y, [math.ceil(quota / 2) for quota in quotas], rng)
    prototypes = [x[[i for i in base if y[i] == category]].mean(axis=0) for category in range(len(quotas))]

    def compute_entropy(i):
        exponentials = [math.exp(-math.dist(x[i], prototype)) for prototype in prototypes]
        return -sum(
            exponential / sum(exponentials) * math.log2(exponential / sum(exponentials))
            for exponential in exponentials
        )

    return select_top_rows(y, quotas, lambda i: (i not in base, -compute_entropy(i)))


def compute_max_persistence(points):
    """Return the longest 1-dimensional bar, by reducing the Vietoris–Rips boundary matrix."""
    edges = sorted(combinations(range(len(points)), 2), key=lambda edge: math.dist(*points[list(edge)]))
    length = [math.dist(*points[list(edge)]) for edge in edges]
    position = {edge: index for index, edge in enumerate(edges)}
    triangles = [{position[e] for e in combinations(t, 2)} for t in combinations(range(len(points)), 3)]
    reduced, max_persistence = {}, 0
    for triangle in sorted(triangles, key=max):
        column = triangle
        while column and max(column) in reduced:
            column = column ^ reduced[max(column)]
        if column:
            reduced[max(column)] = column
            max_persistence = max(max_persistence, length[max(triangle)] - length[max(column)])
    return max_persistence


def compute_phl_scores(x):
    others = [
        sorted((j for j in range(len(x)) if j != i), key=lambda j: math.dist(x[i], x[j]))
        for i in range(len(x))
    ]
    radius = median(math.dist(x[i], x[others[i][:15][-1]]) for i in range(len(x)))
    neighbors = [[j for j in others[i][:30] if math.dist(x[i], x[j]) <= radius] for i in range(len(x))]
    return [compute_max_persistence(x[rows]) if len(rows) >= 2 else math.inf for rows in neighbors]


@apply_per_category
def select_phl(x, quota, rng):
    scores, tie_breaker = compute_phl_scores(x), rng.permutation(len(x))
    return sorted(range(len(x)), key=lambda i: (scores[i], tie_breaker[i]))[:quota]


def compute_typicality(matrix):
    _, singular_values, vectors = np.linalg.svd(matrix, full_matrices=False)
    significant = [
        (s, v) for s, v in zip(singular_values, vectors, strict=True) if s > 1e-5 * singular_values[0]
    ]
    total = sum(1 / s for s, _ in significant)
    return [
        -sum(math.log(max(abs(row @ v) / np.linalg.norm(row), 0.001)) / s / total for s, v in significant)
        for row in matrix
    ]


def select_nrmd(x, y, quotas, rng):
    score = compute_typicality(np.hstack([x, np.eye(len(quotas))[y]]))
    for category in range(len(quotas)):
        for i, category_score in zip(
            get_category_rows(y, category), compute_typicality(x[get_category_rows(y, category)]), strict=True
        ):
            score[i] *= category_score
    return select_top_rows(y, quotas, lambda i: -score[i])


def select_fes(x, y, quotas, rng):
    x = x - x.mean(axis=0)
    x = np.hstack([x / math.sqrt((x**2).sum() / len(x)), np.ones((len(x), 1))])
    weights = np.zeros((len(quotas), x.shape[1]))
    forgetting_counts, was_correct, ever_correct, margins = ([0] * len(x) for _ in range(4))
    for _ in range(10):
        order = rng.permutation(len(x))
        for start in range(0, len(x), 16):
            step = 0
            for i in order[start : start + 16]:
                exponentials = np.exp(weights @ x[i])
                step = (
                    step + np.outer(exponentials / exponentials.sum() - np.eye(len(quotas))[y[i]], x[i]) / 16
                )
            weights -= step
        for i, logits in enumerate(x @ weights.T):
            is_correct = logits.argmax() == y[i]
            forgetting_counts[i] += bool(was_correct[i] and not is_correct)
            was_correct[i], ever_correct[i] = is_correct, ever_correct[i] or is_correct
            margins[i] += logits[y[i]] - np.delete(logits, y[i]).max()
    return select_top_rows(
        y, quotas, lambda i: (-forgetting_counts[i] if ever_correct[i] else -10, margins[i])
    )


def compute_nearest_distances(x, y, selected):
    """Return each row's Chebyshev distance to the nearest selected row of its category."""
    return [
        min((max(abs(x[i] - x[j])) for j in selected if y[j] == y[i]), default=math.inf)
        for i in range(len(x))
    ]
