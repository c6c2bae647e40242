"""Test the formatting of YOLO rows against integer arithmetic."""

from itertools import accumulate, islice

import numpy as np
import pytest

from synth.formats.yolo.rows import format_rows


def format_reference(value, decimals):
    """Format `value` by scaling it to an integer, with ties rounded to even."""
    integer, fraction = divmod(round(value * 10**decimals), 10**decimals)
    return f"{integer}.{fraction:0{decimals}d}"


@pytest.mark.parametrize("decimals", [6, 8])
def test_rows_match_integer_rounding_for_random_values_ties_and_negative_zero(decimals):
    rng = np.random.default_rng(0)
    ties = (rng.integers(0, 10**decimals, 2_000) + 0.5) / 10**decimals
    near_ties = [np.nextafter(ties, 0), np.nextafter(ties, 1)]
    values = np.concatenate([rng.random(2_000), ties, *near_ties, np.arange(513) / 512, [-0.0, -1e-12, 2]])
    counts = np.tile([4, 8], len(values) // 12)
    counts[-1] += len(values) - counts.sum()
    classes = rng.integers(0, 1_000, len(counts))
    fields = (format_reference(value, decimals) for value in values.tolist())
    expected = [
        f"{cls} {' '.join(islice(fields, count))}\n".encode()
        for cls, count in zip(classes, counts, strict=True)
    ]
    content, line_offsets = format_rows(classes, values, counts, decimals)
    assert content.splitlines(keepends=True) == expected
    assert line_offsets.tolist() == list(accumulate(map(len, expected), initial=0))


def test_no_rows_give_no_bytes():
    content, line_offsets = format_rows(np.empty(0, int), np.empty(0), np.empty(0, int), 6)
    assert (content, line_offsets.tolist()) == (b"", [0])
