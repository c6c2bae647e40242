"""Read Label Studio's JSON, JSON-MIN, CSV and TSV exports, with shapes in percent of the image size."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np

from synth.core import limits
from synth.core.table import Array
from synth.formats.csv.labels import iterate_rows
from synth.formats.discovery.tree import IMAGE_SUFFIXES, FileReadError, get_stem
from synth.formats.documents import parse_json, read_json
from synth.formats.readers.records import ImageRecord, read_multi_image_files
from synth.formats.readers.shapes import Shape, list_corners, rotate_points, sample_ellipse, trace_mask
from synth.formats.readers.signatures import find_matching_files
from synth.formats.reading import Labels, ReadContext

Region = tuple[dict[str, Any], dict[str, Any]]  # a result and its `value`, which flat exports merge

_SIGNATURE = re.compile(
    rb'(?=.*?("original_width"|"(rectangle|polygon|ellipse|brush)labels"|"completed_by"|lead_time))'
    rb'(\[|\{(?!.*?"(file_name|categories)").*?"data"\s*:|(?!\{).{0,2000}?\b(annotation_id|annotator)\b)',
    re.DOTALL | re.IGNORECASE,
)
_IMAGE_URL = re.compile(rf"(?:.*\?d=)?([^?]*?\.(?:{'|'.join(IMAGE_SUFFIXES)}))(?:[?&].*)?", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]*$)")
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "keypointlabels", "labels")
_GEOMETRY_KEYS = ("x", "y", "width", "height", "points", "rle")


def find_label_files(context: ReadContext) -> list[str]:
    """Return the JSON, CSV and TSV files that have Label Studio's fields."""
    return find_matching_files(context, _SIGNATURE, "json", "csv", "tsv")


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse Label Studio exports into labels."""
    return read_multi_image_files(context, files, _parse_file)


def _parse_file(context: ReadContext, file: str) -> Iterator[ImageRecord]:
    """Yield a record for each annotated task, from its ground truth or else its newest annotation."""
    content = read_json(context, file) if file.lower().endswith(".json") else _read_table(context, file)
    annotations_by_url: dict[str, list[dict[str, Any]]] = {}
    for task in content if isinstance(content, list) else [content]:
        if isinstance(task.get("data"), dict):
            url, annotations = _find_image_url(task["data"]), task.get("annotations", task.get("completions"))
        else:  # a flat export has one row per annotation
            url, annotations = _find_image_url(task), [task] * bool(task.get("annotation_id", True))
        submitted = [item for item in annotations or () if not item.get("was_cancelled")]
        annotations_by_url.setdefault(url, []).extend(submitted)
    if repeated_count := sum(len(annotations) > 1 for annotations in annotations_by_url.values()):
        message = f"{repeated_count:,} images have several annotations"
        context.report_note("several-annotations", message, "the ground truth or the newest is read", file)
    for url, annotations in annotations_by_url.items():
        if annotations:
            regions = _list_regions(max(reversed(annotations), key=_rank_annotation))
            result = next((result for result, _ in regions if result.get("original_width")), {})
            size = float(result.get("original_width", 100)), float(result.get("original_height", 100))
            yield ImageRecord(_get_reference(context, url), _parse_regions(regions, *size), size, True)


def _read_table(context: ReadContext, file: str) -> list[dict[str, Any]]:
    """Return the rows of a CSV or TSV export, with their JSON cells parsed."""
    text = context.read_text(context.get_absolute_path(file), limits.MAX_LABEL_BYTES)
    header = re.search(r"^.*\b(annotation_id|annotator)\b.*", text, re.MULTILINE | re.IGNORECASE)
    if header is None:
        raise FileReadError("no header names the column `annotation_id`", 1)
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_SMALL_FILE_BYTES))  # a cell holds all shapes
    delimiter = max(",;\t|", key=header[0].count)
    rows = iterate_rows(text[header.start() :], delimiter)
    keys, *table = ([cell.strip() for cell in cells] for cells, _ in rows)
    return [
        {
            key.lower(): parse_json(cell) if re.match(r"\[\s*\{", cell) else cell
            for key, cell in zip(keys, row, strict=False)
        }
        for row in table
        if row != keys
    ]


def _rank_annotation(annotation: dict[str, Any]) -> tuple[bool, str]:
    """Return a sort key that is highest for the ground truth, and then for the newest annotation."""
    return annotation.get("ground_truth") is True, str(annotation.get("updated_at") or "")


def _find_image_url(data: dict[str, Any]) -> str:
    """Return a task's `image` field or only image URL. Raise `FileReadError` for none or several."""
    if isinstance(url := data.get("image"), str):
        return url
    urls = [value for value in data.values() if isinstance(value, str) and _IMAGE_URL.fullmatch(value)]
    if len({get_stem(url) for url in urls}) != 1:
        raise FileReadError(f"a task must name one image, but one names {len(urls)}")
    return urls[0]


