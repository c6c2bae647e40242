"""PRD: ProtoDash, which selects prototypes whose weighted mean in kernel space matches the category's."""

import numpy as np

from synth.core.table import Array
from synth.reduction.chunks import select_per_category
from synth.reduction.distances import compute_squared_distances, find_first_maximum
from synth.reduction.farthest import extend_by_farthest_points
from synth.reduction.problem import SelectionProblem

GRADIENT_TOLERANCE = 1e-6  # Below this gradient, the prototypes match the mean.
_BANDWIDTH_SAMPLE_SIZE = 1000


def select_prd(problem: SelectionProblem) -> Array:
    """Return row indices that fill each quota with ProtoDash (PRD) prototypes, then with farthest points."""
    fallback_counts = []

    def select_points(points: Array, count: int) -> Array:
        """Return `count` point indices, and record how many of them are not prototypes."""
        prototypes = _select_prototypes(_compute_gaussian_kernel(points), count)
        fallback_counts.append(count - len(prototypes))
        return extend_by_farthest_points(points, prototypes, count)

    selected = select_per_category(problem, select_points)
    if fallback_count := sum(fallback_counts):
        problem.notes.append(f"prd matched the mean early, so mms chose the last {fallback_count:,} rows.")
    return selected


def _compute_gaussian_kernel(points: Array) -> Array:
    """Return the (n, n) Gaussian kernel of `points`, with the median nonzero distance as its bandwidth."""
    squared_distances = compute_squared_distances(points, points)
    sample = squared_distances[:: 1 + len(points) // _BANDWIDTH_SAMPLE_SIZE]
    nonzero = sample[sample > 0]
    squared_distances /= -2 * (np.median(nonzero) if len(nonzero) else 1)
    return np.exp(squared_distances, out=squared_distances)


def _select_prototypes(kernel: Array, count: int) -> list[int]:
    """Greedily select up to `count` rows of (n, n) `kernel` by gradient, refitting the weights each time."""
    kernel_means = kernel.mean(axis=1)
    prototypes: list[int] = []
    prototype_kernel = np.empty((count, len(kernel)))
    solver = _ActiveSetSolver(count)
    gradient = kernel_means.copy()
    while True:
        gradient[prototypes] = -np.inf
        index = find_first_maximum(gradient)
        if gradient[index] <= GRADIENT_TOLERANCE:
            return prototypes
        prototype_kernel[len(prototypes)] = kernel[index]
        prototypes.append(index)
        if len(prototypes) == count:
            return prototypes
        weights = solver.add_prototype(kernel[index, prototypes], kernel_means[index])
        gradient = kernel_means - weights @ prototype_kernel[: len(prototypes)]


class _ActiveSetSolver:
    """Maximizes `w·mean − w·K·w / 2` over `w ≥ 0` incrementally, by Lawson and Hanson's active-set method.

    The Cholesky factor of the prototypes with a positive weight is updated, never recomputed, so adding one
    costs O(k²) where a full solve costs O(k³).
    """

    def __init__(self, capacity: int) -> None:
        """Allocate the state for up to `capacity` prototypes."""
        self.size = 0
        self.kernel = np.zeros((capacity, capacity))
        self.kernel_means = np.zeros(capacity)
        self.weights = np.zeros(capacity)
        self.active = np.empty(0, np.int64)
        self.cholesky = np.zeros((capacity, capacity), order="F")  # Upper triangular, ordered as `active`.

    def add_prototype(self, similarities: Array, kernel_mean: float) -> Array:
        """Add a k-th prototype, with its (k,) kernel values against all k, and return the optimal weights."""
        index = self.size
        self.size += 1
        self.kernel[index, : self.size] = self.kernel[: self.size, index] = similarities
        self.kernel_means[index] = kernel_mean
        weights = self.weights[: self.size]
        for _ in range(self.size):  # Bounded, because round-off could cause cycling.
            self._activate_prototype(index)
            self._optimize_active_weights()
            inactive = np.flatnonzero(weights == 0)
            gradient = self.kernel_means[inactive] - self.kernel[inactive, : self.size] @ weights
            if gradient.max(initial=0) <= GRADIENT_TOLERANCE / 1000:
                break
            index = int(inactive[gradient.argmax()])
        return weights

    def _solve_triangular(self, values: Array, *, transposed: bool) -> Array:
        """Solve `R x = values`, or `Rᵀ x = values` if `transposed`, where R is the Cholesky factor."""
        from scipy.linalg.lapack import dtrtrs

        # Whole columns are contiguous, so LAPACK reads the leading triangle without a copy.
        return dtrtrs(self.cholesky[:, : len(values)], values, trans=transposed)[0] if len(values) else values

    def _activate_prototype(self, index: int) -> None:
        """Append prototype `index` to the active set, and extend the Cholesky factor by one column."""
        active_count = len(self.active)
        column = self._solve_triangular(self.kernel[index, self.active], transposed=True)
        self.cholesky[:active_count, active_count] = column
        self.cholesky[active_count, active_count] = np.sqrt(max(1 - column @ column, 1e-14))
        self.active = np.append(self.active, index)

    def _optimize_active_weights(self) -> None:
        """Step towards the unconstrained optimum, deactivating each prototype whose weight reaches 0."""
        while True:
            intermediate = self._solve_triangular(self.kernel_means[self.active], transposed=True)
            optimum = self._solve_triangular(intermediate, transposed=False)
            negative = np.flatnonzero(optimum < 0)
            if not len(negative):
                self.weights[self.active] = optimum
                return
            current = self.weights[self.active]
            step_sizes = current[negative] / (current - optimum)[negative]
            self.weights[self.active] = np.maximum(current + step_sizes.min() * (optimum - current), 0)
            self._deactivate_prototype(negative[step_sizes.argmin()])

    def _deactivate_prototype(self, position: int) -> None:
        """Remove `active[position]` from the active set, zero its weight and downdate the Cholesky factor."""
        from scipy.linalg import qr_delete

        end = len(self.active)
        self.cholesky[:position, position : end - 1] = self.cholesky[:position, position + 1 : end]
        if position < end - 1:
            tail = self.cholesky[position:end, position:end].copy(order="F")
            rotation = np.eye(len(tail), order="F")
            _, tail = qr_delete(rotation, tail, 0, which="col", overwrite_qr=True, check_finite=False)
            self.cholesky[position : end - 1, position : end - 1] = tail[:-1]
        self.weights[self.active[position]] = 0
        self.active = np.delete(self.active, position)
