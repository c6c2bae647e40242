"""Define the shapes that readers yield, and the geometry that several formats share."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import shapely

from synth.core import limits
from synth.core.table import Array
from synth.formats.coco.rle import decode_rle_polygon
from synth.formats.reading import parse_floats
from synth.formats.rings import merge_polygons

ShapeKind = Literal["box", "obb", "polygon", "skeleton", "point", "line"]
Keypoint = tuple[float, float, float]  # x, y and visibility: 0 absent, 1 hidden, 2 visible
_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)


@dataclass(slots=True)
class Shape:
    """Holds one annotation as its file states it.

    `values` are numbers or numeric strings: x1, y1, x2, y2 for a box, and x, y pairs for the other kinds.
    A skeleton is the box around its `keypoints`, unless it is grouped with another shape. Lines, and points
    outside a group, have no area and are left out.
    """

    label: str
    kind: ShapeKind
    values: Sequence[Any]
    line: int = 0
    group: Hashable = None  # shared by the parts and keypoints of one object in an image
    crowd: bool = False  # a region of many or ignored objects
    ignore: bool = False  # flagged as difficult
    metadata: dict[str, Any] | None = None  # see `Objects.metadata`
    geometry: Any = None  # a Shapely shape that replaces `values`, for a mask or merged parts
    keypoints: Mapping[str, Keypoint] | None = None  # by name
    is_class_agnostic: bool = False  # a crowd of every class, whose `label` is not a class name


def compute_bounds(values: Sequence[Any]) -> tuple[float, float, float, float]:
    """Return the xyxy box around flat x, y `values`."""
    numbers = list(map(float, values))
    return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])


def rotate_points(values: Sequence[float], degrees: float, x: float, y: float) -> list[float]:
    """Rotate flat x, y `values` clockwise on the screen around the point (`x`, `y`)."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    rotated: list[float] = []
    for point_x, point_y in zip(values[::2], values[1::2], strict=True):
        dx, dy = point_x - x, point_y - y
        rotated += (x + dx * cos - dy * sin, y + dx * sin + dy * cos)
    return rotated


def list_corners(x1: float, y1: float, x2: float, y2: float) -> list[float]:
    """Return the four corners of a box as flat x, y values, clockwise from the top left."""
    return [x1, y1, x2, y1, x2, y2, x1, y2]


def sample_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[float]:
    """Return 32 points, as flat x, y values, on the ellipse with center (`x`, `y`), rotated clockwise."""
    points = np.column_stack([x + radius_x * np.cos(_ELLIPSE_ANGLES), y + radius_y * np.sin(_ELLIPSE_ANGLES)])
    return rotate_points(points.ravel().tolist(), degrees, x, y)


def trace_runs(label: str, runs: list[int], width: int, height: int, left: int = 0, top: int = 0) -> Shape:
    """Return the outline of a mask at (`left`, `top`), given as row-major runs that start with background.

    An empty mask gives a box without area. Raise `ValueError` if the mask is corrupt or over the pixel limit.
    """
    if width * height > limits.MAX_IMAGE_PIXELS:
        raise ValueError(f"a mask has more than the limit of {limits.MAX_IMAGE_PIXELS:,} pixels")
    # COCO's runs are column-major, so this traces the transposed mask.
    transposed = decode_rle_polygon({"size": [width, height], "counts": runs}, height, width)
    if transposed is None:
        return Shape(label, "box", (left, top, left, top))  # dropped later, like any zero-area shape
    geometry = shapely.transform(transposed, lambda points: points[:, ::-1] + (left, top))
    return Shape(label, "polygon", geometry.bounds, geometry=geometry)


def trace_mask(label: str, mask: Array, left: int = 0, top: int = 0) -> Shape:
    """Return the outline of a (height, width) boolean `mask` whose first pixel is at (`left`, `top`)."""
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    height, width = mask.shape
    return trace_runs(label, np.diff(changes, prepend=0, append=mask.size).tolist(), width, height, left, top)


def merge_groups(shapes: Sequence[Shape]) -> Iterator[Shape]:
    """Yield the shapes of one image, with the parts and keypoints of each group joined into one object."""
    members_by_group = defaultdict(list)
    for index, shape in enumerate(shapes):
        members_by_group[(index,) if shape.group is None else shape.group].append(shape)
    for members in members_by_group.values():
        yield from _merge_group(members) if len(members) > 1 else members


def _merge_group(members: list[Shape]) -> list[Shape]:
    """Join the polygons of each class in a group, and attach its points if one object remains.

    A single box beside polygons of its class is taken for their bounding box, and dropped.
    """
    points = [shape for shape in members if shape.kind in ("point", "skeleton")]
    lines = [shape for shape in members if shape.kind == "line"]
    objects = []
    for label in dict.fromkeys(shape.label for shape in members):
        parts = [shape for shape in members if shape.label == label and shape.kind == "polygon"]
        boxes = [shape for shape in members if shape.label == label and shape.kind in ("box", "obb")]
        if len(parts) > 1:
            parts[0].geometry = merge_polygons(np.array([_build_geometry(part) for part in parts]))
        is_bounding_box = parts and len(boxes) == 1
        objects += parts[:1] if is_bounding_box else parts[:1] + boxes
    if len(objects) != 1 or sum(point.kind == "skeleton" for point in points) > 1:
        return objects + points + lines
    keypoints: dict[str, Keypoint] = {}
    name_counts: Counter[str] = Counter()
    for point in points:
        if point.keypoints:
            keypoints |= point.keypoints
            continue
        for x, y in zip(point.values[::2], point.values[1::2], strict=True):
            name_counts[point.label] += 1
            suffix = f" {name_counts[point.label]}" if name_counts[point.label] > 1 else ""
            keypoints[f"{point.label}{suffix}"] = (float(x), float(y), 2)
    objects[0].keypoints = keypoints
    return objects + lines


def _build_geometry(shape: Shape) -> Any:
    """Return the Shapely geometry of a polygon shape. Raise `ValueError` for a value that is not finite."""
    if shape.geometry is not None:
        return shape.geometry
    points = np.asarray_chkfinite(parse_floats(shape.values)).reshape(-1, 2)
    return shapely.Polygon(points if len(points) >= 3 else None)
