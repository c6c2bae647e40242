"""The public entry points of subset selection: validate the arguments, compute quotas and run a method."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from synth.core.arguments import validate_arguments
from synth.core.dataset import compute_rare_mask
from synth.core.errors import UsageError, format_unknown_name
from synth.core.table import Array, count_previous_occurrences
from synth.reduction.methods import get_reduction_method
from synth.reduction.problem import SelectionProblem, encode_labels, to_feature_matrix
from synth.reduction.quotas import compute_budget, compute_proportional_quotas, compute_rare_first_quotas

_KEEP_FRACTION_PER_ROUND = 0.75


@dataclass(frozen=True, eq=False)
class Selection:
    """The result of `select`."""

    rows: Array  # (k,) distinct row indices, ascending
    rank: Array  # (k,) rank of each of `rows` within its category; 0 is the best
    seconds: float
    notes: tuple[str, ...]  # Messages for the user, such as that a category was split into chunks.


@validate_arguments
def select(
    features: ArrayLike,
    labels: ArrayLike,
    keep: float = 0.25,
    *,
    method: str = "mms",
    count: int | Mapping[Any, int] | None = None,
    proportional: bool = False,
    rare: Collection[Any] | None = None,
    seed: int = 0,
) -> Selection:
    """Select a representative subset of the rows of a feature matrix.

    Args:
        features: (n, d) matrix. Distances use the columns unscaled, so normalize mixed units first.
        labels: (n,) category of each row, as numbers or strings.
        keep: the fraction of rows to keep. Every category keeps a row, if the budget allows.
        method: a key of `METHODS`.
        count: overrides `keep` with a row count, in total or by label; unlisted labels keep all rows.
        proportional: keep the same fraction of each category, instead of the rare ones first.
        rare: the labels to keep first. By default, those with at most a quarter of the largest one's rows.
        seed: seeds every random choice.
    """
    select_rows = get_reduction_method(method).select_rows
    matrix = to_feature_matrix(features)
    unique_labels, category_ids = encode_labels(labels, len(matrix))
    sizes = np.bincount(category_ids)
    if isinstance(count, Mapping):
        quotas = sizes.copy()
        for label, label_count in count.items():
            index = _get_label_index(label, unique_labels)
            quotas[index] = _validate_count(label_count, int(sizes[index]), f"count[{label!r}]")
    else:
        if count is None:
            budget = compute_budget(keep, len(matrix))
        else:
            budget = _validate_count(count, len(matrix), "count")
        if proportional:
            quotas = compute_proportional_quotas(sizes, budget)
        else:
            quotas = compute_rare_first_quotas(sizes, budget, _resolve_rare_mask(rare, unique_labels, sizes))
    problem = SelectionProblem(matrix, category_ids, quotas, _create_rng(seed))
    start_time = time.perf_counter()
    rows = select_rows(problem) if quotas.any() else np.empty(0, np.int64)
    order = np.argsort(rows)
    return Selection(
        rows=rows[order],
        rank=count_previous_occurrences(category_ids[rows])[order],
        seconds=time.perf_counter() - start_time,
        notes=tuple(problem.notes),
    )


@validate_arguments
def priority(features: ArrayLike, labels: ArrayLike, *, method: str = "mms", seed: int = 0) -> Array:
    """Return (n,) priorities in (0, 1), evenly spaced within each category; the highest is kept first.

    clc and des define no ranking, so they drop a quarter of the rows per round, and rows are ranked by the
    number of rounds that they survive.
    """
    algorithm = get_reduction_method(method)
    matrix = to_feature_matrix(features)
    rng = _create_rng(seed)
    _, category_ids = encode_labels(labels, len(matrix))
    sizes = np.bincount(category_ids)
    problem = SelectionProblem(matrix, category_ids, sizes, rng)
    if algorithm.is_nested:
        order = algorithm.select_rows(problem)
    else:
        rows = np.arange(len(matrix))
        quotas = sizes
        rounds_survived = np.zeros(len(matrix))
        while quotas.max() > 1:
            quotas = np.maximum(quotas * _KEEP_FRACTION_PER_ROUND, 1).astype(np.int64)
            rows = rows[
                algorithm.select_rows(SelectionProblem(matrix[rows], category_ids[rows], quotas, rng))
            ]
            rounds_survived[rows] += 1
        order = problem.select_top_rows(rounds_survived)
    priorities = np.empty(len(matrix))
    priorities[order] = (
        1 - (count_previous_occurrences(category_ids[order]) + 0.5) / sizes[category_ids[order]]
    )
    return priorities


def _resolve_rare_mask(rare: Collection[Any] | None, unique_labels: list[Any], sizes: Array) -> Array:
    """Return the (categories,) mask of the labels in `rare`, or of those rare by `sizes` if it is None."""
    if rare is None:
        return compute_rare_mask(sizes)
    indices = [
        _get_label_index(label, unique_labels) for label in ([rare] if isinstance(rare, str) else rare)
    ]
    return np.isin(np.arange(len(unique_labels)), indices)


def _create_rng(seed: int) -> np.random.Generator:
    """Return a random generator, raising `UsageError` for a negative `seed`."""
    if seed < 0:
        raise UsageError(f"seed must be at least 0, not {seed}")
    return np.random.default_rng(seed)


def _get_label_index(label: Any, unique_labels: list[Any]) -> int:
    """Return the index of `label` in `unique_labels`, raising `UsageError` if it is absent."""
    if label not in unique_labels:
        raise UsageError(format_unknown_name("label", str(label), map(str, unique_labels)))
    return unique_labels.index(label)


def _validate_count(count: int, max_count: int, parameter_name: str) -> int:
    """Return `count` as an int, raising `UsageError` unless it is an integer in [0, `max_count`]."""
    if not isinstance(count, Integral) or not 0 <= count <= max_count:
        raise UsageError(f"{parameter_name} must be an integer from 0 to {max_count}, not {count!r}")
    return int(count)
