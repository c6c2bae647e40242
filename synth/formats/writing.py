"""Provide the helpers that the format writers share."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import orjson

from synth.core.dataset import SPLITS, Dataset, Objects
from synth.core.files import write_file
from synth.core.findings import Finding
from synth.core.table import Array

_GEOMETRY_NAMES = {"segment": "polygons", "obb": "oriented boxes", "pose": "keypoints"}


def compute_split_masks(dataset: Dataset) -> dict[str, Array]:
    """Map the name of each `images/SPLIT` directory to an (image_count,) mask of the images in it."""
    directories = np.array([path.split("/", 2)[1] for path in dataset.images.path], object)
    present = set(directories)
    ordered_names = dict.fromkeys([*SPLITS, *sorted(present)])
    return {name: directories == name for name in ordered_names if name in present}


def drop_unwritten_polygons(dataset: Dataset) -> Objects:
    """Return the objects without the polygons that a detect dataset keeps only for augmentation."""
    objects = dataset.objects
    if dataset.task != "detect":
        return objects
    polygon = objects.polygon.copy()
    polygon[~objects.crowd] = None
    return replace(objects, polygon=polygon)


def clip_to_images(box: Array, size: Array) -> Array:
    """Clip (n, 4) xyxy boxes to their (n, 2) image sizes, which the bounds of an oriented box may exceed."""
    return box.clip(0, np.tile(size, 2))


def write_slices(paths: Iterable[str], content: bytes, byte_offsets: Iterable[int]) -> None:
    """Write `content[byte_offsets[i] : byte_offsets[i + 1]]` to the file `paths[i]`, for each i."""
    view = memoryview(content)
    for path, (start, stop) in zip(paths, pairwise(byte_offsets), strict=True):
        write_file(path, view[start:stop])


def round_pixels(values: Array) -> Array:
    """Round coordinates to 0.001 pixel, and replace negative zero with zero."""
    return np.ascontiguousarray(np.round(values, 3) + 0.0)


def format_boxes(box: Array) -> list[str]:
    """Format each row of (n, 4) pixel coordinates as comma-separated numbers without trailing zeros.

    >>> format_boxes(np.array([[1, 2.5, 10, 4.00001]]))
    ['1,2.5,10,4']
    """
    text = orjson.dumps(round_pixels(box), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text.replace(".0,", ",").replace(".0]", "]")[2:-2].split("],[") if len(box) else []


def create_loss_finding(message: str, action: str) -> Finding:
    """Return a note that an output format cannot store some of the data."""
    return Finding("note", "format-cannot-hold", message, action=action)


def list_crowd_losses(dataset: Dataset, format_name: str) -> list[Finding]:
    """Return a note that the format drops crowd regions, or no notes if the dataset has none."""
    crowd_count = int(dataset.objects.crowd.sum())
    message = f"{format_name} can't hold crowd regions ({crowd_count:,})"
    return [create_loss_finding(message, "left out of it")] if crowd_count else []


def list_flag_losses(dataset: Dataset, format_name: str) -> list[Finding]:
    """Return a note that the format drops `difficult` and `ignore` flags, or no notes if there are none."""
    flagged_count = int((dataset.objects.ignore & ~dataset.objects.crowd).sum())
    message = f"{format_name} can't hold `difficult` and `ignore` flags ({flagged_count:,})"
    return [create_loss_finding(message, "ordinary objects in it")] if flagged_count else []


def list_box_format_losses(dataset: Dataset, format_name: str) -> list[Finding]:
    """Return notes on the data that is dropped by a format that stores only axis-aligned boxes."""
    findings = list_crowd_losses(dataset, format_name)
    if dataset.task in _GEOMETRY_NAMES:
        message = f"{format_name} can't hold {_GEOMETRY_NAMES[dataset.task]}"
        findings.append(create_loss_finding(message, "it has their boxes"))
    return findings
