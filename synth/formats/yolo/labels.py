"""Read YOLO labels: one text file per image, with one row of normalized coordinates per object."""

import re
from dataclasses import replace

import numpy as np
import shapely

from synth.core import limits
from synth.core.dataset import Objects, Task
from synth.core.table import Array
from synth.formats.discovery.matching import LABEL_DIRECTORY_NAMES, Pairing
from synth.formats.discovery.tree import get_basename, get_directory, get_stem, read_head
from synth.formats.keypoints import infer_flip_indices, is_permutation
from synth.formats.names import CLASS_NAME_FILES, read_declared_names
from synth.formats.reading import Labels, ReadContext, build_objects, format_number_error, parse_floats
from synth.formats.rings import build_polygons, is_rectangle
from synth.formats.tasks import find_axis_aligned_rectangles
from synth.formats.yolo.dota import is_dota_format, parse_dota_labels
from synth.formats.yolo.extra_columns import drop_extra_columns, infer_landmarks
from synth.formats.yolo.rows import Rows, normalize_text, parse_rows, tokenize_line

_MAX_NORMALIZED_COORDINATE = 1.5  # a larger one is in pixels, not just outside the image
_ROUNDING_TOLERANCE = 2e-6  # how far rounding to six decimals can move a box edge outside the image
_ROW_PATTERN = re.compile(rb"[-\d.]+([ \t,;]+[-+\d.eE]+){3}")


