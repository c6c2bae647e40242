"""Defines the labelled images, viewports and class colours that contact sheets and HTML reports share."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import cv2
import numpy as np
import shapely

from synth.core.dataset import Dataset, Objects
from synth.core.table import Array
from synth.geometry.boxes import compute_box_sizes
from synth.imaging.codec import read_image, select_decoder_reduction

Colour = tuple[int, int, int]  # red, green, blue

# Bright enough to show on photographs, and to carry black text.
_PALETTE = (
    0xFF5A5F, 0x22D36B, 0x38A8FF, 0xFFD21F, 0xE266FF, 0x19E3DC,
    0xFF9124, 0xB4F03A, 0xFF8FC7, 0x9D95FF, 0xC9A36B, 0xA5F5CF,
)  # fmt: skip
_GOLDEN_ANGLE = 0.381966  # as a fraction of the hue circle; keeps the hues of consecutive classes far apart
_SIMPLIFY_TOLERANCE = 0.3  # in viewport pixels


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """Holds an image's path, size and objects, and a function that decodes its pixels on demand."""

    path: str
    size: Array  # width and height
    objects: Objects
    decode: Callable[[int], Array]  # returns BGR (height, width, 3), optionally downscaled by its argument

    @classmethod
    def from_dataset(cls, dataset: Dataset, image_index: int) -> Self:
        """Return the image at `image_index` of `dataset` with its objects, without decoding it."""
        path = dataset.images.path[image_index]
        start, stop = dataset.object_offsets[image_index : image_index + 2]
        decode = partial(read_image, dataset.root / path)
        return cls(path, dataset.images.size[image_index], dataset.objects[start:stop], decode)


class Viewport:
    """Maps an image, or a crop of it, to a display size with the same aspect ratio."""

    def __init__(
        self, image: LabelledImage, max_size: tuple[int, int], crop_box: Array | None = None
    ) -> None:
        """Fit `crop_box` (xyxy in image pixels; the whole image if None) into `max_size` (width, height)."""
        self.image = image
        self.crop_box = np.array([0, 0, *image.size]) if crop_box is None else crop_box
        crop_size = compute_box_sizes(self.crop_box)
        self.size = np.maximum(np.rint(crop_size * (max_size / crop_size).min()), 1).astype(int)
        self.scale = self.size / crop_size

    def render_pixels(self) -> Array:
        """Decode, crop and resize the image. Return BGR pixels of shape (height, width, 3)."""
        decoded = self.image.decode(select_decoder_reduction(self.scale.max()))
        corners = self.crop_box.reshape(2, 2) * decoded.shape[1::-1] / self.image.size
        (left, top), (right, bottom) = np.rint(corners).astype(int)
        cropped = decoded[top : max(bottom, top + 1), left : max(right, left + 1)]
        # Area interpolation is slow, and only needed where bilinear sampling would skip pixels.
        interpolation = cv2.INTER_AREA if cropped.shape[1] >= 2 * self.size[0] else cv2.INTER_LINEAR
        return cv2.resize(cropped, self.size.tolist(), interpolation=interpolation)

    def transform_points(self, points: Array) -> Array:
        """Convert points of shape (..., 2) from image pixels to viewport pixels."""
        return (points - self.crop_box[:2]) * self.scale

    def get_outlines(self, objects: Objects) -> list[Array]:
        """Return the objects' outlines as arrays of shape (vertices, 2), in viewport pixels.

        A polygon contributes each of its rings, and an object without a polygon contributes its box.
        """
        is_box_only = shapely.is_missing(objects.polygon)
        outlines = list(self.transform_points(get_box_corners(objects.box[is_box_only])))
        if not is_box_only.all():
            shapes = shapely.transform(objects.polygon[~is_box_only], self.transform_points)
            parts = shapely.get_parts(shapely.simplify(shapes, _SIMPLIFY_TOLERANCE))
            outlines += [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(parts)]
        return outlines

    def get_keypoints(self, objects: Objects) -> tuple[Array, Array]:
        """Return the labelled keypoints (points, 2) in viewport pixels, and a visibility mask."""
        points = objects.keypoints[objects.keypoints[..., 2] > 0]
        return self.transform_points(points[:, :2]), points[:, 2] > 1


def get_box_corners(boxes: Array) -> Array:
    """Convert xyxy boxes (..., 4) to their corners (..., 4, 2), clockwise from the top left."""
    return boxes[..., [[0, 1], [2, 1], [2, 3], [0, 3]]]


def get_class_colour(cls: int) -> Colour:
    """Return the RGB display colour of class ID `cls`, with channels from 0 to 255."""
    if cls < len(_PALETTE):
        red, green, blue = _PALETTE[cls].to_bytes(3, "big")
    else:
        channels = colorsys.hls_to_rgb(cls * _GOLDEN_ANGLE % 1, 0.55 + 0.1 * (cls % 3), 0.9)
        red, green, blue = (round(255 * channel) for channel in channels)
    return red, green, blue
