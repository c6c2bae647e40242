"""A thread-safe cache of decoded source images, which evicts by the plan's known access pattern."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from threading import Lock, get_ident

import numpy as np

from synth.core.errors import DataError
from synth.core.table import Array
from synth.imaging.codec import read_image, select_decoder_reduction
from synth.synthesis.plan import Plan
from synth.synthesis.rendering.planes import Planes, to_source_planes


@dataclass
class _CacheEntry[Decoded]:
    """One source image within one shard. `decoded` is None until it is decoded."""

    remaining_uses: int
    lock: Lock = field(default_factory=Lock)
    decoded: Decoded | None = None


class DecodingCache[Decoded](ABC):
    """Decodes a source at its first use in a shard, and evicts it after its last.

    A source is also evicted when all of its canvases lie outside the range that the threads are rendering.
    For random access, pass `max_pixels`: the oldest sources are then evicted only to stay near that total.
    """

    def __init__(self, plan: Plan, max_pixels: int | None = None) -> None:
        layers = plan.layers
        self._plan = plan
        self._max_pixels = max_pixels
        # A key numbers a distinct (shard, source) pair.
        pairs = plan.canvases.shard[layers.canvas] * len(plan.source_paths) + layers.source
        _, first_layers, self._layer_keys, self._use_counts = np.unique(
            pairs, return_index=True, return_inverse=True, return_counts=True
        )
        self._sources = layers.source[first_layers]
        self._first_canvas = layers.canvas[first_layers]
        self._last_canvas = self._first_canvas.copy()
        np.maximum.at(self._last_canvas, self._layer_keys, layers.canvas)
        self._entries: dict[int, _CacheEntry[Decoded]] = {}
        self._canvas_by_thread: dict[int, int] = {}
        self._lock = Lock()

    def get_source(self, layer_index: int) -> Decoded:
        """Return the decoded source of a layer. It is reduced in size if all of its layers downscale it."""
        key = self._layer_keys.item(layer_index)
        self._canvas_by_thread[get_ident()] = self._plan.layers.canvas.item(layer_index)
        entry = self._entries.get(key) or self._add_entry(key)
        with entry.lock:
            if entry.decoded is None:
                source = self._sources.item(key)
                path = os.path.join(self._plan.root, self._plan.source_paths[source])
                reduction = select_decoder_reduction(self._plan.source_max_scales[source])
                entry.decoded = self._decode_source(source, path, reduction)
            entry.remaining_uses -= 1
            if not entry.remaining_uses:
                self._entries.pop(key, None)
            return entry.decoded

    def _add_entry(self, key: int) -> _CacheEntry[Decoded]:
        """Evict entries as the class describes, then return the entry for `key`."""
        with self._lock:
            keys = np.array(list(self._entries)[::-1], np.int64)  # newest first
            if self._max_pixels is None:
                canvases = list(self._canvas_by_thread.values())
                low, high = min(canvases), max(canvases)
                is_evicted = (self._last_canvas[keys] < low) | (self._first_canvas[keys] > high)
            else:
                pixel_counts = self._plan.source_sizes[self._sources[keys]].prod(axis=1)
                is_evicted = pixel_counts.cumsum() > self._max_pixels
            for evicted_key in keys[is_evicted].tolist():
                self._entries.pop(evicted_key, None)
            return self._entries.setdefault(key, _CacheEntry(self._use_counts.item(key)))

    @abstractmethod
    def _decode_source(self, source: int, path: str, reduction: int) -> Decoded:
        """Decode image `source` from `path`, downscaled by `reduction`."""

    def _validate_size(self, source: int, pixels: Array, reduction: int) -> None:
        """Raise `DataError` unless `pixels` is within one pixel of image `source`'s size ÷ `reduction`."""
        width, height = self._plan.source_sizes[source].tolist()
        decoded_height, decoded_width = pixels.shape[:2]
        if max(abs(width / reduction - decoded_width), abs(height / reduction - decoded_height)) >= 1:
            raise DataError(
                f"{self._plan.source_paths[source]}: the image's size is not the one that its labels were "
                f"checked against: got {decoded_width * reduction}×{decoded_height * reduction}, "
                f"expected {width}×{height}"
            )


class SourceCache(DecodingCache[Planes]):
    """Caches sources as 8-bit luma and chroma planes."""

    def _decode_source(self, source: int, path: str, reduction: int) -> Planes:
        """Decode image `source` from `path` as the trainer would, downscaled by `reduction`."""
        pixels = read_image(path, reduction, False)
        self._validate_size(source, pixels, reduction)
        return to_source_planes(pixels)