def find_label_files(context: ReadContext) -> list[str]:
    """Return the text files that may be YOLO labels, or none if no file looks like one."""
    files = [
        file
        for file in context.tree.list_files("txt")
        if "imagesets/" not in file.lower() and get_basename(file).lower() not in CLASS_NAME_FILES
    ]
    for file in files:
        # A matching stem alone is not enough, because captions and notes are also named after their image.
        if _ROW_PATTERN.search(read_head(context.get_absolute_path(file))[:200]) or (
            "/labels/" in f"/{file}" and get_stem(file).lower() in context.matcher.images_by_stem
        ):
            return files
    return []


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse YOLO or DOTA text files into labels, and report invalid files and rows."""
    pairing = context.matcher.pair_label_files(files)
    context.report_pairing_errors(pairing)
    _report_orphan_files(context, pairing)
    label_files = pairing.label_files
    contents = context.read_label_files(label_files, context.read_text)
    images = list(contents)
    texts = list(map(normalize_text, contents.values()))
    if is_dota_format(texts):
        return parse_dota_labels(context, label_files, dict(zip(images, texts, strict=True)))

    rows = parse_rows(texts)
    image = np.array(images, np.int64)[rows.file]
    declared_names = read_declared_names(context)
    keypoint_shape = _infer_keypoint_shape(context, rows)
    rows = drop_extra_columns(context, rows, keypoint_shape[0] * keypoint_shape[1])
    is_valid = np.ones(len(image), bool)
    for kind, has_error, template in _find_row_errors(rows, declared_names, keypoint_shape):
        for row in np.flatnonzero(has_error & is_valid).tolist():
            tokens = tokenize_line(texts[rows.file[row]], rows.line[row])
            message = template.format(cls=tokens[0][:40], width=len(tokens)) or _format_token_error(tokens)
            context.report_error(kind, message, label_files[image[row]], rows.line[row], image[row])
        is_valid &= ~has_error
    objects = _convert_rows(rows, image, context.tree.read_image_sizes(image), is_valid, keypoint_shape)
    labels = Labels(_list_class_names(context, declared_names, objects.cls), objects, label_files)
    if keypoint_count := keypoint_shape[0]:
        return _add_keypoint_metadata(context, replace(labels, task="pose"), keypoint_count)
    return replace(labels, task=_infer_task(context, objects, rows.width[is_valid]))


def _report_orphan_files(context: ReadContext, pairing: Pairing) -> None:
    """Report the files without an image that are in a label directory and are empty or start with a row."""
    label_directories = set(map(get_directory, pairing.label_files.values()))
    for file in pairing.unpaired_files:
        directory = get_directory(file)
        if directory in label_directories or LABEL_DIRECTORY_NAMES & set(directory.lower().split("/")):
            head = read_head(context.get_absolute_path(file))
            if not head or _ROW_PATTERN.match(head):
                context.report_orphan_label(file)


def _format_token_error(tokens: list[str]) -> str:
    """Return an error message for the first token of a row that is not a number."""
    column = int(np.isnan(parse_floats([token.encode() for token in tokens])).argmax())
    return format_number_error(f"column {column + 1}", tokens[column])


def _find_row_errors(
    rows: Rows, declared_names: dict[int, str] | None, keypoint_shape: tuple[int, int]
) -> list[tuple[str, Array, str]]:
    """Return each kind of error, in order of precedence, with its (row_count,) mask and message template."""
    if not len(rows.start):
        return []
    keypoint_count, dimensions = keypoint_shape
    cls = rows.values[rows.start]
    is_class_id = (cls >= 0) & (cls < limits.MAX_CLASSES) & (cls == np.floor(cls))
    # Class ids and visibility flags are zeroed, so that only coordinates count as too large.
    magnitudes = np.abs(rows.values)
    magnitudes[rows.start] = 0
    if keypoint_count:
        expected_width = 5 + keypoint_count * dimensions
        has_wrong_width = rows.width != expected_width
        expected = f"kpt_shape [{keypoint_count}, {dimensions}] needs {expected_width}"
        if dimensions == 3:
            magnitudes[rows.start[~has_wrong_width, None] + np.arange(7, expected_width, 3)] = 0
    else:
        has_wrong_width = (rows.width < 5) | (rows.width % 2 == 0)
        expected = "a box has 5 (class, centre x, centre y, width, height), and a polygon 7, 9, 11 and so on"
    declared_ids = list(declared_names or [0])
    return [
        ("not-a-number", np.isnan(np.add.reduceat(rows.values, rows.start)), ""),
        ("wrong-column-count", has_wrong_width, "the row has {width} columns, but " + expected),
        (
            "bad-class-id",
            ~is_class_id,
            f"class {{cls}} is not a whole number from 0 to {limits.MAX_CLASSES - 1:,}",
        ),
        (
            "class-without-name",
            ~np.isin(cls, declared_ids) if declared_names else ~is_class_id,
            f"class {{cls}} has no name; the names run from {min(declared_ids)} to {max(declared_ids)}",
        ),
        (
            "row-in-pixels",
            np.maximum.reduceat(magnitudes, rows.start) > _MAX_NORMALIZED_COORDINATE,
            "the row seems to be in pixels; YOLO coordinates are fractions of the image size, from 0 to 1",
        ),
    ]


def _infer_keypoint_shape(context: ReadContext, rows: Rows) -> tuple[int, int]:
    """Return the keypoints per object and the values per keypoint, or (0, 0) if there are no keypoints.

    `kpt_shape` in data.yaml decides if it is valid, and otherwise the most common row width does.
    """
    if (config := context.config) and (shape := config.get_value("kpt_shape")):
        count, dimensions = parse_floats(shape) if isinstance(shape, list) and len(shape) == 2 else (0, 0)
        if 1 <= count <= limits.MAX_KEYPOINTS and dimensions in (2, 3):
            return int(count), int(dimensions)
        message = "`kpt_shape` must be a count of keypoints and 2 or 3, such as [17, 3]"
        config_file = config.get_relative_path(context.tree.root)
        context.report_error("keypoint-shape", message, config_file, config.line_by_key["kpt_shape"])
    if _get_declared_task(context) in ("segment", "obb") or not len(rows.width):
        return 0, 0
    extra_columns = int(np.bincount(rows.width).argmax()) - 5
    if not 0 < extra_columns <= 3 * limits.MAX_KEYPOINTS:
        return 0, 0
    if extra_columns % 3 == 0:
        typical_rows = np.flatnonzero(rows.width == extra_columns + 5)
        flags = rows.get_columns(typical_rows, first_column=5, column_count=extra_columns)[:, 2::3]
        # A polygon has an even number of coordinates, and none of them is 2.
        if np.isin(flags, (0, 1, 2)).all() and (
            context.task == "pose" or extra_columns % 2 or (flags == 2).any()
        ):
            keypoint_count = extra_columns // 3
            message = f"no `kpt_shape` is given, and the rows look like boxes with {keypoint_count} keypoints"
            context.report_note("label-kind", message, "read as keypoints")
            return keypoint_count, 3
    if context.task == "pose" and extra_columns % 2 == 0:
        return extra_columns // 2, 2
    if context.task == "pose" and extra_columns % 3 == 0:
        return extra_columns // 3, 3
    return (0, 0) if context.tree.is_synth_output else infer_landmarks(context, rows, extra_columns + 5)


def _get_declared_task(context: ReadContext) -> str | None:
    """Return the task that the user requested, or else the one in data.yaml, if any."""
    return context.task or (context.config.get_value("task") if context.config else None)


def _convert_rows(
    rows: Rows, image: Array, size: Array, is_valid: Array, keypoint_shape: tuple[int, int]
) -> Objects:
    """Convert the valid rows from normalized coordinates to `Objects` in pixels.

    `image` and `is_valid` have shape (row_count,), and `size` is the (row_count, 2) image width and height.
    """
    keypoint_count, dimensions = keypoint_shape
    is_box = (rows.width == 5) | bool(keypoint_count)
    box_rows = np.flatnonzero(is_valid & is_box)
    box = np.zeros((len(image), 4))
    for axis in (0, 1):  # one column at a time keeps temporary arrays small for millions of rows
        centre_indices = rows.start[box_rows] + 1 + axis
        centre = rows.values[centre_indices]
        half_extent = rows.values[centre_indices + 2] / 2
        image_side = size[box_rows, axis]
        for column, edge in ((axis, centre - half_extent), (axis + 2, centre + half_extent)):
            clipped = edge.clip(0, 1)
            snapped = np.where(np.abs(edge - clipped) < _ROUNDING_TOLERANCE, clipped, edge)
            box[box_rows, column] = snapped * image_side

    polygon_rows = np.flatnonzero(is_valid & ~is_box)
    point_counts = rows.width[polygon_rows] // 2
    points = rows.get_coordinates(polygon_rows).reshape(-1, 2) * size[polygon_rows].repeat(
        point_counts, axis=0
    )
    polygon = np.full(len(image), None)
    polygon[polygon_rows] = build_polygons(points, point_counts)
    box[polygon_rows] = shapely.bounds(polygon[polygon_rows])

    keypoints = np.zeros((len(image), keypoint_count, 3))
    if keypoint_count:
        values = rows.get_columns(box_rows, first_column=5, column_count=keypoint_count * dimensions)
        values = values.reshape(-1, keypoint_count, dimensions)
        xy = values[..., :2]
        flags = values[..., 2] if dimensions == 3 else 2 * ((xy >= 0).all(axis=2) & xy.any(axis=2))
        keypoints[box_rows] = np.dstack([xy * size[box_rows, None], np.ceil(flags).clip(0, 2)])
    classes = np.where(is_valid, rows.values[rows.start], 0)
    return build_objects(image, classes, box, is_valid, polygon=polygon, keypoints=keypoints, line=rows.line)


def _list_class_names(
    context: ReadContext, declared_names: dict[int, str] | None, classes: Array
) -> list[str]:
    """Return the class names in id order, with the id as the name of a class that has no declared name."""
    if declared_names:
        return [declared_names.get(cls, str(cls)) for cls in range(max(declared_names) + 1)]
    message = "no data.yaml, classes.txt or *.names names the classes"
    context.report_note("no-class-names", message, "ids are the names")
    return [str(cls) for cls in range(classes.max(initial=-1) + 1)]


def _infer_task(context: ReadContext, objects: Objects, widths: Array) -> Task:
    """Return detect, segment or obb from the declared task and the (n,) column counts of the valid rows.

    Four-corner polygons are oriented boxes if 90% are rectangles, unless they are mostly axis-aligned.
    """
    declared_task = _get_declared_task(context)
    row_count = len(widths)
    box_count = int((widths == 5).sum())
    if 0 < box_count < row_count:
        message = f"{box_count:,} rows are boxes and {row_count - box_count:,} are polygons"
        context.report_note("mixed-rows", message)
    if box_count == row_count:
        return "detect"
    # A stray box among oriented boxes has angle 0.
    if declared_task == "segment" or not np.isin(widths, (5, 9)).all():
        return "segment"
    if declared_task == "obb":
        return "obb"
    if 2 * box_count > row_count or find_axis_aligned_rectangles(objects)[widths == 9].mean() > 0.9:
        return "segment"  # assembly falls back to detect, with a note
    corners = shapely.get_coordinates(objects.polygon)
    is_oriented = (
        len(corners) == 5 * (row_count - box_count)
        and is_rectangle(corners.reshape(-1, 5, 2)[:, :4]).mean() >= 0.9
    )
    if not context.task:
        message = f"the polygons have 4 corners, which {'make' if is_oriented else 'do not make'} rectangles"
        geometry, other_task = ("oriented boxes", "segment") if is_oriented else ("polygons", "obb")
        context.report_note("label-kind", message, f"read as {geometry}; --task {other_task} says otherwise")
    return "obb" if is_oriented else "segment"


def _add_keypoint_metadata(context: ReadContext, labels: Labels, keypoint_count: int) -> Labels:
    """Return `labels` with the keypoint names and the flip permutation from data.yaml.

    Without `flip_idx`, the permutation is inferred from the names. An invalid one is reported as an error.
    """
    if not (config := context.config):
        return labels
    names = config.get_value("kpt_names")
    if isinstance(names, dict):
        names = next(iter(names.values()), None)
    if isinstance(names, list) and len(names) == keypoint_count and all(isinstance(n, str) for n in names):
        labels = replace(labels, keypoint_names=names, keypoint_flip=infer_flip_indices(names))
    flip = config.get_value("flip_idx")
    if is_permutation(flip, keypoint_count):
        return replace(labels, keypoint_flip=parse_floats(flip).astype(int).tolist())
    if flip:
        message = f"`flip_idx` must give each of the {keypoint_count} keypoints its partner, counting from 0"
        config_file = config.get_relative_path(context.tree.root)
        context.report_error("keypoint-shape", message, config_file, config.line_by_key["flip_idx"])
    return labels
