"""Convert the records that a reader yields to `Labels`.

A reader indexes its document directly. The errors that a malformed one raises are reported here, against
the image if they come from its lazily evaluated `shapes`, and otherwise against the file.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import shapely

from synth.core import limits
from synth.core.dataset import UNSPLIT, Task
from synth.core.errors import DataError
from synth.core.table import Array, expand_ranges
from synth.formats.discovery.layout import assign_label_files
from synth.formats.discovery.split_names import infer_file_split
from synth.formats.discovery.tree import FileReadError
from synth.formats.keypoints import infer_flip_indices
from synth.formats.names import assign_class_ids
from synth.formats.readers.shapes import Shape, merge_groups
from synth.formats.reading import (
    Labels,
    ReadContext,
    build_objects,
    format_number_error,
    parse_floats,
    parse_localized_floats,
)
from synth.formats.rings import build_polygons

_STRUCTURE_ERRORS = (FileReadError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


@dataclass(slots=True)
class ImageRecord:
    """Holds what a label file states about one image."""

    reference: str  # the image's name or path as written; may be empty in a file named as its image
    shapes: Iterable[Shape]
    size: Sequence[float] | None = None  # the width and height of the coordinate frame
    is_relative: bool = False  # if true, the frame is scaled to the image, whatever its size
    split: int = UNSPLIT
    class_names: Sequence[str] = ()  # the classes that the file declares, in order
    keypoint_names: Sequence[str] = ()


Parser = Callable[[ReadContext, str], Iterable[ImageRecord]]  # takes a file relative to the dataset root


def read_per_image_files(context: ReadContext, files: list[str], parse: Parser) -> Labels:
    """Read files that each label the image of the same stem, or else the image that they refer to."""
    pairing = context.matcher.pair_label_files(files)
    for file in [*pairing.ambiguous_files, *pairing.unpaired_files]:
        references = [
            record.reference for record in _parse_file(context.copy_without_findings(), file, parse)
        ]
        images = list(chain(*context.matcher.resolve_references(filter(None, references), file).values()))
        if not pairing.pair_by_reference(file, images) and file not in pairing.ambiguous_files:
            context.report_orphan_label(file)
    context.report_pairing_errors(pairing)
    records = (
        (image, record)
        for image, file in sorted(pairing.label_files.items())
        for record in _parse_file(context, file, parse, image)
    )
    return _build_labels(context, pairing.label_files, records)


def read_multi_image_files(context: ReadContext, files: list[str], parse: Parser) -> Labels:
    """Read files that each label many images. An image that none lists is left out of the dataset.

    An image that one file lists twice is reported as an error.
    """
    records_by_file: dict[str, dict[int, ImageRecord]] = {}
    for file in files:
        records = _parse_file(context, file, parse)
        image_by_reference = context.locate_images({record.reference: 0 for record in records}, file)
        record_by_image = records_by_file[file] = {}
        file_split = infer_file_split(file)
        for record in records:
            if (image := image_by_reference.get(record.reference)) is None:
                continue
            if record.split == UNSPLIT:
                record.split = file_split
            if record_by_image.setdefault(image, record) is not record:
                message = f"{record.reference!r} is listed more than once"
                context.report_error("ambiguous-labels", message, file, image=image)
    file_by_image = assign_label_files(context, {file: set(found) for file, found in records_by_file.items()})
    selected = ((image, records_by_file[file].pop(image)) for image, file in sorted(file_by_image.items()))
    return replace(_build_labels(context, file_by_image, selected), lists_backgrounds=True)


def _parse_file(
    context: ReadContext, file: str, parse: Parser, image: int | None = None
) -> list[ImageRecord]:
    """Return the records of `file`, or report its error and return none."""
    try:
        records = list(parse(context, file))
        if not all(type(record.reference) is str for record in records):
            raise FileReadError("an image name is not text")
    except _STRUCTURE_ERRORS as error:
        context.report_unreadable_file(file, _describe_error(error), image)
        return []
    return records


def _describe_error(error: Exception) -> FileReadError:
    """Return the error to report for an exception that a reader raised on a malformed document."""
    if isinstance(error, FileReadError):
        return error
    if isinstance(error, KeyError):
        return FileReadError(f"the field {error} is missing")
    return FileReadError(f"a field has the wrong type or value ({str(error)[:200]})")


def _build_labels(
    context: ReadContext, files: dict[int, str], records: Iterable[tuple[int, ImageRecord]]
) -> Labels:
    """Convert (image index, record) pairs in image order to labels, and report invalid shapes."""
    record_by_image = {}
    shapes: list[Shape] = []
    images: list[int] = []
    for image, record in records:
        record_by_image[image] = record
        image_shapes = _collect_shapes(context, files[image], image, record)
        shapes += image_shapes
        images += [image] * len(image_shapes)
    names, rows, classes = _assign_classes(context, shapes, record_by_image.values())
    shapes, images = [shapes[row] for row in rows], [images[row] for row in rows]
    scale, declared_sizes = _resolve_frames(context, record_by_image)
    scale = scale[images]
    box, polygon, is_valid = _build_geometry(shapes, scale)
    for row in np.flatnonzero(~is_valid | (classes < 0)).tolist():
        image = images[row]
        kind, message = _describe_invalid_shape(shapes[row], classes[row] >= 0)
        message = f"an object of {context.tree.images[image]}: {message}"
        context.report_error(kind, message, files[image], shapes[row].line, image)
    keypoint_names, keypoints = _build_keypoints(shapes, record_by_image.values(), scale)
    objects = build_objects(
        images,
        classes,
        box,
        is_valid & (classes >= 0),
        polygon=polygon,
        keypoints=keypoints,
        crowd=[shape.crowd for shape in shapes],
        ignore=[shape.ignore for shape in shapes],
        metadata=[shape.metadata for shape in shapes],
        line=[shape.line for shape in shapes],
    )
    kinds = {shape.kind for shape in shapes if not shape.crowd}
    task: Task = "segment" if "polygon" in kinds else "obb" if "obb" in kinds else "detect"
    return Labels(
        names,
        objects,
        files,
        "pose" if keypoint_names else task,
        splits={image: record.split for image, record in record_by_image.items()},
        declared_sizes=declared_sizes,
        keypoint_names=keypoint_names,
        keypoint_flip=infer_flip_indices(keypoint_names),
    )


def _collect_shapes(context: ReadContext, file: str, image: int, record: ImageRecord) -> list[Shape]:
    """Return the shapes of one image with its groups merged, and release them from `record`.

    Lines and ungrouped points are reported and omitted. A malformed shape is an error, and gives no shapes.
    """
    try:
        shapes = list(record.shapes)
        if all(shape.kind == "box" and type(shape.label) is str and shape.group is None for shape in shapes):
            return shapes
        for shape in shapes:
            shape.label = str(shape.label) if type(shape.label) in (str, int) else ""
        shapes = list(merge_groups(shapes))
    except _STRUCTURE_ERRORS as error:
        cause = _describe_error(error)
        message = f"the labels of {context.tree.images[image]}: {cause}"
        context.report_error("bad-annotation", message, file, cause.line, image)
        return []
    finally:
        record.shapes = ()  # releases the parsed document
    objects = []
    for shape in shapes:
        if shape.kind == "point":
            message = f"the point {shape.label!r} is not grouped with one box or polygon"
            context.report_repair("point-without-object", message, "left out", file, shape.line)
        elif shape.kind == "line" or (
            shape.kind == "polygon" and len(shape.values) < 6 and not shape.geometry
        ):
            message = f"{shape.label!r} is a line, which has no area"
            context.report_repair("shape-without-area", message, "left out", file, shape.line)
        else:
            objects.append(shape)
    return objects


def _resolve_frames(
    context: ReadContext, record_by_image: dict[int, ImageRecord]
) -> tuple[Array, dict[int, list[float]]]:
    """Return the (image_count, 2) factors from coordinates to pixels, and declared sizes by image index.

    Only relative coordinates are scaled. Absolute ones, and those whose frame is transposed, get the factor 1
    and a declared size, which assembly compares with the image.
    """
    sized = {image: record for image, record in record_by_image.items() if record.size}
    images = np.array(list(sized), int)
    frame = parse_floats([side for record in sized.values() for side in record.size or ()]).reshape(-1, 2)
    actual = context.tree.read_image_sizes(images)
    # Relative coordinates survive resizing, but not a rotation, which exchanges width and height.
    is_transposed = (frame == actual[:, ::-1]).all(axis=1) & (actual[:, 0] != actual[:, 1])
    has_frame = (frame > 0).all(axis=1)
    is_scaled = np.array([record.is_relative for record in sized.values()], bool) & has_frame & ~is_transposed
    scale = np.ones((len(context.tree.images), 2))
    scale[images[is_scaled]] = actual[is_scaled] / frame[is_scaled]
    is_checked = has_frame & ~is_scaled
    return scale, dict(zip(images[is_checked].tolist(), frame[is_checked].tolist(), strict=True))


def _build_geometry(shapes: list[Shape], scale: Array) -> tuple[Array, Array, Array]:
    """Return the (n, 4) pixel boxes, the (n,) polygons and an (n,) validity mask. `scale` is (n, 2)."""
    raw_values = [shape.values for shape in shapes]
    counts = np.fromiter(map(len, raw_values), int, len(shapes))
    flat_values = list(chain.from_iterable(raw_values))
    values = parse_floats(flat_values)
    if len(unparsed := np.flatnonzero(np.isnan(values))):
        values[unparsed] = parse_localized_floats([str(flat_values[index]) for index in unparsed])
    starts = np.cumsum(counts) - counts
    is_box = np.array([shape.kind in ("box", "skeleton") for shape in shapes], bool)
    is_valid = np.where(is_box, counts == 4, (counts % 2 == 0) & (counts >= 4))
    is_valid[np.repeat(np.arange(len(shapes)), counts)[np.isnan(values)]] = False
    box = np.zeros((len(shapes), 4))
    rows = np.flatnonzero(is_valid & is_box)
    box[rows] = values[starts[rows, None] + np.arange(4)] * np.tile(scale[rows], 2)
    polygon = np.full(len(shapes), None)
    rows = np.flatnonzero(is_valid & ~is_box)
    has_geometry = np.array([shapes[row].geometry is not None for row in rows.tolist()], bool)
    for row in rows[has_geometry].tolist():
        polygon[row] = shapely.transform(shapes[row].geometry, scale[row].__mul__)
    ring_rows = rows[~has_geometry]
    points = values[expand_ranges(starts[ring_rows], starts[ring_rows] + counts[ring_rows])[1]].reshape(-1, 2)
    point_counts = counts[ring_rows] // 2
    polygon[ring_rows] = build_polygons(points * scale[ring_rows].repeat(point_counts, axis=0), point_counts)
    box[rows] = np.nan_to_num(shapely.bounds(polygon[rows]))
    return box, polygon, is_valid


def _describe_invalid_shape(shape: Shape, has_class: bool) -> tuple[str, str]:
    """Return the finding kind and the message for a shape without a class or with invalid coordinates."""
    if not has_class:
        return "class-without-name", "it has no class name"
    texts = ["" if value is None else str(value) for value in shape.values]
    for index in np.flatnonzero(np.isnan(parse_localized_floats(texts))):
        return "not-a-number", format_number_error(f"coordinate {index + 1}", texts[index])
    return "bad-annotation", f"{len(texts)} coordinates do not make a {shape.kind}"


def _assign_classes(
    context: ReadContext, shapes: list[Shape], records: Iterable[ImageRecord]
) -> tuple[list[str], list[int], Array]:
    """Return the class names, and each object's row in `shapes` and class id, which is -1 if invalid.

    A class-agnostic shape, such as KITTI's `DontCare`, becomes one crowd per class, as COCO evaluation needs.
    """
    is_agnostic = np.array([shape.is_class_agnostic for shape in shapes], bool)
    labels = [shape.label.strip() for shape in shapes if not shape.is_class_agnostic]
    names, label_classes = _resolve_labels(context, labels, records)
    rows, classes = expand_ranges(np.zeros(len(shapes), int), np.where(is_agnostic, len(names), 1))
    classes[~is_agnostic[rows]] = label_classes
    return names, rows.tolist(), classes


def _resolve_labels(
    context: ReadContext, labels: list[str], records: Iterable[ImageRecord]
) -> tuple[list[str], Array]:
    """Return the class names, declared ones first, and the (n,) class id of each label, or -1."""
    declared = [
        name.strip() for names in dict.fromkeys(tuple(r.class_names) for r in records) for name in names
    ]
    if not declared:
        return assign_class_ids(context, labels)
    names = list(dict.fromkeys(filter(None, [*declared, *sorted(set(labels))])))
    class_by_name = {name: cls for cls, name in enumerate(names)} | {"": -1}
    return names, np.fromiter(map(class_by_name.__getitem__, labels), np.int64, len(labels))


def _build_keypoints(
    shapes: list[Shape], records: Iterable[ImageRecord], scale: Array
) -> tuple[list[str], Array]:
    """Return the keypoint names, declared ones first, and the (n, keypoint_count, 3) keypoints in pixels.

    Absent and non-finite keypoints are zeros. Raise `DataError` if there are more names than the limit.
    """
    keypoints_by_row = {row: shape.keypoints for row, shape in enumerate(shapes) if shape.keypoints}
    declared = (record.keypoint_names for record in records if keypoints_by_row)
    names = list(dict.fromkeys(chain(*declared, *keypoints_by_row.values())))
    if len(names) > limits.MAX_KEYPOINTS:
        raise DataError(f"the labels name {len(names):,} keypoints; the limit is {limits.MAX_KEYPOINTS:,}")
    table = np.zeros((len(shapes), len(names), 3))
    for row, keypoints in keypoints_by_row.items():
        table[row] = [keypoints.get(name, (0, 0, 0)) for name in names]
    table = parse_floats(table.ravel().tolist()).reshape(table.shape)
    table[~np.isfinite(table).all(axis=2) | (table[..., 2] <= 0)] = 0
    table[..., :2] *= scale[:, None]
    return names, table
