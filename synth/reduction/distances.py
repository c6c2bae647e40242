"""Euclidean distances by matrix products, with guards against floating-point round-off."""

import numpy as np

from synth.core.table import Array

RELATIVE_TOLERANCE = 1e-11  # Smaller relative differences are round-off.


def center_features(features: Array) -> Array:
    """Return a float64 copy of (n, d) `features` with zero column means, so that products keep precision."""
    return features - features.mean(axis=0, dtype=np.float64)


def compute_squared_norms(points: Array) -> Array:
    """Return the (n,) squared Euclidean norms of (n, d) `points`."""
    return np.einsum("ij,ij->i", points, points)


def compute_squared_distances(first: Array, second: Array) -> Array:
    """Return the (n, m) squared Euclidean distances between centered (n, d) and (m, d) points.

    Identical points give exactly 0.
    """
    first_norms = compute_squared_norms(first)
    second_norms = compute_squared_norms(second)
    squared_distances = first @ second.T
    squared_distances *= -2
    squared_distances += first_norms[:, None]
    squared_distances += second_norms
    squared_distances[squared_distances <= RELATIVE_TOLERANCE * first_norms[:, None]] = 0
    return squared_distances


def find_first_maximum(values: Array) -> int:
    """Return the index of the first of (n,) `values` that equals their maximum up to round-off."""
    maximum = values.max()
    return int(np.argmax(values >= maximum - RELATIVE_TOLERANCE * abs(maximum)))
