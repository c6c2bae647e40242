"""Read Pascal VOC labels: one XML file per image, with a class name and a pixel box per object."""

import re
from itertools import accumulate
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from shapely import affinity

from synth.core.dataset import Task
from synth.core.table import Array
from synth.formats.discovery.matching import Pairing
from synth.formats.discovery.tree import (
    FileReadError,
    get_directory,
    read_head,
)
from synth.formats.documents import parse_xml
from synth.formats.names import assign_class_ids
from synth.formats.reading import (
    TRUE_VALUES,
    Labels,
    ReadContext,
    build_objects,
    format_number_error,
    parse_floats,
    parse_localized_floats,
)

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED_BOX_TAGS = ("cx", "cy", "w", "h", "angle")
DEFAULT_FLAGS = {"pose": "Unspecified", "truncated": "0", "difficult": "0", "occluded": "0"}
_ROOT_TAG = re.compile(rb"<annotation[\s>]")
_OBJECT_TAG = re.compile(rb"<object[\s>/]")


def find_label_files(context: ReadContext) -> list[str]:
    """Return all XML files if any of them has an <annotation> element, and otherwise none."""
    files = context.tree.list_files("xml")
    has_annotation = any(_ROOT_TAG.search(read_head(context.get_absolute_path(file))) for file in files)
    return files if has_annotation else []


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse VOC XML files into labels, and report invalid files and objects."""
    pairing = context.matcher.pair_label_files(files)
    _pair_by_filename_tag(context, pairing)
    context.report_pairing_errors(pairing)
    label_files = pairing.label_files
    labels: list[str] = []
    images, lines, coordinates = [], [], []
    size_texts, polygon_elements, rotated_elements = {}, {}, {}
    attributes: dict[int, dict[str, Any]] = {}  # by row, for the objects that have any
    for image, content in context.read_label_files(label_files, context.read_document).items():
        try:
            root = _parse_xml(content)
        except FileReadError as error:
            context.report_unreadable_file(label_files[image], error, image)
            continue
        if (size := root.find("size")) is not None:
            size_texts[image] = (size.findtext("width", "0"), size.findtext("height", "0"))
        elements = root.findall("object") or root.findall("objects/object")
        images += [image] * len(elements)
        lines += _find_object_lines(content, len(elements))
        for element in elements:
            if (polygon_element := element.find("polygon")) is not None:
                polygon_elements[len(labels)] = polygon_element
            if (rotated_element := element.find("robndbox")) is not None:
                rotated_elements[len(labels)] = rotated_element
            if entry := _parse_attributes(element):
                attributes[len(labels)] = entry
            labels.append(element.findtext("name", ""))
            coordinates += _get_box_texts(element.find("bndbox"))
    if not context.tree.is_synth_output:
        labels = [label.strip() for label in labels]
    names, classes = assign_class_ids(context, labels)
    box = parse_localized_floats(coordinates).reshape(-1, 4)
    polygon = np.full(len(labels), None)
    degrees = np.zeros(len(labels))  # CVAT's, clockwise
    degrees[list(attributes)] = parse_floats([entry.pop("rotation", 0) for entry in attributes.values()])
    for row, rotated_element in rotated_elements.items():  # roLabelImg's, in radians clockwise
        x, y, width, height, angle = parse_floats(
            [rotated_element.findtext(tag) for tag in _ROTATED_BOX_TAGS]
        )
        if not np.isnan(x + y + width + height + angle):
            box[row] = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            degrees[row] = np.degrees(angle)
    for row in np.flatnonzero((np.abs(degrees) > 0) & ~np.isnan(box).any(axis=1)).tolist():
        polygon[row] = affinity.rotate(shapely.box(*box[row]), degrees[row])
    task: Task = "obb" if shapely.is_geometry(polygon).any() else "detect"
    for row, polygon_element in polygon_elements.items():
        if len(points := _parse_polygon_points(polygon_element)) >= 3:
            polygon[row], task = shapely.Polygon(points), "segment"
    has_polygon = shapely.is_geometry(polygon)
    box[has_polygon] = shapely.bounds(polygon[has_polygon])
    is_valid = (classes >= 0) & ~np.isnan(box).any(axis=1)
    for row in np.flatnonzero(~is_valid).tolist():
        if classes[row] < 0:
            kind, message = "class-without-name", "the object has no <name>"
        elif row in rotated_elements:
            kind, message = (
                "not-a-number",
                f"<robndbox> needs a number in each of {', '.join(_ROTATED_BOX_TAGS)}",
            )
        else:
            column = int(np.isnan(box[row]).argmax())
            kind = "not-a-number"
            message = format_number_error(f"<bndbox><{_BOX_TAGS[column]}>", coordinates[4 * row + column])
        context.report_error(kind, message, label_files[images[row]], line=lines[row], image=images[row])
    ignore, metadata = np.zeros(len(labels), bool), np.full(len(labels), None)
    for row, entry in attributes.items():
        ignore[row] = entry.pop("difficult", 0) in TRUE_VALUES or entry.get("ignore") in TRUE_VALUES
        metadata[row] = {"attributes": entry} if entry else None
    objects = build_objects(
        images, classes, box, is_valid, polygon=polygon, line=lines, ignore=ignore, metadata=metadata
    )
    sizes = parse_floats([side for size in size_texts.values() for side in size]).reshape(-1, 2).tolist()
    return Labels(names, objects, label_files, task, declared_sizes=dict(zip(size_texts, sizes, strict=True)))


def _get_box_texts(bndbox: Element | None) -> list[str]:
    """Return the text of the four coordinates of a <bndbox>, with an empty string for a missing one.

    synth writes whole pixels, and the exact values in an attribute, which applies until someone edits them.
    """
    if bndbox is None:
        return [""] * 4
    texts = [bndbox.findtext(tag, "") for tag in _BOX_TAGS]
    if (exact := bndbox.get("exact")) and bndbox.get("rounded") == ",".join(texts) and exact.count(",") == 3:
        return exact.split(",")
    return texts


def _parse_attributes(element: Element) -> dict[str, Any]:
    """Return the flags of an <object> that differ from their defaults, and CVAT's <attributes>, by name."""
    attributes: dict[str, Any] = {}
    for child in element:
        tag = child.tag
        if tag == "attributes":
            attributes |= {entry.findtext("name", ""): entry.findtext("value", "") for entry in child}
        elif tag in DEFAULT_FLAGS and (text := (child.text or "").strip()) and text != DEFAULT_FLAGS[tag]:
            attributes[tag] = 1 if text in TRUE_VALUES else text
    return attributes


