"""The linear programme that candidate selection and undersampling share."""

import highspy
import numpy as np

from synth.core.errors import SynthError
from synth.core.table import Array, compute_offsets, count_previous_occurrences

# Per distinct vector of class counts. The solver's time grows with the square of the column count.
_MAX_COLUMNS_PER_SIGNATURE = 200


def fill_quotas(
    costs: Array,
    item_indices: Array,
    classes: Array,
    quotas: Array,
    surplus_cost: Array | float,
    shortfall_cost: Array | float,
) -> Array:
    """Return the fraction of each item, from 0 to 1, that meets the class quotas at minimum cost.

        minimise    costs @ x + surplus_cost @ surplus + shortfall_cost @ shortfall
        subject to  A @ x - surplus + shortfall = quotas,  0 <= x <= 1

    `A[c, i]` counts the objects of class `c` in item `i`; `item_indices` and `classes` have one entry per
    object. There is one constraint per class, so at most that many items come out fractional.

    >>> fill_quotas(np.array([1.0, 5, 2]), np.arange(3), np.zeros(3, int), np.array([2]), 9, 9).tolist()
    [1.0, 0.0, 1.0]
    """
    class_count = len(quotas)
    columns, column_ranks = _aggregate_columns(costs, item_indices, classes, class_count)
    column_sizes = np.bincount(columns)
    column_count = len(column_sizes)
    is_in_first_item = column_ranks[item_indices] == 0
    cells = (columns[item_indices] * class_count + classes)[is_in_first_item]
    cells, coefficients = np.unique(cells, return_counts=True)
    rows = np.arange(class_count)
    ones = np.ones(class_count)

    model = highspy.HighsLp()
    model.num_col_ = column_count + 2 * class_count
    model.num_row_ = class_count
    mean_costs = np.bincount(columns, costs) / column_sizes
    model.col_cost_ = np.concatenate([mean_costs, ones * surplus_cost, ones * shortfall_cost])
    model.col_lower_ = np.zeros(model.num_col_)
    model.col_upper_ = np.concatenate([column_sizes, np.full(2 * class_count, np.inf)])
    model.row_lower_ = model.row_upper_ = quotas.astype(float)
    slack_starts = len(cells) + np.arange(1, 2 * class_count + 1)
    model.a_matrix_.start_ = np.concatenate(
        [compute_offsets(cells // class_count, column_count), slack_starts]
    )
    model.a_matrix_.index_ = np.concatenate([cells % class_count, rows, rows])
    model.a_matrix_.value_ = np.concatenate([coefficients, -ones, ones])

    solver = highspy.Highs()
    for option, value in {"output_flag": False, "presolve": "off", "solver": "simplex"}.items():
        solver.setOptionValue(option, value)
    solver.passModel(model)
    solver.run()
    status = solver.getModelStatus()
    if status != highspy.HighsModelStatus.kOptimal:
        raise SynthError(f"the planner's solver stopped early: status is {status.name}, expected kOptimal")
    # A column's value is distributed over its items, cheapest first.
    return np.clip(np.round(solver.getSolution().col_value, 6)[columns] - column_ranks, 0, 1)


def _aggregate_columns(
    costs: Array, item_indices: Array, classes: Array, class_count: int
) -> tuple[Array, Array]:
    """Group items with equal class counts and similar costs into shared columns of the programme.

    Return each item's column index, and its rank by cost within that column.
    """
    # A sum of one random 64-bit value per class is a hash of the item's class counts.
    signatures = np.zeros(len(costs), np.uint64)
    class_hashes = np.random.default_rng(0).bit_generator.random_raw(class_count)
    np.add.at(signatures, item_indices, class_hashes[classes])
    order = np.lexsort((costs, signatures))
    signature_counts = np.unique(signatures, return_counts=True)[1]
    column_sizes = np.repeat(signature_counts // _MAX_COLUMNS_PER_SIGNATURE + 1, signature_counts)
    columns, column_ranks = np.empty((2, len(costs)), np.int64)
    column_ranks[order] = count_previous_occurrences(signatures[order]) % column_sizes
    columns[order] = np.cumsum(column_ranks[order] == 0) - 1
    return columns, column_ranks
