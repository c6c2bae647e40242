"""Run a selection method of quadratic cost on one category, or one chunk of a category, at a time."""

from collections.abc import Callable

import numpy as np

from synth.core.table import Array
from synth.reduction.distances import center_features, compute_squared_norms
from synth.reduction.problem import SelectionProblem
from synth.reduction.quotas import compute_proportional_quotas

MAX_CHUNK_ROWS = 8192  # The float64 distance matrix of a chunk this large takes 512 MB.

PointSelector = Callable[[Array, int], Array]
"""Maps centered (n, d) points and a count of at least 1 to that many point indices, best first."""


def select_per_category(problem: SelectionProblem, select_points: PointSelector) -> Array:
    """Fill each category's quota with `select_points`, and return the row indices, best first by category."""
    selected = [np.empty(0, np.int64)]
    for rows, quota in zip(problem.rows_by_category, problem.quotas, strict=True):
        if not quota:
            continue
        chunks = _split_into_chunks(problem.features, rows)
        if len(chunks) > 1:
            problem.notes.append(
                f"A category of {len(rows):,} rows was reduced in {len(chunks)} chunks of similar rows, "
                "to bound memory and time."
            )
        chunk_quotas = compute_proportional_quotas(np.array([len(chunk) for chunk in chunks]), quota)
        selections = [
            chunk[select_points(center_features(problem.features[chunk]), int(chunk_quota))]
            for chunk, chunk_quota in zip(chunks, chunk_quotas, strict=True)
            if chunk_quota
        ]
        # Interleave the chunks, so that the best rows of every chunk come first.
        relative_ranks = np.concatenate([np.arange(len(indices)) / len(indices) for indices in selections])
        selected.append(np.concatenate(selections)[np.argsort(relative_ranks, kind="stable")])
    return np.concatenate(selected)


def _split_into_chunks(features: Array, rows: Array) -> list[Array]:
    """Bisect the indices `rows` along their principal axis until no chunk exceeds `MAX_CHUNK_ROWS`."""
    if len(rows) <= MAX_CHUNK_ROWS:
        return [rows]
    order = np.argsort(_project_on_principal_axis(features[rows]), kind="stable")
    halves = np.array_split(rows[order], 2)
    return [chunk for half in halves for chunk in _split_into_chunks(features, np.sort(half))]


def _project_on_principal_axis(features: Array) -> Array:
    """Return the (n,) coordinates of (n, d) `features` on their approximate first principal component."""
    sample = center_features(features[:: 1 + len(features) // 2000])
    direction = sample[compute_squared_norms(sample).argmax()]
    for _ in range(10):  # Power iteration.
        direction = (sample @ direction) @ sample
        direction /= np.linalg.norm(direction) or 1
    return features @ direction.astype(features.dtype)
