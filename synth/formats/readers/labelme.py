"""Read LabelMe and X-AnyLabeling labels: one JSON file per image, with shapes in pixels."""

import base64
import io
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from synth.formats.discovery.tree import FileReadError
from synth.formats.documents import read_json
from synth.formats.readers.records import ImageRecord, read_per_image_files
from synth.formats.readers.shapes import Shape, ShapeKind, compute_bounds, sample_ellipse, trace_mask
from synth.formats.readers.signatures import find_per_image_files
from synth.formats.reading import Labels, ReadContext

# Old versions write `imageData`, which is longer than the head, before `shapes`.
_SIGNATURE = re.compile(rb'\{.*?"(shapes"\s*:\s*\[|imageData"\s*:)', re.DOTALL)
_KIND_BY_TYPE: dict[str, ShapeKind] = {
    "polygon": "polygon",
    "quadrilateral": "polygon",
    "rotation": "obb",
    "oriented_rectangle": "obb",
    "point": "point",
    "points": "point",
    "line": "line",
    "linestrip": "line",
}


def find_label_files(context: ReadContext) -> list[str]:
    """Return the JSON files that have `shapes`."""
    return find_per_image_files(context, _SIGNATURE, "json")


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse LabelMe files into labels."""
    return read_per_image_files(context, files, _parse_file)


def _parse_file(context: ReadContext, file: str) -> Iterator[ImageRecord]:
    """Yield the record of the one image that `file` labels."""
    content = read_json(context, file)
    size = content.get("imageWidth"), content.get("imageHeight")
    yield ImageRecord(content.get("imagePath") or "", map(_parse_shape, content["shapes"]), size)


def _parse_shape(item: dict[str, Any]) -> Shape:
    """Convert one item of `shapes`, with its group and flags. The label `__ignore__` marks a crowd region."""
    label, points, shape_type = item["label"], item["points"], item.get("shape_type") or "polygon"
    if shape_type == "rectangle" and len(points) == 2:  # opposite corners, in the order of drawing
        (x1, y1), (x2, y2) = points
        x1, y1, x2, y2 = float(x1), float(y1), float(x2), float(y2)
        shape = Shape(
            label, "box", (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else compute_bounds((x1, y1, x2, y2))
        )
    else:
        shape = _parse_points(label, shape_type, [value for x, y in points for value in (x, y)], item)
    shape.group = item.get("group_id")
    shape.crowd = label == "__ignore__"
    if item.get("difficult") in (True, "true"):
        shape.ignore = True
    if item.get("flags") or item.get("attributes"):
        shape.metadata = {"attributes": (item.get("flags") or {}) | (item.get("attributes") or {})}
    return shape


def _parse_points(label: str, shape_type: str, values: list[Any], item: dict[str, Any]) -> Shape:
    """Convert a shape other than a two-point rectangle. `values` are its flat x, y points.

    A circle or a mask becomes a polygon, and a cuboid its bounding box. Raise `FileReadError` for an
    unsupported `shape_type` or an unreadable mask.
    """
    if shape_type in _KIND_BY_TYPE:
        return Shape(label, _KIND_BY_TYPE[shape_type], values)
    if shape_type in ("rectangle", "cuboid"):
        return Shape(label, "box", compute_bounds(values))
    if shape_type == "circle":  # the center, and a point on the circle
        x, y, edge_x, edge_y = map(float, values)
        radius = math.hypot(edge_x - x, edge_y - y)
        return Shape(label, "polygon", sample_ellipse(x, y, radius, radius))
    if shape_type == "mask":  # a PNG of the part of the image between two corners
        from PIL import Image

        try:
            mask = np.asarray(Image.open(io.BytesIO(base64.b64decode(item["mask"]))).convert("L")) > 0
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise FileReadError(f"the `mask` of {label!r} is not a readable PNG") from error
        left, top, _, _ = compute_bounds(values)
        return trace_mask(label, mask, int(left), int(top))
    raise FileReadError(f"`shape_type` {shape_type!r} is not supported")
