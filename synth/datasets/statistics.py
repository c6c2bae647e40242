"""Statistics of object sizes.

An object's size is the square root of its box area in pixels, with the image's long side scaled to 640.
"""

import numpy as np

from synth.core.dataset import Dataset
from synth.core.table import Array
from synth.geometry.boxes import compute_box_areas

LONG_SIDE = 640
SIZE_EDGES = 2.5 * 2 ** (np.arange(17) / 2)  # half-octaves, up to the whole image


def compute_sizes_by_class(dataset: Dataset, split: int | None = None) -> list[Array]:
    """Return one (objects,) array of object sizes per class, for `split` or for all splits if None."""
    objects = dataset.objects
    rows = np.flatnonzero(dataset.get_counted_mask(split))
    rows = rows[np.argsort(objects.cls[rows])]
    size = (
        np.sqrt(compute_box_areas(objects.box[rows]))
        * LONG_SIDE
        / dataset.images.size.max(axis=1)[objects.image[rows]]
    )
    return np.split(size, np.cumsum(dataset.count_objects(split)))[:-1]


def compute_size_histogram(sizes: Array) -> list[int]:
    """Return the object count in each bin of `SIZE_EDGES`. Sizes out of range count in the end bins."""
    return np.histogram(sizes.clip(SIZE_EDGES[0], SIZE_EDGES[-1]), SIZE_EDGES)[0].tolist()
