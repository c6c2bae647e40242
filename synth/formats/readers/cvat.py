"""Read CVAT's XML exports for images and for video, with shapes in pixels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element

from synth.formats.discovery.split_names import match_split_name
from synth.formats.discovery.tree import FileReadError
from synth.formats.documents import read_xml
from synth.formats.readers.records import ImageRecord, read_multi_image_files
from synth.formats.readers.shapes import (
    Keypoint,
    Shape,
    ShapeKind,
    compute_bounds,
    list_corners,
    rotate_points,
    sample_ellipse,
    trace_runs,
)
from synth.formats.readers.signatures import find_matching_files
from synth.formats.reading import Labels, ReadContext

_SIGNATURE = re.compile(rb"(?>.*?<(?=\w))annotations[\s>].*?<(version|meta|image|track)[\s>]", re.DOTALL)
_KIND_BY_TAG: dict[str, ShapeKind] = {"polygon": "polygon", "polyline": "line", "points": "point"}


def find_label_files(context: ReadContext) -> list[str]:
    """Return the XML files whose root is <annotations>."""
    return find_matching_files(context, _SIGNATURE, "xml")


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse CVAT files into labels."""
    return read_multi_image_files(context, files, _parse_file)


def _parse_file(context: ReadContext, file: str) -> Iterator[ImageRecord]:
    """Yield a record for each <image>, or else for each video frame."""
    root = read_xml(context, file)
    labels = root.findall("meta/*/labels/label")
    class_names = tuple(
        label.findtext("name", "")
        for label in labels
        if not label.findtext("parent") and label.findtext("type") not in ("tag", "points", "polyline")
    )
    keypoint_names = [label.findtext("name", "") for label in labels if label.findtext("parent")]
    for record in list(map(_parse_image, root.findall("image"))) or _parse_tracks(context, root):
        record.class_names, record.keypoint_names = class_names, keypoint_names
        yield record


def _parse_image(image: Element) -> ImageRecord:
    """Return the record of an <image>, whose `subset`, if any, gives its split and prefixes its path."""
    name, subset = image.attrib["name"], image.get("subset", "")
    shapes = (_parse_shape(element, element.attrib) for element in image if element.tag != "tag")
    size = float(image.get("width") or 0), float(image.get("height") or 0)
    return ImageRecord(f"{subset}/{name}" if subset else name, shapes, size, split=match_split_name(subset))


def _parse_tracks(context: ReadContext, root: Element) -> Iterator[ImageRecord]:
    """Yield a record for each frame that has a shape or an image, named `frame_000000` and so on.

    Raise `FileReadError` if the tracks belong to several videos, or the images are not named as the frames.
    """
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise FileReadError("the tracks belong to several videos; export the project as `CVAT for images`")
    members_by_frame = defaultdict(list)
    subset = ""
    for track in root.iterfind("track"):
        subset = track.get("subset", "")
        for element in track.iterfind("*[@frame]"):
            if element.get("outside") != "1":
                members_by_frame[int(element.attrib["frame"])].append((element, track.attrib))
    frames = {
        int(stem[6:]) for stem in context.matcher.images_by_stem if re.fullmatch(r"frame_\d{6,9}", stem)
    }
    first, last = (int(root.findtext(f"meta//{tag}") or 0) for tag in ("start_frame", "stop_frame"))
    if members_by_frame and (not frames or (first not in frames and last and last + 1 in frames)):
        raise FileReadError(f"the images must be the video's frames, named from frame_{first:06d}")
    width, height = (float(root.findtext(f"meta//original_size/{tag}") or 0) for tag in ("width", "height"))
    backgrounds = {frame for frame in frames if first <= frame <= (last or frame)}
    for frame in sorted(backgrounds | members_by_frame.keys()):
        shapes = (_parse_shape(*member) for member in members_by_frame[frame])
        yield ImageRecord(f"frame_{frame:06d}", shapes, (width, height), split=match_split_name(subset))


def _parse_shape(element: Element, owner: Mapping[str, str]) -> Shape:
    """Convert a shape element. `owner` has its `label` and `group_id`: its attributes, or its track's.

    A rotated box becomes an oriented box, an ellipse or a mask a polygon, and a cuboid its bounding box.
    Raise `FileReadError` for an unsupported tag.
    """
    tag, fields, label = element.tag, element.attrib, owner["label"]
    if tag == "box":
        shape = Shape(label, "box", (fields["xtl"], fields["ytl"], fields["xbr"], fields["ybr"]))
        if "rotation" in fields and (degrees := float(fields["rotation"]) % 360):
            x1, y1, x2, y2 = map(float, shape.values)
            shape.kind = "obb"
            shape.values = rotate_points(list_corners(x1, y1, x2, y2), degrees, (x1 + x2) / 2, (y1 + y2) / 2)
    elif tag in _KIND_BY_TAG:
        shape = Shape(label, _KIND_BY_TAG[tag], fields["points"].replace(";", ",").split(","))
    elif tag == "ellipse":
        values = [fields["cx"], fields["cy"], fields["rx"], fields["ry"], fields.get("rotation", "0")]
        shape = Shape(label, "polygon", sample_ellipse(*map(float, values)))
    elif tag == "mask":
        frame = (int(float(fields[key])) for key in ("width", "height", "left", "top"))
        shape = trace_runs(label, list(map(int, fields["rle"].split(","))), *frame)
    elif tag == "cuboid":
        keys = [
            f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"
        ]
        shape = Shape(label, "box", compute_bounds([fields[key] for key in keys]))
    elif tag == "skeleton":
        shape = _parse_skeleton(label, element.iterfind("points"))
    else:
        raise FileReadError(f"the shape <{tag}> is not supported")
    if "group_id" in owner and owner["group_id"] != "0":
        shape.group = owner["group_id"]
    if len(element) or fields.get("occluded") == "1" or owner is not fields:
        _add_metadata(shape, element, None if owner is fields else owner.get("id"))
    return shape


def _add_metadata(shape: Shape, element: Element, track_id: str | None) -> None:
    """Copy an element's attributes to `shape` as CVAT's COCO export keys them, and set `shape.ignore`."""
    attributes: dict[str, Any] = {"occluded": element.get("occluded") == "1"}
    for attribute in element.findall("attribute"):
        text = attribute.text or ""
        attributes[attribute.attrib["name"]] = {"true": True, "false": False}.get(text, text)
    if track_id is not None:
        attributes["track_id"] = int(track_id)
    shape.metadata = {"attributes": attributes}
    shape.ignore = attributes.get("difficult") in (True, "1") or attributes.get("ignore") in (True, "1")


def _parse_skeleton(label: str, points: Iterable[Element]) -> Shape:
    """Convert the <points> of a skeleton to keypoints, in the box around those that are present."""
    keypoints: dict[str, Keypoint] = {}
    for point in points:
        x, y = map(float, point.attrib["points"].split(","))
        visibility = 0 if point.get("outside") == "1" else 1 if point.get("occluded") == "1" else 2
        keypoints[point.attrib["label"]] = (x, y, visibility)
    values = [value for x, y, visibility in keypoints.values() if visibility for value in (x, y)]
    return Shape(label, "skeleton", compute_bounds(values or (0, 0)), keypoints=keypoints)
