"""Greedy guillotine packing of shrinkable rectangles into equal canvases.

Several canvases are open at once, so that one NumPy call scores the rectangles for all of them.
"""

from collections import Counter
from heapq import heappop, heappush
from itertools import chain

import numpy as np

from synth.core.table import Array

# Negated area (so that the heap yields the largest first), x, y, width and height.
_FreeRegion = tuple[int, int, int, int, int]
_POOL_SIZE = 384  # rectangles scored for each free region
_MAX_OPEN_CANVASES = 32
# Remaining rectangle area per open canvas, in canvas areas. Fewer stay open near the end, so that they fill.
_RESERVE_FACTOR = 6
_WASTE_WEIGHT = 3
# Area is rewarded only up to this multiple of the mean area per object. Otherwise small rectangles would be
# left for last, and would reach a canvas's object limit long before they fill its area.
_MAX_AREA_FACTOR = 1.6
# Multiplies the squared fraction of the remaining canvases that an object's copies need. Without it, copies
# that fit badly would be left for last, each on an almost empty canvas.
_URGENCY_WEIGHT = 20
_NO_FIT_SCORE = np.float32(-1e30)


def pack_rectangles(
    min_sizes: Array, max_sizes: Array, objects: list[list[int]], canvas_size: Array, max_objects: int
) -> Array:
    """Pack rectangles into canvases, roughly in input order, with at most `max_objects` objects on each.

    `min_sizes` and `max_sizes` are (n, 2) widths and heights in pixels. `objects` lists the object IDs of
    each rectangle, and no canvas gets an ID twice. Return an (n, 6) table of canvas index, rectangle index,
    x, y, width and height, sorted by canvas.
    """
    pool = _RectanglePool(min_sizes, max_sizes, objects, canvas_size, max_objects)
    canvas_width, canvas_height = canvas_size.tolist()
    reserve_area = _RESERVE_FACTOR * canvas_width * canvas_height
    placements: list[tuple[int, ...]] = []
    canvases: list[_OpenCanvas] = []
    canvas_count = 0
    while pool.remaining_count:
        open_count = min(1 + pool.remaining_count * pool.mean_area // reserve_area, _MAX_OPEN_CANVASES)
        while len(canvases) < open_count:
            canvases.append(_OpenCanvas(canvas_count, canvas_width, canvas_height, max_objects))
            canvas_count += 1
        regions = [heappop(canvas.free_regions) for canvas in canvases]
        capacities = [
            (*region[3:], canvas.object_capacity) for canvas, region in zip(canvases, regions, strict=True)
        ]
        fits = pool.pop_best_fits(np.array(capacities, np.float32), [canvas.objects for canvas in canvases])
        for row, rectangle, width, height in fits:
            canvas, region = canvases[row], regions[row]
            placements.append((canvas.index, rectangle, region[1], region[2], width, height))
            canvas.objects.update(objects[rectangle])
            canvas.object_capacity -= len(objects[rectangle])
            canvas.split_region(region, width, height, pool.min_size)
        canvases = [canvas for canvas in canvases if canvas.free_regions and canvas.object_capacity]
    table = np.array(placements)
    table[:, 0] = np.unique(table[:, 0], return_inverse=True)[1]
    return table[np.argsort(table[:, 0], kind="stable")]


class _OpenCanvas:
    """A partly filled canvas, with a heap of its free regions."""

    def __init__(self, index: int, width: int, height: int, object_capacity: int) -> None:
        self.index = index
        self.object_capacity = object_capacity
        self.objects: set[int] = set()
        self.free_regions: list[_FreeRegion] = [(0, 0, 0, width, height)]

    def split_region(
        self, region: _FreeRegion, used_width: int, used_height: int, min_size: list[int]
    ) -> None:
        """Occupy the top left of `region`, and keep the right and bottom remainders that reach `min_size`."""
        _, x, y, width, height = region
        right_width = width - used_width
        bottom_height = height - used_height
        if right_width > bottom_height:
            right_height, bottom_width = height, used_width
        else:
            right_height, bottom_width = used_height, width
        if right_width >= min_size[0] and right_height >= min_size[1]:
            area = right_width * right_height
            heappush(self.free_regions, (-area, x + used_width, y, right_width, right_height))
        if bottom_width >= min_size[0] and bottom_height >= min_size[1]:
            area = bottom_width * bottom_height
            heappush(self.free_regions, (-area, x, y + used_height, bottom_width, bottom_height))


class _RectanglePool:
    """A fixed number of slots that hold the next unplaced rectangles, refilled in input order."""

    def __init__(
        self,
        min_sizes: Array,
        max_sizes: Array,
        objects: list[list[int]],
        canvas_size: Array,
        max_objects: int,
    ) -> None:
        self._objects = objects
        # A rectangle's key is its most repeated object. The sentinel has a key of its own.
        use_counts = Counter(chain.from_iterable(objects))
        keys = [max(ids, key=use_counts.__getitem__) for ids in objects]
        _, self._keys, self._remaining_copies = np.unique(
            [*keys, -1], return_inverse=True, return_counts=True
        )
        self._canvas_area = int(canvas_size.prod())
        object_counts = np.array([len(ids) for ids in objects])
        max_areas = max_sizes.prod(axis=1)
        rewarded_areas = _MAX_AREA_FACTOR * max_areas.sum() / object_counts.sum() * object_counts
        # Rows: 0-1 minimum size, 2 object count, 3-4 maximum size, 5 inverse area, 6 rewarded area.
        features = np.vstack([min_sizes.T, object_counts, max_sizes.T, 1 / max_areas, rewarded_areas])
        # The last column is a sentinel that fits nowhere. It fills the slots once the input is exhausted.
        self._features = np.column_stack([features, [np.inf, 0, 0, 0, 0, 0, 0]]).astype(np.float32)
        self._slot_rectangles = np.arange(min(_POOL_SIZE, len(min_sizes)))
        self._slot_features = self._features[:, self._slot_rectangles].copy(order="C")
        self._next_rectangle = len(self._slot_rectangles)
        self._max_objects = max_objects
        # A remainder that is too narrow for 85% of the rectangles counts as waste.
        self._waste_threshold = np.quantile(min_sizes, 0.15, axis=0).astype(np.float32)[:, None, None]
        self.remaining_count = len(min_sizes)
        self.mean_area = int(max_areas.mean())
        self.min_size: list[int] = min_sizes.min(axis=0).tolist()

    def pop_best_fits(self, capacities: Array, used_objects: list[set[int]]) -> list[list[int]]:
        """Remove the best rectangle for each (width, height, object capacity) row of `capacities`.

        A rectangle must have none of its row's `used_objects`. Return `[row, rectangle index, width, height]`
        for each row that a rectangle fits.
        """
        scores = self._score_fits(capacities.T[:, :, None])
        keys = self._keys[self._slot_rectangles]
        remaining_canvases = 1 + self.remaining_count * self.mean_area / self._canvas_area
        urgencies = np.minimum(self._remaining_copies[keys] / remaining_canvases, 1)
        scores += (_URGENCY_WEIGHT * self.mean_area * urgencies**2).astype(np.float32)
        matches = []
        for row in np.flatnonzero(scores.max(axis=1) > _NO_FIT_SCORE).tolist():
            row_scores = scores[row]
            while row_scores.item(slot := row_scores.argmax()) > _NO_FIT_SCORE:
                if used_objects[row].isdisjoint(self._objects[self._slot_rectangles.item(slot)]):
                    scores[:, slot] = _NO_FIT_SCORE
                    matches.append((row, slot))
                    break
                # Copies of one source have nearly the same objects, so reject them together.
                row_scores[keys == keys[slot]] = _NO_FIT_SCORE
        rows, slots = np.array(matches, np.int64).reshape(-1, 2).T
        sizes = np.minimum(self._slot_features[3:5, slots], capacities[rows, :2].T)
        fits = np.vstack([rows, self._slot_rectangles[slots], sizes])

        np.subtract.at(self._remaining_copies, keys[slots], 1)
        sentinel = self._features.shape[1] - 1
        self._slot_rectangles[slots] = np.minimum(self._next_rectangle + np.arange(len(slots)), sentinel)
        self._slot_features[:, slots] = self._features[:, self._slot_rectangles[slots]]
        self._next_rectangle += len(slots)
        self.remaining_count -= len(slots)
        return fits.astype(np.int64).T.tolist()

    def _score_fits(self, capacities: Array) -> Array:
        """Return (regions, slots) scores, higher for a better fit, from (3, regions, 1) `capacities`.

            score = area * (min(area, rewarded_area) / max_area + 1 / 25) - 3 * wasted_area

        `area` is the rectangle's after shrinking to fit, so the score favours those that shrink least.
        """
        features = self._slot_features[:, None]
        size = np.minimum(features[3:5], capacities[:2])
        waste = capacities[:2] - size
        waste *= waste < self._waste_threshold
        waste *= size[::-1]
        area = size[0] * size[1]
        scores = area * (np.minimum(area, features[6]) * features[5] + 1 / 25)
        # An empty canvas ignores waste. Otherwise badly fitting rectangles would be left for last, when no
        # small ones remain to fill their gaps.
        scores -= (waste[0] + waste[1]) * (np.float32(_WASTE_WEIGHT) * (capacities[2] < self._max_objects))
        exceeds = features[:3] > capacities
        return scores + _NO_FIT_SCORE * (exceeds[0] | exceeds[1] | exceeds[2])
