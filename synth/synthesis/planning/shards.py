"""Partitions source images into shards that fit in memory, so that the renderer decodes each about once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from synth.core.table import Array, count_previous_occurrences

_SHARD_BYTES = 300 << 20
# Consecutive canvases use sources within about this distance in the source order. That keeps those sources in
# the CPU cache, and lets each be freed soon after it is decoded.
_LOCALITY_WINDOW = 24


@dataclass(frozen=True, eq=False)
class Shards:
    """The shard and the rendering order of every image in the dataset."""

    shard_indices: Array  # (images,) -1 for an image that is not a source
    source_order: Array  # (images,) each image's position in the rendering order

    @classmethod
    def from_images(cls, sizes: Array, images: Array, source_order: Array) -> Self:
        """Split the image indices `images`, in `source_order`, into shards of about equal decoded size."""
        images = images[np.argsort(source_order[images])]
        decoded_bytes = 3 * sizes[images].prod(axis=1)
        total_bytes = max(int(decoded_bytes.sum()), 1)
        shard_count = -(-total_bytes // _SHARD_BYTES)
        shard_indices = np.full(len(sizes), -1)
        shard_indices[images] = (np.cumsum(decoded_bytes) - decoded_bytes) * shard_count // total_bytes
        return cls(shard_indices, source_order)

    def build_queues(self, images: Array, rng: np.random.Generator) -> list[Array]:
        """Return one array of indices into `images` per shard, in source order with a local shuffle."""
        positions = np.unique(self.source_order[images], return_inverse=True)[1]
        jittered = positions + _LOCALITY_WINDOW * rng.random(len(images))
        order = np.lexsort((jittered, self.shard_indices[images]))
        return np.split(order, np.flatnonzero(np.diff(self.shard_indices[images[order]])) + 1)

    def sample_nearby_images(
        self, images: Array, canvas_shards: Array, count: int, rng: np.random.Generator
    ) -> Array:
        """Sample `count` of `images` for each canvas from its shard, as a (canvases, count) array.

        The canvases of a shard advance through its source order, so consecutive ones get nearby images.
        """
        images = images[self.shard_indices[images] >= 0]
        images = images[np.argsort(self.source_order[images])]
        starts = np.searchsorted(self.shard_indices[images], canvas_shards, "left")
        lengths = np.searchsorted(self.shard_indices[images], canvas_shards, "right") - starts
        canvas_counts = np.bincount(canvas_shards)[canvas_shards]
        centres = (
            (count_previous_occurrences(canvas_shards) + rng.random(len(canvas_shards)))
            / canvas_counts
            * lengths
        )
        jitter = _LOCALITY_WINDOW * rng.uniform(-1, 1, (count, len(canvas_shards)))
        positions = np.floor(centres + jitter).astype(np.int64)
        return images[starts + positions % lengths].T