def _parse_xml(content: bytes | str) -> Element:
    """Return the <annotation> root of a document without XML namespaces, or raise `FileReadError`."""
    root = parse_xml(content)
    if root.tag != "annotation":
        raise FileReadError(f"not Pascal VOC: it starts with <{root.tag}>, not <annotation>")
    return root


def _find_object_lines(content: bytes | str, object_count: int) -> list[int]:
    """Return the line number of each <object> tag, or zeros if there are not `object_count` such tags."""
    content = content.encode() if isinstance(content, str) else content
    newline_counts = (chunk.count(b"\n") for chunk in _OBJECT_TAG.split(content)[:-1])
    lines = list(accumulate(newline_counts, initial=1))[1:]
    return lines if len(lines) == object_count else [0] * object_count


def _parse_polygon_points(element: Element) -> Array:
    """Return the (n, 2) pixel vertices of a <polygon>, or none if it is malformed.

    Roboflow writes <x1>, <y1>, <x2> and so on. LabelMe writes <x> and <y> inside each <pt>.
    """
    values = parse_floats([child.text for child in element.iter() if re.fullmatch(r"[xy]\d*", child.tag)])
    return np.empty((0, 2)) if len(values) % 2 or np.isnan(values).any() else values.reshape(-1, 2)


def _pair_by_filename_tag(context: ReadContext, pairing: Pairing) -> None:
    """Update `pairing` by matching its ambiguous and unpaired files through their <filename> element.

    This is only a fallback, because <filename> goes stale when files are renamed.
    """
    label_directories = set(map(get_directory, pairing.label_files.values()))
    for file in [*pairing.ambiguous_files, *pairing.unpaired_files]:
        try:
            root = _parse_xml(context.read_document(context.get_absolute_path(file)))
        except FileReadError:
            if file not in pairing.ambiguous_files and get_directory(file) in label_directories:
                context.report_orphan_label(file)
            continue
        reference = f"{root.findtext('folder', '').strip()}/{root.findtext('filename', '').strip()}"
        images = context.matcher.resolve_references([reference], file)[reference]
        if not pairing.pair_by_reference(file, images) and file not in pairing.ambiguous_files:
            context.report_orphan_label(file)
