"""Subset selection on any feature matrix with labels.

>>> selection = select([[0.0], [1.0], [2.0], [9.0], [5.0]], ["a", "a", "a", "a", "b"], count=3)
>>> selection.rows.tolist()
[2, 3, 4]
"""

from synth.reduction.methods import METHODS
from synth.reduction.representativeness import Coverage, coverage, epsilon
from synth.reduction.selection import Selection, priority, select

__all__ = ["METHODS", "Coverage", "Selection", "coverage", "epsilon", "priority", "select"]
