"""Converts pixels and labels to the samples that torchvision's detection models expect."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely

from synth.core.dataset import Dataset, Objects, Task
from synth.core.errors import MissingExtraError
from synth.core.table import Array
from synth.formats.rings import fill_missing_polygons
from synth.geometry.boxes import compute_box_areas
from synth.imaging.codec import read_image

Sample = tuple[Any, dict[str, Any]]  # an image tensor and its target

_SUBPIXEL_BITS = 4
_BOUNDARY_VALUE = 2


def import_torch() -> Any:
    """Return the torch module, or raise `MissingExtraError` if it is not installed."""
    try:
        import torch
    except ImportError as error:
        raise MissingExtraError.from_feature("SyntheticDataset", "train") from error
    return torch


@dataclass(frozen=True)
class OriginalDataset:
    """A map-style dataset of the images of `dataset`, without augmentation."""

    dataset: Dataset

    def __len__(self) -> int:
        """Return the number of images."""
        return len(self.dataset.images)

    def __getitem__(self, index: int) -> Sample:
        """Decode image `index`, and return it with its target."""
        dataset = self.dataset
        index = range(len(self))[index]
        objects = dataset.objects[slice(*dataset.object_offsets[index : index + 2])]
        return build_sample(
            read_image(dataset.root / dataset.images.path[index]), objects, dataset.task, index
        )


def build_sample(bgr: Array, objects: Objects, task: Task, image_id: int) -> Sample:
    """Return a (3, height, width) float32 RGB tensor in [0, 1] and its target, from uint8 BGR pixels.

    This overwrites `bgr`. Labels start at 1, because 0 is the background. Crowds are omitted, because the
    models can't ignore them.
    """
    torch = import_torch()
    objects = objects[~objects.crowd]
    height, width, _ = bgr.shape
    # A channels-first view, because splitting the channels would take longer than the warp.
    image = (cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr) * np.float32(1 / 255)).transpose(2, 0, 1)
    arrays = {
        "boxes": objects.box.astype(np.float32),
        "labels": objects.cls + 1,
        "area": compute_box_areas(objects.box).astype(np.float32),
        "iscrowd": np.zeros(len(objects), np.int64),
    }
    if task == "segment":
        arrays["masks"] = rasterize_masks(objects, width, height)
    if task == "pose":
        arrays["keypoints"] = objects.keypoints.astype(np.float32)
    target = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return torch.from_numpy(image), {**target, "image_id": image_id}


def rasterize_masks(objects: Objects, width: int, height: int) -> Array:
    """Return (n, height, width) uint8 masks of the pixel centres in each polygon, or else in the box."""
    masks = np.zeros((len(objects), height, width), np.uint8)
    polygons = fill_missing_polygons(objects.polygon, objects.box)
    for mask, polygon, box in zip(masks, polygons, objects.box.astype(int).tolist(), strict=True):
        left, top, right, bottom = box
        region = mask[top : bottom + 1, left : right + 1]
        origin_x, origin_y = left + 0.5, top + 0.5
        rings = [
            np.rint((shapely.get_coordinates(ring) - (origin_x, origin_y)) * (1 << _SUBPIXEL_BITS)).astype(
                np.int32
            )
            for ring in shapely.get_rings(shapely.get_parts(polygon))
        ]
        cv2.fillPoly(region, rings, 1, shift=_SUBPIXEL_BITS)
        # OpenCV fills every pixel that an edge crosses, so only those need the slow, exact test.
        cv2.polylines(region, rings, True, _BOUNDARY_VALUE, shift=_SUBPIXEL_BITS)
        y, x = np.divmod(np.flatnonzero(region == _BOUNDARY_VALUE), region.shape[1])
        region[y, x] = shapely.intersects_xy(polygon, x + origin_x, y + origin_y)
    shapely.destroy_prepared(polygons)  # `intersects_xy` attaches an index to each, which would accumulate
    return masks
