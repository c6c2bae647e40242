"""Read Ultralytics NDJSON: a dataset record, then a record of YOLO rows per image. No URL is fetched."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from synth.core import limits
from synth.formats.discovery.split_names import match_split_name
from synth.formats.discovery.tree import FileReadError
from synth.formats.documents import parse_json
from synth.formats.keypoints import is_permutation
from synth.formats.readers.records import ImageRecord, read_multi_image_files
from synth.formats.readers.shapes import Shape
from synth.formats.readers.signatures import find_matching_files
from synth.formats.reading import Labels, ReadContext

_SIGNATURE = re.compile(rb'\{.*?"(type"\s*:\s*"dataset"|class_names"\s*:)')
_MAX_COORDINATE = 1.5  # a larger one is in pixels, not just outside the image
_KEY_BY_TASK = {"detect": "boxes", "segment": "segments", "obb": "obb", "pose": "pose"}


def find_label_files(context: ReadContext) -> list[str]:
    """Return the NDJSON files that start with a dataset record."""
    return find_matching_files(context, _SIGNATURE, "ndjson", "jsonl")


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse NDJSON files into labels."""
    flips = []

    def parse_file(context: ReadContext, file: str) -> Iterator[ImageRecord]:
        """Yield a record for each image, and collect the file's `flip_idx`."""
        text = context.read_text(context.get_absolute_path(file), limits.MAX_LABEL_BYTES)
        lines = enumerate(re.split(r"\r\n?|\n", text) if "\r" in text else text.split("\n"), 1)
        (_, header), *items = ((line, parse_json(row, line)) for line, row in lines if row.strip())
        flips.append(header.get("flip_idx"))
        return _parse_records(header, items)

    labels = read_multi_image_files(context, files, parse_file)
    if flips and is_permutation(flips[0], len(labels.keypoint_names)):
        return replace(labels, keypoint_flip=[int(float(index)) for index in flips[0]])
    return labels


def _parse_records(header: dict[str, Any], items: list[tuple[int, Any]]) -> Iterator[ImageRecord]:
    """Yield a record for each of the (line number, image record) `items`."""
    if header.get("task", "detect") not in _KEY_BY_TASK:
        raise FileReadError(f"`task` is {header['task']!r}, not one of {', '.join(_KEY_BY_TASK)}", 1)
    names = header["class_names"]
    pairs = enumerate(names) if isinstance(names, list) else names.items()
    name_by_id = dict(sorted((int(cls), str(name)) for cls, name in pairs))
    class_names = tuple(name_by_id.values())
    for line, item in items:
        split = item.get("split") or ""
        shapes = _parse_rows(header, name_by_id, item.get("annotations") or {}, line)
        reference = f"{split}/{item['file']}".lstrip("/")
        yield ImageRecord(reference, shapes, (1, 1), True, match_split_name(split), class_names)


def _parse_rows(
    header: dict[str, Any], name_by_id: dict[int, str], annotations: dict[str, Any], line: int
) -> Iterator[Shape]:
    """Yield the shapes of one image from the rows of the dataset's task, or else from its first rows.

    Raise `FileReadError` for a row in pixels, or one with surplus values.
    """
    key = _KEY_BY_TASK[header.get("task", "detect")]
    key = key if annotations.get(key) else next((key for key, rows in annotations.items() if rows), "")
    for row in annotations.get(key, ()):
        cls, *values = map(float, row)
        label = name_by_id.get(int(cls), "")
        if max(values[:4]) > _MAX_COORDINATE:
            raise FileReadError("a row is in pixels; coordinates are fractions of the image size", line)
        if key in ("segments", "obb") and len(values) > 4:
            yield Shape(label, "obb" if key == "obb" else "polygon", values, line)
            continue
        (x, y, width, height), extra = values[:4], values[4:]
        shape = Shape(label, "box", (x - width / 2, y - height / 2, x + width / 2, y + height / 2), line)
        if extra:
            if key != "pose":
                raise FileReadError(f"a row of `{key}` has {len(values) + 1} values, not 5", line)
            points = np.reshape(extra, (-1, header.get("kpt_shape", (0, 3))[1]))
            flags = points[:, 2].clip(0, 2) if points.shape[1] > 2 else 2 * points.any(axis=1)
            shape.keypoints = {
                str(index): (row[0], row[1], row[2])
                for index, row in enumerate(np.column_stack([points[:, :2], flags]).tolist())
            }
        yield shape
