"""YOLO's default augmentation for boxes, with mosaic, scale, translation and flips as one warp per tile.

The parameters have the distributions that Ultralytics gives them. It assembles a canvas of twice the side and
warps that; here each source pixel is read once, and written straight into the batch.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import cv2
import numpy as np

from synth.core.table import Array

LabelledImage = tuple[Array, Array]
"""BGR pixels (height, width, 3), and labels (objects, 5) as class and normalized xywh."""

_PADDING_VALUE = 114
_UNSUPPORTED_ARGUMENTS = ("degrees", "shear", "perspective", "cutmix", "copy_paste", "bgr", "augmentations")
# Ultralytics drops a box that ends up thinner, more elongated or less visible than this.
_MIN_SIDE_PIXELS, _MAX_ASPECT_RATIO, _MIN_VISIBILITY = 2, 100, 0.1
_MIXUP_CONCENTRATION = 32.0
# The tiles meet at the mosaic's centre: 1 where a tile lies to the left of it, or above it.
_TILE_QUADRANTS = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])
_HUE_PERIOD = 180
_MAX_HUE_GAIN = 0.4  # a larger shift would overflow eight bits


@dataclass(frozen=True)
class MosaicConfig:
    """The Ultralytics arguments that this module implements, under their own names."""

    imgsz: int
    mosaic: float
    mixup: float
    scale: float
    translate: float
    fliplr: float
    flipud: float
    hsv_h: float
    hsv_s: float
    hsv_v: float

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self | None:
        """Return the config for Ultralytics' `arguments`, or None if they need Ultralytics' own pipeline."""
        values = {field.name: arguments[field.name] for field in fields(cls)}
        is_scalar = all(isinstance(value, int | float) for value in values.values())
        if (
            not is_scalar
            or values["hsv_h"] > _MAX_HUE_GAIN
            or any(map(arguments.get, _UNSUPPORTED_ARGUMENTS))
        ):
            return None
        return cls(**values)


def render_batch(
    config: MosaicConfig,
    load_slot: Callable[[int], LabelledImage],
    slot_count: int,
    first_slots: Array,
    rng: np.random.Generator,
    pixels: Array,
) -> Array:
    """Fill `pixels` (batch, imgsz, imgsz, 3) with augmented RGB images, and return their labels.

    Image `i` shows `first_slots[i]`, and partners drawn from `range(slot_count)`. The labels are float32
    (objects, 6): the image's index, the class and normalized xywh.
    """

    def render_mosaic(first_slot: int, canvas: Array) -> Array:
        """Draw one mosaic or single image on `canvas`, and return its labels."""
        partners = rng.integers(slot_count, size=3 if rng.random() < config.mosaic else 0)
        return _warp_tiles(config, [load_slot(slot) for slot in (first_slot, *partners)], rng, canvas)

    rows = []
    for index, (slot, canvas) in enumerate(zip(first_slots, pixels, strict=True)):
        labels = render_mosaic(slot, canvas)
        if rng.random() < config.mixup:
            overlay = np.empty_like(canvas)
            labels = np.vstack([labels, render_mosaic(int(rng.integers(slot_count)), overlay)])
            ratio = rng.beta(_MIXUP_CONCENTRATION, _MIXUP_CONCENTRATION)
            cv2.addWeighted(canvas, ratio, overlay, 1 - ratio, 0, canvas)
        _jitter_colors(config, rng, canvas)
        rows.append(np.column_stack([np.full(len(labels), index), labels]))
    return np.concatenate(rows, dtype=np.float32)


def _warp_tiles(
    config: MosaicConfig, tiles: list[LabelledImage], rng: np.random.Generator, canvas: Array
) -> Array:
    """Draw one or four `tiles` on `canvas`, and return the labels in view as class and normalized xywh."""
    side = config.imgsz
    sizes: Array = np.array([image.shape[1::-1] for image, _ in tiles])
    # Mosaic coordinates have their origin in the middle of Ultralytics' canvas, which spans -side to side.
    if len(tiles) == 1:
        origins = -sizes / 2
    else:
        origins = np.floor(rng.uniform(-side / 2, side / 2, 2)) - sizes * _TILE_QUADRANTS
    scale = rng.uniform(1 - config.scale, 1 + config.scale)
    scales = np.where(rng.random(2) < (config.fliplr, config.flipud), -scale, scale)
    offset = rng.uniform(0.5 - config.translate, 0.5 + config.translate, 2) * side

    def project_corners(corners: Array) -> Array:
        """Map rectangles (count, 2, 2) from mosaic coordinates to ordered, unclipped canvas coordinates."""
        return np.sort(corners.clip(-side, side) * scales + offset, axis=1)

    windows = project_corners(np.stack([origins, origins + sizes], 1)).round().clip(0, side).astype(int)
    if np.diff(windows, axis=1).prod(2).sum() < side * side:
        canvas.fill(_PADDING_VALUE)
    # OpenCV addresses pixel centres, and labels address pixel edges.
    shifts = (origins + 0.5) * scales + offset - 0.5 - windows[:, 0]
    for (image, _), ((left, top), (right, bottom)), shift in zip(
        tiles, windows.tolist(), shifts, strict=True
    ):
        if right > left and bottom > top:
            matrix = np.array([[scales[0], 0, shift[0]], [0, scales[1], shift[1]]])
            window, size = canvas[top:bottom, left:right], (right - left, bottom - top)
            cv2.warpAffine(image, matrix, size, window, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)

    labels = np.concatenate([tile_labels for _, tile_labels in tiles])
    tile_index = np.repeat(np.arange(len(tiles)), [len(tile_labels) for _, tile_labels in tiles])
    corners = labels[:, None, 1:3] + labels[:, None, 3:] * [[-0.5], [0.5]]
    corners = project_corners(corners * sizes[tile_index, None] + origins[tile_index, None])
    clipped = corners.clip(0, side)
    box_sizes = clipped[:, 1] - clipped[:, 0]
    short_sides = box_sizes.min(1)
    is_kept = (
        (short_sides > _MIN_SIDE_PIXELS)
        & (box_sizes.max(1) < _MAX_ASPECT_RATIO * short_sides)
        & (box_sizes.prod(1) > _MIN_VISIBILITY * (corners[:, 1] - corners[:, 0]).prod(1))
    )
    return np.hstack([labels[:, :1], clipped.mean(1) / side, box_sizes / side])[is_kept]


def _jitter_colors(config: MosaicConfig, rng: np.random.Generator, canvas: Array) -> None:
    """Shift the hue and scale the saturation and value of a BGR `canvas` in place, leaving it as RGB."""
    hue, saturation, value = gains = rng.uniform(-1, 1, 3) * (config.hsv_h, config.hsv_s, config.hsv_v)
    if not gains.any():
        cv2.cvtColor(canvas, cv2.COLOR_BGR2RGB, canvas)
        return
    # Saturating arithmetic is four times as fast as a lookup table, but can only add to the hue. Reading red
    # as blue reverses the hue circle, which makes a negative shift positive.
    hue_shift = math.floor(_HUE_PERIOD * hue)
    to_hsv, to_rgb = (
        (cv2.COLOR_BGR2HSV, cv2.COLOR_HSV2RGB) if hue_shift >= 0 else (cv2.COLOR_RGB2HSV, cv2.COLOR_HSV2BGR)
    )
    # Ultralytics rounds down, and OpenCV to the nearest level.
    matrix = np.column_stack([np.diag([1, 1 + saturation, 1 + value]), (abs(hue_shift), -0.49, -0.49)])
    cv2.cvtColor(canvas, to_hsv, canvas)
    cv2.transform(canvas, matrix, canvas)
    cv2.cvtColor(canvas, to_rgb, canvas)
