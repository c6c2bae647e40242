"""The plan, which describes every synthetic image as a canvas, layers and photometric parameters.

A plan contains every random value, so rendering it is deterministic.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from synth.augmentation.recipe import Recipe
from synth.core.table import Array, Columns, compute_offsets, expand_ranges
from synth.geometry.polygons import is_single_ring
from synth.imaging.pixel_formats import COLOR, PixelFormat

KINDS = ("duplicate", "image", "tiles", "paste")
DUPLICATE, IMAGE, TILES, PASTE = range(4)
PADDING_VALUE = 114  # the grey level that YOLO pads with


@dataclass(frozen=True, eq=False)
class Layers(Columns):
    """A table of source images, each warped into a rectangular window of a canvas.

    Within a canvas, later layers occlude earlier ones.
    """

    canvas: Array  # (n,) canvas index, sorted
    source: Array  # (n,) row in the dataset's images
    matrix: Array  # (n, 2, 3) affine transform from source pixels to canvas pixels
    window: Array  # (n, 4) integer xyxy in canvas pixels
    outline: Array  # (n,) Shapely polygon in canvas pixels that masks a pasted cutout, or None
    edge_sigma: Array  # (n,) Gaussian sigma in canvas pixels that softens the outline; 0 without one

    @classmethod
    def from_windows(cls, source: Array, matrix: Array, window: Array) -> Self:
        """Create layers without outlines, each on a separate canvas."""
        count = len(source)
        return cls(
            canvas=np.arange(count),
            source=source,
            matrix=matrix,
            window=window.astype(np.int64, order="C"),
            outline=np.empty(count, object),
            edge_sigma=np.zeros(count),
        )

    def select_canvases(self, canvas_indices: Array) -> Self:
        """Return the layers of `canvas_indices`, with the canvases renumbered from 0 in that order."""
        canvas, rows = expand_ranges(*np.searchsorted(self.canvas, [canvas_indices, canvas_indices + 1]))
        return replace(self[rows], canvas=canvas)

    def extract_rings(
        self, convert_points: Callable[[Array, Array], Array] = lambda points, _: points
    ) -> list[list[Array] | None]:
        """Return each layer's outline as a list of open (k, 2) rings, or None if it has no outline.

        Coordinates are rounded to 0.001 pixel, then passed to `convert_points(points, layer_indices)`.
        """
        points, layer_indices = shapely.get_coordinates(self.outline, return_index=True)
        points = convert_points(points.round(3), layer_indices)
        point_offsets = compute_offsets(layer_indices, len(self))
        is_simple = is_single_ring(self.outline)
        rings: list[list[Array] | None] = [None] * len(self)
        for row in np.flatnonzero(~shapely.is_missing(self.outline)).tolist():
            starts = point_offsets[row : row + 2].tolist()
            if not is_simple[row]:
                lengths = shapely.get_num_coordinates(shapely.get_rings(shapely.get_parts(self.outline[row])))
                starts = list(accumulate(lengths, initial=starts[0]))
            rings[row] = [points[start : stop - 1] for start, stop in pairwise(starts) if stop > start]
        return rings


@dataclass(frozen=True, eq=False)
class Canvases(Columns):
    """A table with the size and photometric parameters of each synthetic image."""

    kind: Array  # index into KINDS
    size: Array  # (n, 2) width and height in pixels
    shard: Array  # shard index, sorted; the decoded sources of one shard fit in memory together
    blur: Array  # Gaussian sigma in pixels
    noise: Array  # standard deviation in grey levels
    brightness: Array  # offset as a fraction of 255
    contrast: Array  # gain about grey level 128
    seed: Array  # selects the noise, and seeds third-party transforms


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that the renderer needs to produce the synthetic images."""

    root: Path
    source_paths: Array  # (images,) relative to `root`
    source_sizes: Array  # (images, 2) width and height in pixels
    source_max_scales: Array  # (images,) maximum scale over the source's layers; allows reduced-size decoding
    recipe: Recipe
    canvases: Canvases
    layers: Layers
    source_formats: Mapping[int, PixelFormat] = field(default_factory=dict)  # by source, unless 8-bit colour

    def __len__(self) -> int:
        return len(self.canvases)

    def select_canvases(self, canvas_indices: Array) -> Self:
        """Return a plan of `canvas_indices` only. They render to the same bytes as in the full plan."""
        return replace(
            self, canvases=self.canvases[canvas_indices], layers=self.layers.select_canvases(canvas_indices)
        )

    def get_first_sources(self) -> Array:
        """Return the source image index of each canvas's bottom layer."""
        return self.layers.source[np.searchsorted(self.layers.canvas, np.arange(len(self)))]

    def get_source_format(self, source: int) -> PixelFormat:
        """Return the pixel format of image `source`."""
        return self.source_formats.get(source, COLOR)

    def compute_canvas_formats(self) -> list[PixelFormat]:
        """Return each canvas's pixel format: the one that all of its sources have, or else 8-bit colour."""
        if not self.source_formats:
            return [COLOR] * len(self)
        formats = list(map(self.get_source_format, self.layers.source.tolist()))
        layer_ranges = pairwise(compute_offsets(self.layers.canvas, len(self)).tolist())
        return [
            formats[start] if len(set(formats[start:stop])) == 1 else COLOR for start, stop in layer_ranges
        ]
