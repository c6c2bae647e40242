"""Renders one canvas: an affine warp per layer, then the photometric transforms."""

from threading import local

import cv2
import numpy as np

from synth.augmentation.recipe import Step
from synth.core.table import Array, compute_offsets
from synth.geometry.boxes import compute_determinants, transform_boxes
from synth.imaging.bands import encode_bands
from synth.imaging.codec import decode_image, encode_grayscale_jpeg, encode_jpeg
from synth.imaging.pixel_formats import COLOR, GRAYSCALE
from synth.synthesis.plan import PADDING_VALUE, Layers, Plan
from synth.synthesis.rendering.bands import BandRenderer
from synth.synthesis.rendering.blending import blend_cutout, compute_fixed_point_rings, rasterize_alpha_masks
from synth.synthesis.rendering.photometric import apply_blur, apply_contrast_and_noise
from synth.synthesis.rendering.planes import NEUTRAL_CHROMA, Planes, to_bgr, to_jpeg
from synth.synthesis.rendering.source_cache import SourceCache

_CACHE_LINE_BYTES = 64
_NARROW_REGION_THRESHOLD = 400  # pixels
# A source has twice the canvas's chroma resolution, so nearest-neighbour sampling suffices up to this scale.
_MAX_NEAREST_SCALE = 1.25
_NEUTRAL_CHROMA_PAIR = NEUTRAL_CHROMA * 0x101  # Cr and Cb as one uint16


