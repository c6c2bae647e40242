"""Finds near-duplicates from pixels alone: one image re-encoded, resized, mirrored or turned by 90°.

1. An approximate nearest-neighbour search proposes a fixed number of candidates for each image, so the time
   grows about linearly however similar the images are.
2. The thumbnails of a candidate pair must agree in every pixel, in one of the eight orientations.
3. So must the images at a quarter of their size, where a small object before a fixed camera shows.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np

from synth.checks.groups import link_groups
from synth.checks.thumbnails import THUMBNAIL_SIZE, read_resized
from synth.core.dataset import Dataset
from synth.core.parallel import map_parallel
from synth.core.table import Array

_NEIGHBOUR_COUNT = 4
_FREQUENCY_COUNT = 10  # of the DCT, along each axis
_BATCH_SIZE = 256
_INDEX_PARAMETERS: dict[str, Any] = {"algorithm": 1, "trees": 4}  # FLANN's randomised k-d trees
_SEARCH_PARAMETERS: dict[str, Any] = {"checks": 128}
_DETAIL_REDUCTION = 4  # averages out compression noise, and the half-pixel shifts of resampling
# Differences are fractions of the thumbnail's contrast, so that dark images are not all alike.
_MAX_DESCRIPTOR_DISTANCE = 0.03  # root mean square
_MAX_THUMBNAIL_DIFFERENCE = 0.18  # in luma, in any one pixel
_MAX_DETAIL_DIFFERENCE = 0.25  # in luma, in any one pixel
_MAX_DETAIL_OUTLIER = 0.07  # above twice the 99th percentile of the differences
_MAX_BLURRED_LUMA_OUTLIER = 0.06  # after a 3×3 blur, above twice the 90th percentile
_MAX_BLURRED_COLOR_OUTLIER = 0.16  # likewise, in any channel; JPEG stores chroma coarsely
_LUMA_WEIGHTS = np.array([0.114, 0.587, 0.299], np.float32)
_ORIENTATION_COUNT = 8


class NearDuplicateSearch:
    """Searches the images of one dataset for near-duplicates. No pair is decoded twice."""

    def __init__(self, dataset: Dataset, thumbnails: Array) -> None:
        """Describe the (images, 32, 32, 3) BGR `thumbnails`. A uniform thumbnail matches nothing."""
        self.dataset = dataset
        self.thumbnails = thumbnails
        self.descriptors = np.zeros((len(thumbnails), _FREQUENCY_COUNT**2), np.float32)
        self.contrasts = np.zeros(len(thumbnails), np.float32)
        for start in range(0, len(thumbnails), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            luma = thumbnails[batch] @ _LUMA_WEIGHTS
            self.descriptors[batch] = _compute_descriptors(luma)
            self.contrasts[batch] = np.ptp(luma, axis=(1, 2))
        self.result_by_pair: dict[tuple[int, int], bool] = {}

    def find_matches(self, query_mask: Array, reference_mask: Array) -> Array:
        """Return, for each row in `query_mask`, a near-duplicate row in `reference_mask`; otherwise -1."""
        matches = np.full(len(query_mask), -1)
        for rows, neighbours in self._propose_pairs(query_mask, reference_mask):
            rows, neighbours = self._confirm_pairs(rows, neighbours, matches[rows] < 0)
            matches[rows] = neighbours
        return matches

    def merge_groups(self, group_ids: Array, mask: Array) -> Array:
        """Return the (images,) `group_ids`, merged wherever two images in `mask` are near-duplicates."""
        query_mask = mask
        while query_mask.any():
            previous_ids = group_ids
            for rows, neighbours in self._propose_pairs(query_mask, mask):
                pairs = self._confirm_pairs(rows, neighbours, group_ids[rows] != group_ids[neighbours])
                group_ids = link_groups(group_ids, *pairs)
            # Many copies of one image hide all other neighbours, so one row of each group searches again.
            is_root = group_ids == np.arange(len(group_ids))
            mask = mask & is_root
            query_mask = mask & np.isin(group_ids, group_ids[group_ids != previous_ids])
        return group_ids

    def _propose_pairs(self, query_mask: Array, reference_mask: Array) -> list[tuple[Array, Array]]:
        """Return (query rows, reference rows) with similar descriptors: the nearest, the second nearest..."""
        rows, references = (
            np.flatnonzero(mask & (self.contrasts > 0)) for mask in (query_mask, reference_mask)
        )
        if not len(rows) or not len(references):
            return []
        # FLANN draws from OpenCV's thread-local generator, whose initial state in a new thread is constant.
        with ThreadPoolExecutor(1) as pool:
            search = pool.submit(_search_neighbours, self.descriptors[rows], self.descriptors[references])
        indices, squared_distances = search.result()
        neighbours = references[indices]
        max_distances = _MAX_DESCRIPTOR_DISTANCE * THUMBNAIL_SIZE * self.contrasts[rows, None]
        is_near = (squared_distances <= max_distances**2) & (neighbours != rows[:, None])
        return [(rows[mask], column[mask]) for mask, column in zip(is_near.T, neighbours.T, strict=True)]

    def _confirm_pairs(self, first: Array, second: Array, mask: Array) -> tuple[Array, Array]:
        """Return the pairs of rows, among those in the (pairs,) `mask`, that are near-duplicates."""
        first, second = first[mask], second[mask]
        pairs = [(min(pair), max(pair)) for pair in zip(first.tolist(), second.tolist(), strict=True)]
        new_pairs = sorted(set(pairs).difference(self.result_by_pair))
        results = map_parallel(lambda pair: self._is_near_duplicate(*pair), new_pairs)
        self.result_by_pair.update(zip(new_pairs, results, strict=True))
        is_confirmed = np.array([self.result_by_pair[pair] for pair in pairs], bool)
        return first[is_confirmed], second[is_confirmed]

    def _is_near_duplicate(self, first: int, second: int) -> bool:
        """Return whether two images agree in some orientation, first as thumbnails and then in detail."""
        contrast = float(max(self.contrasts[first], self.contrasts[second]))
        for orientation in range(_ORIENTATION_COUNT):
            reoriented = _reorient_pixels(self.thumbnails[second], orientation)
            difference = _subtract_luma(self.thumbnails[first], reoriented).max()
            is_candidate = difference <= _MAX_THUMBNAIL_DIFFERENCE * contrast
            if is_candidate and self._has_equal_detail(first, second, orientation, contrast):
                return True
        return False

    def _has_equal_detail(self, first: int, second: int, orientation: int, contrast: float) -> bool:
        """Return whether two images agree at a quarter of their common size, with `second` reoriented.

        The tolerances are fractions of `contrast`, and rise with the noise level of the difference.
        """
        axis_order = slice(None, None, -1 if orientation & 4 else 1)
        sizes = self.dataset.images.size
        size = np.maximum(np.minimum(sizes[first], sizes[second][axis_order]) // _DETAIL_REDUCTION, 1)
        width, height = size.tolist()
        first_pixels, _ = read_resized(self.dataset, first, width, height, _DETAIL_REDUCTION)
        width, height = size[axis_order].tolist()
        second_pixels, _ = read_resized(self.dataset, second, width, height, _DETAIL_REDUCTION)
        differences = (
            first_pixels.astype(np.float32) - _reorient_pixels(second_pixels, orientation)
        ) / contrast
        luma_differences = np.abs(differences @ _LUMA_WEIGHTS)
        # Compression and resampling leave errors along every edge, whereas a changed object is local.
        noise_level, edge_noise_level = 2 * np.quantile(luma_differences, [0.9, 0.99])
        # A blur cancels those errors, and leaves an object that is faint but large.
        blurred = cv2.blur(differences, (3, 3))
        return bool(
            luma_differences.max() <= min(edge_noise_level + _MAX_DETAIL_OUTLIER, _MAX_DETAIL_DIFFERENCE)
            and np.abs(blurred @ _LUMA_WEIGHTS).max() <= noise_level + _MAX_BLURRED_LUMA_OUTLIER
            and np.abs(blurred).max() <= noise_level + _MAX_BLURRED_COLOR_OUTLIER
        )


def _compute_descriptors(luma: Array) -> Array:
    """Return (n, 100) descriptors of (n, 32, 32) thumbnails that are equal for all eight orientations.

    A flip changes only the signs of DCT coefficients, and a transposition transposes them.
    """
    basis = cv2.dct(np.eye(THUMBNAIL_SIZE, dtype=np.float32), flags=cv2.DCT_ROWS)[:, :_FREQUENCY_COUNT]
    magnitudes = np.abs(basis.T @ luma @ basis)
    transposed = magnitudes.transpose(0, 2, 1)
    descriptors = np.triu(np.maximum(magnitudes, transposed)) + np.tril(
        np.minimum(magnitudes, transposed), -1
    )
    return descriptors.reshape(len(luma), -1)


def _search_neighbours(queries: Array, references: Array) -> tuple[Array, Array]:
    """Return the (queries, neighbours) indices and squared distances of the nearest `references`."""
    index = cv2.flann.Index(references, _INDEX_PARAMETERS)
    return index.knnSearch(queries, min(_NEIGHBOUR_COUNT + 1, len(references)), params=_SEARCH_PARAMETERS)


def _subtract_luma(first: Array, second: Array) -> Array:
    """Return the (height, width) absolute luma differences of two (height, width, 3) BGR images."""
    return cv2.absdiff(cv2.cvtColor(first, cv2.COLOR_BGR2GRAY), cv2.cvtColor(second, cv2.COLOR_BGR2GRAY))


def _reorient_pixels(pixels: Array, orientation: int) -> Array:
    """Apply the bits of `orientation`: a transposition (4), then a vertical (2) and a horizontal (1) flip."""
    pixels = cv2.transpose(pixels) if orientation & 4 else pixels
    pixels = cv2.flip(pixels, 0) if orientation & 2 else pixels
    return cv2.flip(pixels, 1) if orientation & 1 else pixels
