"""Renders the canvases that JPEG can't store, band by band and at the bit depth of their sources.

Padding, brightness, contrast and noise are defined on 256 grey levels. Above 8 bits, those levels span the
values that a canvas's sources use, which for a thermal camera is a few percent of the 16-bit range.
"""

import cv2
import numpy as np

from synth.core.table import Array
from synth.imaging.bands import read_bands
from synth.imaging.codec import compute_value_range
from synth.synthesis.plan import PADDING_VALUE, Plan
from synth.synthesis.rendering.blending import rasterize_alpha_masks
from synth.synthesis.rendering.source_cache import DecodingCache

BandSource = tuple[list[Array], Array]  # (height, width) bands, and their (bands, 2) value ranges


class _BandCache(DecodingCache[BandSource]):
    """Caches the bands of sources, with their value ranges."""

    def _decode_source(self, source: int, path: str, reduction: int) -> BandSource:
        """Decode image `source` from `path`, downscaled by `reduction`."""
        bands = read_bands(path, self._plan.get_source_format(source), reduction)
        self._validate_size(source, bands[0], reduction)
        return bands, np.array([compute_value_range(band) for band in bands])


class BandRenderer:
    """Renders canvases of one plan whose sources have one pixel format. It is thread-safe."""

    def __init__(self, plan: Plan, rings: list[list[Array] | None]) -> None:
        """Prepare to render `plan`, whose layers have the fixed-point outlines `rings`."""
        self._plan = plan
        self._cache = _BandCache(plan)
        self._rings = rings
        noise_step = plan.recipe.get_step("noise")
        self._has_noise_per_band = bool(noise_step and noise_step.per_channel)

    def render_bands(self, index: int, dtype: str) -> Array:
        """Render canvas `index` as a (bands, height, width) array of `dtype`."""
        layer_indices = range(*np.searchsorted(self._plan.layers.canvas, [index, index + 1]))
        sources = [self._cache.get_source(layer_index) for layer_index in layer_indices]
        value_ranges = np.array([value_range for _, value_range in sources])
        low = value_ranges[..., 0].min(axis=0)
        level_size = (value_ranges[..., 1].max(axis=0) - low) / 255
        padding = low + PADDING_VALUE * level_size
        width, height = self._plan.canvases.size[index]
        canvas = np.empty((len(low), height, width), np.promote_types(dtype, np.float32))
        canvas[:] = padding[:, None, None]
        for layer_index, (bands, _) in zip(layer_indices, sources, strict=True):
            self._draw_layer(layer_index, bands, padding, canvas)
        self._apply_pixel_steps(index, low, level_size, canvas)
        if np.issubdtype(dtype, np.integer):
            np.rint(canvas, out=canvas).clip(np.iinfo(dtype).min, np.iinfo(dtype).max, out=canvas)
        return canvas.astype(dtype)

    def _draw_layer(self, layer_index: int, bands: list[Array], padding: Array, canvas: Array) -> None:
        """Warp a layer's `bands` into its window of `canvas`, over the (bands,) `padding` values."""
        layers = self._plan.layers
        window = left, top, right, bottom = layers.window[layer_index].tolist()
        rings = self._rings[layer_index]
        if rings == [] or right <= left or bottom <= top:
            return
        scale = self._plan.source_sizes[layers.source[layer_index]] / bands[0].shape[::-1]
        matrix = layers.matrix[layer_index] * [*scale, 1]
        # OpenCV puts pixel centres on integer coordinates.
        matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - (left + 0.5, top + 0.5)
        size = right - left, bottom - top
        warped = np.array(
            [
                cv2.warpAffine(band, matrix, size, flags=cv2.INTER_LINEAR, borderValue=value)
                for band, value in zip(bands, padding.tolist(), strict=True)
            ]
        )
        view = canvas[:, top:bottom, left:right]
        if rings is None:
            view[:] = warped
        else:
            alpha = rasterize_alpha_masks(rings, window, [0, 0, 0, 0], layers.edge_sigma.item(layer_index))[0]
            np.add(view, (warped - view) * (alpha / np.float32(255)), out=view, where=alpha > 0)

    def _apply_pixel_steps(self, index: int, low: Array, level_size: Array, canvas: Array) -> None:
        """Apply blur, contrast, brightness and noise in place, with `low` as each band's grey level 0."""
        canvases = self._plan.canvases
        blur, contrast, noise = (
            column.item(index) for column in (canvases.blur, canvases.contrast, canvases.noise)
        )
        shift = (low + 128 * level_size) * (1 - contrast) + 255 * level_size * canvases.brightness[index]
        for band_index, band in enumerate(canvas):
            if blur:
                cv2.GaussianBlur(band, (0, 0), blur, dst=band)
            band *= contrast
            band += shift.item(band_index)
            if noise:
                rng = np.random.default_rng([canvases.seed[index], band_index * self._has_noise_per_band])
                band += noise * level_size.item(band_index) * rng.standard_normal(band.shape, np.float32)
