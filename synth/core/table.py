"""Equal-length NumPy columns that are filtered and joined together."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Columns:
    """Base class for frozen dataclasses whose fields are arrays of equal length."""

    def __post_init__(self) -> None:
        """Raise `ValueError` if the columns differ in length."""
        lengths = {name: len(column) for name, column in self.get_columns().items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"{type(self).__name__} columns differ in length: {lengths}")

    def get_columns(self) -> dict[str, Array]:
        """Return the columns by field name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: Array | slice) -> Self:
        """Return the rows selected by a mask, an index array or a slice."""
        if isinstance(rows, slice):
            return type(self)(**{name: column[rows] for name, column in self.get_columns().items()})
        # `take` is several times faster than fancy indexing on columns of boxes and matrices.
        rows = np.arange(len(self))[rows] if rows.dtype == bool else rows
        return type(self)(**{name: column.take(rows, 0) for name, column in self.get_columns().items()})

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Return one table with the rows of all `parts`, in order."""
        return cls(**{f.name: np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)})


def compute_offsets(sorted_ids: Array, count: int) -> Array:
    """Return (count + 1,) offsets such that rows `offsets[i]:offsets[i + 1]` of `sorted_ids` equal `i`.

    >>> compute_offsets(np.array([0, 0, 2]), 3).tolist()
    [0, 2, 2, 3]
    """
    return np.searchsorted(sorted_ids, np.arange(count + 1))


def sort_unique(values: Array) -> Array:
    """Return the unique values in ascending order.

    >>> sort_unique(np.array([7, 3, 7])).tolist()
    [3, 7]
    """
    # `return_counts` makes NumPy sort instead of hash, which is much faster for many unique values.
    return np.unique(values, return_counts=True)[0]


def count_previous_occurrences(keys: Array) -> Array:
    """Return, for each of the (n,) keys, the number of earlier entries with the same key.

    >>> count_previous_occurrences(np.array([7, 3, 7, 7, 3])).tolist()
    [0, 0, 1, 2, 1]
    """
    order = np.argsort(keys, kind="stable")
    sorted_keys = keys[order]
    previous_counts = np.empty(len(keys), np.int64)
    previous_counts[order] = np.arange(len(keys)) - np.searchsorted(sorted_keys, sorted_keys)
    return previous_counts


def expand_ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Concatenate the ranges `starts[i]:stops[i]`, and return each element's range index and value.

    >>> [part.tolist() for part in expand_ranges(np.array([5, 0, 1]), np.array([7, 0, 2]))]
    [[0, 0, 2], [5, 6, 1]]
    """
    lengths = stops - starts
    range_indices = np.repeat(np.arange(len(lengths)), lengths)
    return range_indices, np.arange(len(range_indices)) + (stops - np.cumsum(lengths))[range_indices]


def split_batches(weights: Array, limit: int) -> list[slice]:
    """Split rows into slices whose weights sum to about `limit`. Empty input gives one empty slice.

    >>> split_batches(np.array([2, 1, 2, 9, 1]), 4)
    [slice(0, 2, None), slice(2, 3, None), slice(3, 5, None)]
    """
    boundaries = [0, *(np.flatnonzero(np.diff(np.cumsum(weights) // limit)) + 1).tolist(), len(weights)]
    return [slice(start, stop) for start, stop in pairwise(boundaries)]