def _get_reference(context: ReadContext, url: str) -> str:
    """Return the path in `url`, without the random prefix of an upload unless the image has it too."""
    match = _IMAGE_URL.fullmatch(url)
    path = match[1] if match else url
    if get_stem(path).lower() not in context.matcher.images_by_stem:
        path = unquote(path)
    return path if get_stem(path).lower() in context.matcher.images_by_stem else _UPLOAD_PREFIX.sub("", path)


def _list_regions(annotation: dict[str, Any]) -> list[Region]:
    """Return the (result, value) pairs of an annotation. In a flat export, both are the same dictionary."""
    if "result" in annotation:
        return [(result, result["value"]) for result in annotation["result"] if "value" in result]
    cells = (cell for cell in annotation.values() if isinstance(cell, list))
    return [(value, value) for cell in cells for value in cell if isinstance(value, dict)]


def _parse_regions(regions: Iterable[Region], width: float, height: float) -> Iterator[Shape]:
    """Yield the shape of each region, in pixels of an image of `width` and `height`.

    A region without labels takes its first choice, or an empty class name. Raise `FileReadError` for a video
    or bitmask region.
    """
    labelled, unlabelled, shapes = [], [], []
    parent_ids = set()
    for result, value in regions:
        for key in _LABEL_KEYS:
            if names := value.get(key):
                labelled.append((result, value))
                shapes.append(_parse_value(names[0], value, width, height))
                if "parentID" in result and shapes[-1].kind == "point":
                    shapes[-1].group = result["parentID"]
                    parent_ids.add(result["parentID"])
                break
        else:
            unlabelled.append(value)
    for (result, _), shape in zip(labelled, shapes, strict=True) if parent_ids else ():
        if result.get("id") in parent_ids and shape.kind != "point":
            shape.group = result.get("id")
    yield from shapes
    # A region has one result for each control, and only one of those holds its class.
    seen = {_get_geometry_key(value) for _, value in labelled} if unlabelled else set()
    for value in sorted(unlabelled, key=lambda value: "choices" not in value):
        if "sequence" in value or "imageDataURL" in value:
            raise FileReadError("video and bitmask regions are not supported")
        if not value.keys().isdisjoint(_GEOMETRY_KEYS) and (key := _get_geometry_key(value)) not in seen:
            seen.add(key)
            yield _parse_value(value.get("choices", [""])[0], value, width, height)


def _get_geometry_key(value: dict[str, Any]) -> str:
    """Return a key that is equal for the results of one region."""
    return repr([value.get(key) for key in _GEOMETRY_KEYS])


def _parse_value(label: str, value: dict[str, Any], width: float, height: float) -> Shape:
    """Return a result's box, polygon, ellipse, point or mask in pixels of a `width` by `height` image."""
    scale_x, scale_y = width / 100, height / 100
    if "points" in value:
        return Shape(
            label, "polygon", [side for x, y in value["points"] for side in (x * scale_x, y * scale_y)]
        )
    if "rle" in value:
        return trace_mask(label, _decode_brush(value["rle"], int(width), int(height)))
    x, y, degrees = value["x"] * scale_x, value["y"] * scale_y, value.get("rotation")
    if "height" in value and "radiusX" not in value:
        box = x, y, x + value["width"] * scale_x, y + value["height"] * scale_y
        if degrees and degrees % 360:  # around the top left corner
            return Shape(label, "obb", rotate_points(list_corners(*box), degrees, x, y))
        return Shape(label, "box", box)
    if "radiusX" in value:
        radii = value["radiusX"] * scale_x, value["radiusY"] * scale_y
        return Shape(label, "polygon", sample_ellipse(x, y, *radii, degrees or 0))
    return Shape(label, "point", (x, y))


def _decode_brush(data: list[int], width: int, height: int) -> Array:
    """Return the (height, width) boolean mask of a brush region, from its run-length encoded RGBA bytes.

    The bit stream has the value count, the value width and four widths of a run length. Each block then has
    a flag for one repeated value or literal values, the index of its length's width, its length and values.
    """
    stream = io.StringIO("".join(map("{:08b}".format, bytes(list(data)))))

    def read_bits(count: int) -> int:
        """Return the next `count` bits as an integer."""
        return int(stream.read(count), 2)

    remaining_count, value_bits = read_bits(32), read_bits(5) + 1
    length_bits = [read_bits(4) + 1 for _ in range(4)]
    if remaining_count != 4 * width * height or width * height > limits.MAX_IMAGE_PIXELS:
        raise FileReadError(f"a brush mask does not have the image's size, {width}×{height}")
    values, lengths = [], []
    while remaining_count > 0:
        is_repeated = read_bits(1)
        length = read_bits(length_bits[read_bits(2)]) + 1
        values += [read_bits(value_bits) for _ in range(1 if is_repeated else length)]
        lengths += [length] if is_repeated else [1] * length
        remaining_count -= length
    alpha = np.array(values, np.uint8).repeat(lengths)[3::4].reshape(height, width)
    return alpha > alpha.max() // 2  # the edge of a stroke is antialiased
