"""Detections matched to the ground truth, from which AP follows for any subset of a split's images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from synth.core.table import Array, compute_offsets

IOU_THRESHOLD_COUNT = 10  # IoU 0.50, 0.55, ..., 0.95
AP50_INDEX = 0
AP75_INDEX = 5
_RECALL_LEVELS = np.linspace(0, 1, 101)
_TRAPEZOID_WEIGHTS = np.r_[0.5, np.ones(99), 0.5] / 100
_MAX_JACKKNIFE_BLOCKS = 200


@dataclass(frozen=True, eq=False)
class Matches:
    """One split's detections, sorted by class and then by descending confidence.

    The field names are the keys of stored `.npz` files.
    """

    truth: Array  # (images, classes) counts of ground-truth objects
    cls: Array  # (detections,) class ids
    image: Array  # (detections,) image indices
    hits: Array  # (detections, IOU_THRESHOLD_COUNT) mask of true positives

    def to_arrays(self, prefix: str = "") -> dict[str, Array]:
        """Return the fields for `numpy.savez` by `prefix` + name: small integers, and `hits` bit-packed."""
        columns = {"truth": self.truth, "cls": self.cls, "image": self.image}
        arrays = {
            prefix + name: column.astype(np.min_scalar_type(column.max(initial=0)))
            for name, column in columns.items()
        }
        return arrays | {prefix + "hits": np.packbits(self.hits, axis=1)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], prefix: str = "") -> Self:
        """Restore the matches that `to_arrays` stored under `prefix`."""
        truth, class_ids, image = (arrays[prefix + name].astype(int) for name in ("truth", "cls", "image"))
        hits = np.unpackbits(arrays[prefix + "hits"], axis=1, count=IOU_THRESHOLD_COUNT).astype(bool)
        return cls(truth, class_ids, image, hits)

    def get_class_slices(self) -> list[slice]:
        """Return the slice of detections of each class."""
        starts = compute_offsets(self.cls, self.truth.shape[1])
        return [slice(*bounds) for bounds in pairwise(starts)]

    def to_compact(self) -> Self:
        """Return matches that compress better and give the same AP on any subset of the images.

        False positives after a class's last true positive are dropped, and those between two true positives
        are sorted by image.
        """
        is_hit = self.hits.any(1)
        last_hit = np.full(self.truth.shape[1], -1)
        np.maximum.at(last_hit, self.cls[is_hit], np.flatnonzero(is_hit))
        rows = np.flatnonzero(np.arange(len(self.cls)) <= last_hit[self.cls])
        run_ids = 2 * np.cumsum(is_hit) - is_hit
        rows = rows[np.lexsort((self.image[rows], run_ids[rows]))]
        return replace(self, cls=self.cls[rows], image=self.image[rows], hits=self.hits[rows])

    def compute_average_precision(self) -> Array:
        """Return the (classes, IoU thresholds) AP in [0, 1] as Ultralytics defines it; NaN if no objects."""
        return self._compute_subset_ap(np.zeros(len(self.truth), int), np.ones((1, 1), int))[0]

    def compute_jackknife_ap(self, block_ids: Array | None = None) -> Array:
        """Return the (blocks, classes) AP50-95 with each block of images left out.

        `block_ids` is each image's block. By default a block is one image, unless the split has more than
        `_MAX_JACKKNIFE_BLOCKS`.
        """
        if block_ids is None:
            block_ids = np.arange(len(self.truth)) % _MAX_JACKKNIFE_BLOCKS
        return self._compute_subset_ap(block_ids, 1 - np.eye(block_ids.max() + 1, dtype=int)).mean(2)

    def _compute_subset_ap(self, block_ids: Array, subsets: Array) -> Array:
        """Return the (subsets, classes, IoU thresholds) AP on several subsets of the images.

        `block_ids` is each image's block, and `subsets` is (subsets, blocks) with 1 for an included block.
        """
        block_count = subsets.shape[1]
        ap = np.full((len(subsets), self.truth.shape[1], IOU_THRESHOLD_COUNT), np.nan)
        for class_id, rows in enumerate(self.get_class_slices()):
            object_counts = subsets @ np.bincount(block_ids, self.truth[:, class_id], block_count).astype(int)
            hits = self.hits[rows]
            detection_blocks = block_ids[self.image[rows]]
            is_hit = hits.any(1)
            # Count each block's detections from one hit to the next; cumulative sums give the hits' ranks.
            bins = (np.cumsum(is_hit) - is_hit) * block_count + detection_blocks
            counts = np.bincount(bins, minlength=(is_hit.sum() + 1) * block_count).reshape(-1, block_count)
            ranks = subsets.astype(float) @ counts[:-1].cumsum(0).T
            is_included = subsets[:, detection_blocks[is_hit]]
            for threshold_index, is_match in enumerate(hits[is_hit].T):
                ap[:, class_id, threshold_index] = _integrate_precision_envelope(
                    is_included[:, is_match], ranks[:, is_match], object_counts
                )
        return ap


def _integrate_precision_envelope(is_included: Array, ranks: Array, object_counts: Array) -> Array:
    """Return the (subsets,) area under the interpolated precision-recall curve; NaN without objects.

    Args:
        is_included: (subsets, true positives), 1 where the subset contains the detection's image.
        ranks: (subsets, true positives) rank by confidence among the subset's detections, from 1.
        object_counts: (subsets,) ground-truth objects.
    """
    true_positives = is_included.cumsum(1)
    envelope = np.maximum.accumulate((true_positives / np.maximum(ranks, 1))[:, ::-1], axis=1)[:, ::-1]
    precision_by_count = np.zeros((len(object_counts), object_counts.max() + 1))
    rows, columns = np.nonzero(is_included)
    precision_by_count[rows, true_positives[rows, columns] - 1] = envelope[rows, columns]
    totals = np.maximum(object_counts, 1)[:, None]
    recalled_counts = np.rint(_RECALL_LEVELS * totals).astype(int)
    recalled_counts -= recalled_counts / totals > _RECALL_LEVELS
    precision = np.take_along_axis(precision_by_count, np.minimum(recalled_counts, object_counts[:, None]), 1)
    return np.where(object_counts > 0, precision @ _TRAPEZOID_WEIGHTS, np.nan)
