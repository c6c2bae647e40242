"""Renders thumbnails for HTML reports. Labels are SVG overlays, so that a reader can hide them."""

from base64 import b64encode
from dataclasses import dataclass

import numpy as np

from synth.core.table import Array
from synth.geometry.boxes import compute_box_areas, compute_box_sizes, compute_intersection_areas
from synth.imaging.codec import encode_jpeg
from synth.report.overlays import LabelledImage, Viewport

_MAX_SIZE = (320, 320)
_JPEG_QUALITY = 72
_MIN_OBJECT_SIZE = 10  # in thumbnail pixels; a smaller object is shown in a crop
_MAX_LABELS = 300


@dataclass(frozen=True)
class Overlay:
    """Holds one class's labels on a thumbnail, as SVG path data."""

    cls: int
    outlines: str
    crowds: str
    keypoints: str


@dataclass(frozen=True)
class Thumbnail:
    """Holds a downscaled JPEG and its label overlays, for embedding in HTML."""

    path: str
    role: str  # "original", the synthesis method, or the split name
    is_detail: bool  # True for a crop
    width: int
    height: int
    jpeg: str  # base64
    overlays: list[Overlay]


def render_thumbnail(image: LabelledImage, role: str, focus_box: Array) -> Thumbnail:
    """Return a thumbnail of the image, cropped around `focus_box` (xyxy) if that box would be too small.

    At most 300 labels are drawn.
    """
    viewport = Viewport(image, _MAX_SIZE, _compute_detail_crop(image, focus_box))
    objects = image.objects[compute_intersection_areas(image.objects.box, viewport.crop_box) > 0][
        -_MAX_LABELS:
    ]
    overlays = []
    for cls in np.unique(objects.cls).tolist():
        instances = objects[(objects.cls == cls) & ~objects.crowd]
        crowds = objects[(objects.cls == cls) & objects.crowd]
        keypoint_path = "".join(
            f"M{x:.1f} {y:.1f}h0" for x, y in viewport.get_keypoints(instances)[0].tolist()
        )
        instance_path = _build_svg_path(viewport.get_outlines(instances))
        crowd_path = _build_svg_path(viewport.get_outlines(crowds))
        overlays.append(Overlay(cls, instance_path, crowd_path, keypoint_path))
    jpeg = b64encode(encode_jpeg(viewport.render_pixels(), _JPEG_QUALITY)).decode()
    is_detail = bool((compute_box_sizes(viewport.crop_box) < image.size).any())
    width, height = viewport.size.tolist()
    return Thumbnail(image.path, role, is_detail, width, height, jpeg, overlays)


def _compute_detail_crop(image: LabelledImage, focus_box: Array) -> Array | None:
    """Return an xyxy crop in image pixels that magnifies `focus_box`, or None if no crop is needed."""
    object_size = np.sqrt(compute_box_areas(focus_box))
    long_side = image.size.max()
    if object_size * _MAX_SIZE[0] / long_side >= _MIN_OBJECT_SIZE or long_side <= _MAX_SIZE[0]:
        return None
    crop_fraction = max(object_size * _MAX_SIZE[0] / (2 * _MIN_OBJECT_SIZE), _MAX_SIZE[0]) / long_side
    crop_size = np.maximum(np.rint(image.size * crop_fraction), 1)
    top_left = np.rint((focus_box[:2] + focus_box[2:] - crop_size) / 2).clip(0, image.size - crop_size)
    return np.concatenate([top_left, top_left + crop_size])


def _build_svg_path(rings: list[Array]) -> str:
    """Return SVG path data with one closed subpath for each ring of shape (vertices, 2)."""
    return "".join(f"M{' '.join(map(str, ring.ravel().round(1).tolist()))}Z" for ring in rings)
