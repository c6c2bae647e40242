"""Read DOTA labels, whose rows have four pixel corners, a class name and a difficulty flag.

Roboflow exports this format as "YOLOv5 oriented".
"""

import re
from collections.abc import Sequence

import numpy as np
import shapely

from synth.formats.names import assign_class_ids
from synth.formats.reading import Labels, ReadContext, build_objects, parse_floats

_HEADER_PREFIXES = ("imagesource:", "gsd:")
_ROW_PATTERN = re.compile(r"(?:-?[\d.]+[ \t]+){8}(?!(?:nan|inf)\b)[^\W\d]", re.IGNORECASE)


def is_dota_format(texts: Sequence[str]) -> bool:
    """Return whether the first non-blank label text starts with a DOTA header or row."""
    first_text = next((text.lstrip() for text in texts if text.strip()), "")
    return first_text.startswith(_HEADER_PREFIXES) or _ROW_PATTERN.match(first_text) is not None


def parse_dota_labels(context: ReadContext, files: dict[int, str], texts: dict[int, str]) -> Labels:
    """Parse label `texts` as oriented boxes and report invalid rows. Both mappings are by image index."""
    rows = [
        (image, line, row.split())
        for image, text in texts.items()
        for line, row in enumerate(text.split("\n"), 1)
        if row.strip() and not row.startswith(_HEADER_PREFIXES)
    ]
    padding = [""] * 8
    corners = parse_floats([token for *_, tokens in rows for token in (tokens + padding)[:8]])
    corners = corners.reshape(-1, 4, 2)
    labels = [
        " ".join(tokens[8:-1] if tokens[9:] and tokens[-1].isdecimal() else tokens[8:]) for *_, tokens in rows
    ]
    is_valid = ~np.isnan(corners).any(axis=(1, 2)) & np.array([bool(label) for label in labels], bool)
    for row in np.flatnonzero(~is_valid):
        image, line, _ = rows[row]
        message = "expected eight coordinates and a class name, as in the other rows"
        context.report_error("wrong-column-count", message, files[image], line, image)
        labels[row] = ""
    names, classes = assign_class_ids(context, labels)
    polygon = shapely.polygons(np.nan_to_num(corners))
    message = "rows are four corners in pixels and a name (DOTA)"
    context.report_note("label-kind", message, "read as oriented boxes")
    images = [image for image, _, _ in rows]
    lines = [line for _, line, _ in rows]
    ignore = [len(tokens) > 9 and tokens[-1] in ("1", "2") for *_, tokens in rows]  # 2 marks a cut object
    objects = build_objects(
        images, classes, shapely.bounds(polygon), is_valid, polygon=polygon, line=lines, ignore=ignore
    )
    return Labels(names, objects, files, "obb")
