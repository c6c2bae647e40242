"""Precision, recall, F1 and AP of each class, in points from 0 to 100."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from synth.core.table import Array
from synth.learning.evaluation.matches import AP50_INDEX, AP75_INDEX, Matches
from synth.results.scores import Scores

# The confusion matrix's thresholds for counting a detection and for matching it to an object.
CONFUSION_CONFIDENCE = 0.25
CONFUSION_IOU = 0.45
_CONFIDENCE_THRESHOLDS = np.linspace(0, 1, 1000)
_SMOOTHING_WINDOW = 101


@dataclass(frozen=True, eq=False)
class SplitEvaluation:
    """One model's matched detections and confusion matrix on one split."""

    matches: Matches
    confidence: Array  # (detections,)
    confusion: Array  # (classes + 1, classes + 1), true by predicted; the last index is the background

    def save_npz(self, path: Path) -> None:
        """Write the arrays to the `.npz` file `path`."""
        arrays: dict[str, Any] = self.matches.to_arrays()
        np.savez(path, confidence=self.confidence, confusion=self.confusion, **arrays)

    @classmethod
    def from_npz(cls, path: Path) -> Self:
        """Read an evaluation from the `.npz` file `path`."""
        with np.load(path) as arrays:
            return cls(Matches.from_arrays(arrays), arrays["confidence"], arrays["confusion"])

    def compute_class_scores(self) -> list[Scores]:
        """Return each class's scores, with precision, recall and F1 at the confidence of best mean F1."""
        object_counts = self.matches.truth.sum(0)
        precision, recall = np.zeros((2, len(object_counts), len(_CONFIDENCE_THRESHOLDS)))
        for class_id, rows in enumerate(self.matches.get_class_slices()):
            true_positives = self.matches.hits[rows, AP50_INDEX].cumsum()
            if len(true_positives) and object_counts[class_id]:
                # Negated, because `np.interp` needs ascending sample points.
                coordinates = (-_CONFIDENCE_THRESHOLDS, -self.confidence[rows])
                detection_counts = np.arange(1, len(true_positives) + 1)
                precision[class_id] = np.interp(*coordinates, true_positives / detection_counts, left=1)
                recall[class_id] = np.interp(*coordinates, true_positives / object_counts[class_id], left=0)
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-16)
        padded_f1 = np.pad(f1.sum(0), _SMOOTHING_WINDOW // 2, mode="edge")
        best_index = np.convolve(padded_f1, np.ones(_SMOOTHING_WINDOW), "valid").argmax()
        ap = self.matches.compute_average_precision()
        columns = [curve[:, best_index] for curve in (precision, recall, f1)]
        columns += [ap[:, AP50_INDEX], ap[:, AP75_INDEX], ap.mean(1)]
        table = (100 * np.column_stack(columns)).round(4).tolist()
        return [Scores(*row) if count else Scores() for row, count in zip(table, object_counts, strict=True)]


def average_scores(scores: Sequence[Scores]) -> Scores:
    """Return the mean of `scores`, ignoring those of classes without objects."""
    rows = [row.to_tuple() for row in scores if row.ap50_95 is not None]
    return Scores(*np.array(rows).mean(0).round(4).tolist()) if rows else Scores()


def get_class_groups(is_rare: Array) -> dict[str, Array]:
    """Return the class ids of the groups "all", "rare" and "other", from the (classes,) mask `is_rare`."""
    return {
        "all": np.arange(len(is_rare)),
        "rare": np.flatnonzero(is_rare),
        "other": np.flatnonzero(~is_rare),
    }


def compute_group_means(scores: Sequence[Scores], is_rare: Array) -> dict[str, Scores]:
    """Return the mean of the per-class `scores` in each of the groups "all", "rare" and "other"."""
    return {
        name: average_scores([scores[class_id] for class_id in class_ids])
        for name, class_ids in get_class_groups(is_rare).items()
    }
