"""Computes the geometry and values of the charts that the HTML templates draw."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from synth.results.compare import Difference

# In SVG user units. They must match the viewBox in parts.html.
_BIN_WIDTH = 15
_HISTOGRAM_HEIGHT = 60


def build_histogram_paths(*histograms: Sequence[int]) -> list[str]:
    """Return the SVG path of each histogram's outline, normalized by its total and drawn on a common scale.

    >>> build_histogram_paths([1, 1], [0, 8])
    ['M0 60V31h15V31h15V60', 'M0 60V60h15V2h15V60']
    """
    fractions = np.array(histograms) / np.maximum(np.sum(histograms, axis=1, keepdims=True), 1)
    bar_tops = _HISTOGRAM_HEIGHT - (_HISTOGRAM_HEIGHT - 2) * fractions / (fractions.max() or 1)
    return [
        f"M0 {_HISTOGRAM_HEIGHT}{''.join(f'V{top:.3g}h{_BIN_WIDTH}' for top in row)}V{_HISTOGRAM_HEIGHT}"
        for row in bar_tops.tolist()
    ]


@dataclass(frozen=True)
class Axis:
    """Represents a linear chart axis from `-limit` to `limit`."""

    limit: float

    @classmethod
    def from_differences(cls, differences: Iterable["Difference"]) -> Self:
        """Return an axis that contains every mean and interval, with `limit` rounded up to one digit.

        >>> from synth.results.compare import Difference
        >>> Axis.from_differences([Difference(1.0, -0.5, 3.2), Difference(None)]).limit
        4
        """
        bounds = [bound for row in differences for bound in (row.mean, row.low, row.high) if bound]
        max_magnitude = max([1.0, *map(abs, bounds)])
        step = 10 ** math.floor(math.log10(max_magnitude))
        return cls(math.ceil(max_magnitude / step) * step)

    def to_percent(self, value: float) -> float:
        """Return the position of `value` as a percentage of the axis length, from the left end."""
        return round(50 + 50 * value / self.limit, 2)


@dataclass(frozen=True)
class ConfusionMatrix:
    """Holds a confusion matrix for display, indexed [labelled][predicted], with the background last."""

    names: list[str]  # of the rows and columns, without the final background entry
    counts: list[list[int]]
    fractions: list[list[float]]  # counts divided by their row's sum


def merge_confusion_matrix(
    matrix: Sequence[Sequence[int]], names: Sequence[str], displayed_classes: Sequence[int]
) -> ConfusionMatrix:
    """Merge the classes that are not in `displayed_classes` into one "other classes" row and column.

    `matrix` has shape (len(names) + 1, len(names) + 1), with the background last.
    """
    merged_names = [names[cls] for cls in displayed_classes] + ["other classes"] * (
        len(displayed_classes) < len(names)
    )
    merged_index = np.full(len(names) + 1, len(displayed_classes))
    merged_index[list(displayed_classes)] = np.arange(len(displayed_classes))
    merged_index[-1] = len(merged_names)  # the background
    counts = np.zeros((len(merged_names) + 1,) * 2, np.int64)
    np.add.at(counts, (merged_index[:, None], merged_index), matrix)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return ConfusionMatrix(merged_names, counts.tolist(), fractions.round(2).tolist())
