"""SRS, DES, NRMD and FES: the methods that score every row and select each category's highest scores."""

from dataclasses import replace

import numpy as np

from synth.core.table import Array
from synth.reduction.distances import center_features, compute_squared_distances, compute_squared_norms
from synth.reduction.problem import SelectionProblem

RANK_TOLERANCE = 1e-5  # Singular values below this fraction of the largest are round-off.
EPOCHS = 10
BATCH_SIZE = 16
LEARNING_RATE = 1.0
_BLOCK_ROWS = 8192


def select_srs(problem: SelectionProblem) -> Array:
    """Return row indices that fill each category's quota at random: stratified random sampling (SRS)."""
    return problem.select_top_rows()


def select_des(problem: SelectionProblem) -> Array:
    """Return the row indices of distance-entropy selection (DES).

    Half of each quota is random, and the rest are the rows most ambiguous between categories: those with the
    highest entropy of the softmax of negative distances to the random half's category means.
    """
    from scipy.special import entr, softmax

    is_base = np.zeros(len(problem.category_ids), bool)
    is_base[select_srs(replace(problem, quotas=(problem.quotas + 1) // 2))] = True
    points = center_features(problem.features)
    means = np.array(
        [points[rows[is_base[rows]]].mean(axis=0) for rows in problem.rows_by_category if is_base[rows].any()]
    )
    if len(means) == 1:
        problem.notes.append("With one category nothing is ambiguous, so des is a random choice.")
    entropy = entr(softmax(-np.sqrt(compute_squared_distances(points, means)), axis=1)).sum(axis=1)
    return problem.select_top_rows(np.where(is_base, np.inf, entropy))


def select_nrmd(problem: SelectionProblem) -> Array:
    """Return the row indices that numerosity reduction by matrix decomposition (NRMD) selects.

    Each quota takes the rows most orthogonal to the weak singular vectors of their category and of all rows.
    """
    row_count, column_count = problem.features.shape
    with_one_hot = np.zeros((row_count, column_count + len(problem.quotas)))
    with_one_hot[:, :column_count] = problem.features
    with_one_hot[np.arange(row_count), column_count + problem.category_ids] = 1
    scores = _compute_typicality(with_one_hot)
    for rows in problem.rows_by_category:
        scores[rows] *= _compute_typicality(with_one_hot[rows, :column_count])
    return problem.select_top_rows(scores)


def _compute_typicality(matrix: Array) -> Array:
    """Return the (n,) mean −log |cosine| of each row with the singular vectors, weighted by 1 / sigma."""
    if len(matrix) > matrix.shape[1]:
        # The Gram matrix gives the same vectors as the SVD, without its n-row factor.
        eigenvalues, vectors = np.linalg.eigh(matrix.T @ matrix)
        singular_values = np.sqrt(np.maximum(eigenvalues, 0))
    else:
        vectors, singular_values, _ = np.linalg.svd(matrix.T, full_matrices=False)
    is_significant = singular_values > RANK_TOLERANCE * singular_values.max()
    vectors = vectors[:, is_significant]
    weights = 1 / singular_values[is_significant]
    scores = []
    for block in np.array_split(matrix, 1 + len(matrix) // _BLOCK_ROWS):
        norms = np.sqrt(compute_squared_norms(block))
        cosines = np.abs(block @ vectors) / np.where(norms > 0, norms, 1)[:, None]
        # A zero row is orthogonal to every vector but is not typical, so it scores 0.
        scores.append(-np.log(np.maximum(cosines, 0.001)) @ (weights / weights.sum()) * (norms > 0))
    return np.concatenate(scores)


def select_fes(problem: SelectionProblem) -> Array:
    """Return the row indices of forgetting-events selection (FES), which is random for one category.

    Each quota takes the rows that a linear classifier forgets most often or never learns, then by lowest
    margin.
    """
    if len(problem.quotas) == 1:
        problem.notes.append("With one category there is nothing to forget, so fes is a random choice.")
        return select_srs(problem)
    margins = _compute_training_margins(problem)
    is_correct = margins > 0
    forgetting_counts = (is_correct[:-1] & ~is_correct[1:]).sum(axis=0)
    scores = np.where(is_correct.any(axis=0), forgetting_counts, EPOCHS)
    return problem.select_top_rows(scores, -margins.mean(axis=0))


def _compute_training_margins(problem: SelectionProblem) -> Array:
    """Train softmax regression by SGD, and return the (epochs, n) true logit minus the best other logit."""
    from scipy.special import softmax

    category_ids = problem.category_ids
    points = center_features(problem.features)
    points /= np.sqrt(compute_squared_norms(points).mean()) or 1  # One learning rate then suits any scale.
    weights = np.zeros((points.shape[1], len(problem.quotas)))
    bias = np.zeros(len(problem.quotas))
    rows = np.arange(len(points))
    margins = np.empty((EPOCHS, len(points)))
    for epoch in range(EPOCHS):
        for batch in np.split(problem.rng.permutation(rows), rows[BATCH_SIZE::BATCH_SIZE]):
            inputs = points[batch]
            error = softmax(inputs @ weights + bias, axis=1)
            error[np.arange(len(batch)), category_ids[batch]] -= 1
            error *= LEARNING_RATE / BATCH_SIZE
            weights -= inputs.T @ error
            bias -= error.sum(axis=0)
        logits = points @ weights + bias
        true_logits = logits[rows, category_ids]
        logits[rows, category_ids] = -np.inf
        margins[epoch] = true_logits - logits.max(axis=1)
    return margins
