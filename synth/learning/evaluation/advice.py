"""Advice for each weak class, from its errors, its number of distinct sources and its objects' size."""

from collections.abc import Iterator, Sequence

import numpy as np

from synth.core.dataset import TRAIN, Dataset
from synth.core.table import Array, sort_unique
from synth.datasets.statistics import LONG_SIDE, compute_sizes_by_class
from synth.results.advice import Action, ClassAdvice

# A class is weak below this AP50-95, or this far below the best class.
_MAX_WEAK_AP, _MIN_AP_GAP = 50, 15
# Below this best AP50-95 the detector is undertrained, and its errors say nothing about the data.
_MIN_BEST_AP = 10
# An error counts if the lower limit of its 95% score interval exceeds this fraction of the objects.
_MIN_ERROR_RATE, _NORMAL_QUANTILE = 0.1, 1.96
_MIN_SUFFICIENT_SOURCES = 50
# Two cells of YOLO's finest feature map. Below this, one pixel of error costs a tenth of the IoU.
_MAX_SMALL_OBJECT_PIXELS = 16
_MIN_SCORED_OBJECTS = 10
_MIN_LOCALIZED_AP50, _MAX_AP75_RATIO = 50, 0.4


def build_advice(
    originals: Dataset, imgsz: int, scores: Array, confusion: Array, scored_counts: Sequence[int]
) -> list[ClassAdvice]:
    """Return the actions that the figures support for each weak class, the weakest class first.

    A class is weak under 50 points of AP50-95, or 15 below the best. A best under 10 gives none.

    Args:
        originals: The dataset without generated images.
        imgsz: The long side of the detector's input, in pixels.
        scores: (classes, 6) the fields of `Scores`; NaN for a class that was not scored.
        confusion: (classes + 1, classes + 1) labels by predictions, summed over any number of runs.
        scored_counts: Each class's number of distinct scored objects.
    """
    best_ap = np.nanmax(scores[:, -1], initial=0)
    if best_ap < _MIN_BEST_AP:
        return []
    images, classes = originals.get_image_class_pairs(TRAIN)
    class_count = len(originals.names)
    pairs = sort_unique(originals.images.group_id[images] * class_count + classes)
    source_counts = np.bincount(pairs % class_count, minlength=class_count)
    sizes = compute_sizes_by_class(originals)

    def list_actions(class_id: int) -> Iterator[tuple[Action, str]]:
        """Yield each supported action for one class, with its reason."""
        count, source_count = scored_counts[class_id], source_counts[class_id]
        rates = confusion[class_id] / max(confusion[class_id].sum(), 1)
        confused_rates = np.where(np.arange(class_count) == class_id, 0, rates[:-1])
        other_id = confused_rates.argmax()
        other_name = originals.names[other_id]
        *_, ap50, ap75, _ = scores[class_id]
        size = np.median(sizes[class_id]) * imgsz / LONG_SIDE
        errors = {}
        if _is_significant(rates[-1], count):
            errors["missed"] = f"{rates[-1]:.0%} of its {count:,} scored objects were missed"
        if _is_significant(confused_rates[other_id], count):
            errors["confused"] = (
                f"{rates[other_id]:.0%} of its {count:,} scored objects were predicted as {other_name}"
            )
        if count >= _MIN_SCORED_OBJECTS and ap50 >= _MIN_LOCALIZED_AP50 and ap75 < _MAX_AP75_RATIO * ap50:
            errors["misplaced"] = f"It is found but badly placed (AP50 {ap50:.0f}, AP75 {ap75:.0f})"
        sources = f"{source_count:,} distinct train image{'s' * int(source_count != 1)}"

        is_small = size < _MAX_SMALL_OBJECT_PIXELS
        if is_small and errors:
            error: str | None = next(iter(errors.values()))
            yield (
                "raise the image size",
                f"{error}, and its median object is {size:.0f} pixels at imgsz={imgsz}.",
            )
        if source_count < _MIN_SUFFICIENT_SOURCES:
            if errors:
                yield "label more of it", f"{next(iter(errors.values()))}, and it has only {sources}."
            return
        # With enough examples, errors that size doesn't explain point to inconsistent labels.
        if not is_small and (error := errors.get("confused") or errors.get("misplaced")):
            yield "check its labels", f"{error}, although it has {sources}."

    weak_ids = np.flatnonzero(scores[:, -1] < max(_MAX_WEAK_AP, best_ap - _MIN_AP_GAP))
    return [
        ClassAdvice(originals.names[class_id], action, reason)
        for class_id in weak_ids[np.argsort(scores[weak_ids, -1])].tolist()
        for action, reason in list_actions(class_id)
    ]


def _is_significant(rate: float, count: int) -> bool:
    """Return whether an error `rate` among `count` objects clearly exceeds `_MIN_ERROR_RATE`.

    >>> _is_significant(0.25, 8), _is_significant(0.25, 80)
    (False, True)
    """
    standard_error = np.sqrt(_MIN_ERROR_RATE * (1 - _MIN_ERROR_RATE) / count)
    return bool(rate > _MIN_ERROR_RATE + _NORMAL_QUANTILE * standard_error)