class CanvasRenderer:
    """Renders the canvases of one plan. It is thread-safe."""

    def __init__(self, plan: Plan, max_cached_pixels: int | None = None) -> None:
        """Prepare to render in order or, with a limit on the cached source pixels, in any order."""
        layers = plan.layers
        self._plan = plan
        self._cache = SourceCache(plan, max_cached_pixels)
        self._layer_offsets = compute_offsets(layers.canvas, len(plan)).tolist()
        self._thread_state = local()
        self._pipelines = plan.recipe.build_pipelines()
        self._noise_step = plan.recipe.get_step("noise") or Step()
        # A 2×2 chroma block that two windows share belongs to the one that contains its top-left pixel.
        windows = np.stack([layers.window, (layers.window + 1) // 2], axis=1)
        self._matrices = _to_opencv_matrices(layers.matrix, windows)
        # Per layer: the luma window, the chroma window and the source bounds.
        self._boxes = np.hstack([windows.reshape(-1, 8), _compute_source_bounds(layers)]).reshape(-1, 3, 4)
        self._scales = np.sqrt(np.abs(compute_determinants(layers.matrix)))
        self._rings = compute_fixed_point_rings(layers)
        self._formats = plan.compute_canvas_formats()
        self._band_renderer = (
            BandRenderer(plan, self._rings) if set(self._formats) - {COLOR, GRAYSCALE} else None
        )

    def render_file(self, index: int) -> bytes:
        """Render canvas `index` and encode it in the file type of its pixel format."""
        pixel_format = self._formats[index]
        if pixel_format == COLOR:
            if self._pipelines:
                return encode_jpeg(self.render_canvas(index))
            return to_jpeg(self._render_planes(index))
        if self._band_renderer and pixel_format != GRAYSCALE:
            return encode_bands(self._band_renderer.render_bands(index, pixel_format.dtype), pixel_format)
        if self._pipelines:
            return encode_grayscale_jpeg(cv2.cvtColor(self.render_canvas(index), cv2.COLOR_BGR2GRAY))
        return encode_grayscale_jpeg(self._render_planes(index)[0])

    def render_canvas(self, index: int) -> Array:
        """Render canvas `index` as a (height, width, 3) uint8 BGR image, including third-party transforms.

        Another pixel format is converted as `read_image` would convert the written file.
        """
        if self._formats[index] not in (COLOR, GRAYSCALE):
            return decode_image(self.render_file(index), f"synthetic image {index}")
        pixels = to_bgr(self._render_planes(index))
        seed = int(self._plan.canvases.seed[index])
        return self._pipelines.apply_pixel_steps(pixels, seed) if self._pipelines else pixels

    def _render_planes(self, index: int) -> Planes:
        """Render canvas `index` into this thread's buffers, which its next call overwrites."""
        canvases = self._plan.canvases
        planes, scratch_buffers = self._get_buffers(*canvases.size[index].tolist())
        self._draw_layers(index, planes)
        planes = apply_blur(planes, canvases.blur.item(index), scratch_buffers)
        apply_contrast_and_noise(
            planes,
            contrast=canvases.contrast.item(index),
            brightness=canvases.brightness.item(index),
            noise_sigma=canvases.noise.item(index),
            per_channel=self._noise_step.per_channel,
            seed=canvases.seed.item(index),
        )
        return planes

    def _draw_layers(self, index: int, planes: Planes) -> None:
        """Draw the layers of canvas `index` into `planes`, over padding unless the first covers it all."""
        luma, chroma = planes
        layer_indices = range(*self._layer_offsets[index : index + 2])
        if self._plan.layers.window[layer_indices[0]].tolist() != [0, 0, *luma.shape[::-1]]:
            luma.fill(PADDING_VALUE)
            chroma.fill(NEUTRAL_CHROMA)
        for layer_index in layer_indices:
            self._draw_layer(layer_index, planes)

    def _draw_layer(self, layer_index: int, planes: Planes) -> None:
        """Warp one layer's source into its window of `planes`, blending it if it has an outline."""
        source_planes = self._cache.get_source(layer_index)
        matrices = self._matrices[layer_index]
        scale = self._scales.item(layer_index)
        rings = self._rings[layer_index]
        window, chroma_window, source_bounds = self._boxes[layer_index].tolist()
        width, height = self._plan.source_sizes[self._plan.layers.source.item(layer_index)].tolist()
        decoded_height, decoded_width = source_planes[0].shape
        if (width, height) != (decoded_width, decoded_height):
            scale_x, scale_y = width / decoded_width, height / decoded_height
            matrices = _adjust_for_reduced_source(matrices, scale_x, scale_y)
            scale *= scale_x
            source_bounds = [int(edge / scale_x) for edge in source_bounds]

        views = (
            planes[0][window[1] : window[3], window[0] : window[2]],
            planes[1][chroma_window[1] : chroma_window[3], chroma_window[0] : chroma_window[2]],
        )
        if rings is None:
            _warp_planes(source_planes, source_bounds, matrices, scale, views)
        elif rings and views[0].size:
            cutout = np.empty_like(views[0]), np.empty_like(views[1])
            _warp_planes(source_planes, source_bounds, matrices, scale, cutout)
            sigma = self._plan.layers.edge_sigma.item(layer_index)
            blend_cutout(views, cutout, rasterize_alpha_masks(rings, window, chroma_window, sigma))

    def _get_buffers(self, width: int, height: int) -> tuple[Planes, Planes]:
        """Return this thread's two sets of uninitialised planes for a canvas of this size."""
        # They are reused, because page faults on new memory cost as much as a warp.
        state = self._thread_state
        if getattr(state, "size", None) != (width, height):
            state.size = width, height
            state.buffers = _allocate_planes(width, height), _allocate_planes(width, height)
        return state.buffers


def _allocate_planes(width: int, height: int) -> Planes:
    """Return uninitialised 4:2:0 planes for an image of `width` by `height` pixels."""
    chroma_shape = (height + 1) // 2, (width + 1) // 2, 2
    return np.empty((height, width), np.uint8), np.empty(chroma_shape, np.uint8)


def _warp_planes(
    source: Planes, source_bounds: list[int], matrices: Array, scale: float, destination: Planes
) -> None:
    """Warp `source` into `destination`, using the (2, 2, 3) luma and chroma `matrices`."""
    luma, chroma = destination
    if luma.size:
        _prefetch_region(source[0], *source_bounds)
        cv2.warpAffine(
            source[0], matrices[0], luma.shape[::-1], luma, cv2.INTER_LINEAR, borderValue=PADDING_VALUE
        )
    if not chroma.size:
        return
    size = chroma.shape[1::-1]
    _prefetch_region(source[1][..., 0], *source_bounds)
    if scale <= _MAX_NEAREST_SCALE:
        # OpenCV warps one uint16 channel several times as fast as two uint8 channels.
        source_pairs, pairs = source[1].view(np.uint16), chroma.view(np.uint16)
        cv2.warpAffine(
            source_pairs, matrices[1], size, pairs, cv2.INTER_NEAREST, borderValue=_NEUTRAL_CHROMA_PAIR
        )
    else:
        border_value = NEUTRAL_CHROMA, NEUTRAL_CHROMA
        cv2.warpAffine(source[1], matrices[1], size, chroma, cv2.INTER_LINEAR, borderValue=border_value)


def _to_opencv_matrices(matrices: Array, windows: Array) -> Array:
    """Convert (n, 2, 3) canvas matrices to (n, 2, 2, 3) luma and chroma matrices for `cv2.warpAffine`.

    OpenCV puts sample centres on integer coordinates. Each warp's origin is a corner in (n, 2, 4) `windows`.
    """
    converted = np.stack([matrices, matrices / 2], axis=1)
    # Only luma needs the half-pixel shift: a source's chroma samples lie on pixel corners.
    converted[:, 0, :, 2] += matrices[:, :, :2].sum(axis=2) / 2
    converted[..., 2] -= windows[..., :2] + 0.5
    return converted


def _adjust_for_reduced_source(matrices: Array, scale_x: float, scale_y: float) -> Array:
    """Adapt luma and chroma `matrices` to a source that was decoded smaller by `scale_x` and `scale_y`."""
    return matrices @ [
        [[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]],
        [[scale_x, 0, 0], [0, scale_y, 0], [0, 0, 1]],
    ]


def _compute_source_bounds(layers: Layers) -> Array:
    """Return the (n, 4) xyxy region, in source pixels, that each layer reads."""
    inverse_linear = np.linalg.inv(layers.matrix[:, :, :2])
    inverse = np.concatenate([inverse_linear, -inverse_linear @ layers.matrix[:, :, 2:]], axis=2)
    return transform_boxes(layers.window, inverse, 1).clip(0).astype(np.int64)


def _prefetch_region(plane: Array, left: int, top: int, right: int, bottom: int) -> None:
    """Load a region of `plane` into the CPU cache. A rotated warp reads uncached memory slowly."""
    step = _CACHE_LINE_BYTES // plane.strides[1]
    # NumPy has an overhead per inner loop, so a narrow region is read column by column.
    is_narrow = right - left < _NARROW_REGION_THRESHOLD
    plane[top : bottom + 2, left : right + step : step].copy("F" if is_narrow else "C")
