"""The input of every selection method, and the validation of user-supplied arrays."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from synth.core.errors import UsageError
from synth.core.table import Array, count_previous_occurrences


@dataclass(frozen=True, eq=False)
class SelectionProblem:
    """The input of a method, which returns `quotas[c]` distinct row indices of category `c`, best first."""

    features: Array  # (n, d) finite floats
    category_ids: Array  # (n,) consecutive from 0
    quotas: Array  # (categories,) rows to select
    rng: np.random.Generator
    notes: list[str] = field(default_factory=list)  # Methods append messages for the user.

    @cached_property
    def rows_by_category(self) -> list[Array]:
        """The ascending row indices of each category."""
        return group_row_indices(self.category_ids)

    def select_top_rows(self, *scores: Array) -> Array:
        """Return the row indices that fill each category's quota in descending order of (n,) `scores`.

        Later scores break ties. Remaining ties are broken at random, because row order would favor one end
        of a video.
        """
        tie_breaker = self.rng.permutation(len(self.category_ids))
        order = np.lexsort([tie_breaker, *(-score for score in scores[::-1])])
        category_ids = self.category_ids[order]
        return order[count_previous_occurrences(category_ids) < self.quotas[category_ids]]


def group_row_indices(group_ids: Array) -> list[Array]:
    """Return the ascending row indices of each group, given (n,) `group_ids` that start at 0."""
    return np.split(np.argsort(group_ids, kind="stable"), np.cumsum(np.bincount(group_ids))[:-1])


def to_feature_matrix(features: ArrayLike) -> Array:
    """Validate `features` and return them as finite (n, d) floats; float32 stays float32 to save memory."""
    try:
        matrix = np.asarray(features)
        matrix = matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise UsageError(f"features must be a matrix of numbers: {error}") from error
    if matrix.ndim != 2 or not matrix.size:
        raise UsageError(f"features must have the non-empty shape (rows, columns), not {matrix.shape}")
    invalid_rows = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    if len(invalid_rows):
        raise UsageError(
            f"features must be finite, but {len(invalid_rows)} rows contain NaN or infinity, "
            f"first in row {invalid_rows[0]}"
        )
    return matrix


def encode_labels(labels: ArrayLike, row_count: int) -> tuple[list[Any], Array]:
    """Validate `labels`, and return their sorted unique values and each row's (n,) index into those."""
    column = np.asarray(labels)
    if column.shape != (row_count,):
        raise UsageError(
            f"labels must have the shape ({row_count},), one for each row of features, not {column.shape}"
        )
    try:
        unique_labels, category_ids = np.unique(column, return_inverse=True)
    except TypeError as error:
        raise UsageError(f"labels must be all strings or all numbers, with none missing: {error}") from error
    if unique_labels.dtype.kind == "f" and np.isnan(unique_labels).any():
        raise UsageError(f"labels must have no missing values, but {np.isnan(column).sum()} are NaN")
    return unique_labels.tolist(), category_ids
