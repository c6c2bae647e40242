"""`synth.from_arrays`: a dataset from images and labels held in Python."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike

from synth.core import limits
from synth.core.dataset import SPLITS, UNSPLIT, Dataset, Images, Objects
from synth.core.errors import DataError, UsageError, format_unknown_name
from synth.core.findings import Finding
from synth.core.options import PathLike
from synth.core.parallel import map_parallel
from synth.core.table import Array
from synth.imaging.headers import ImageError, probe_image

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]

# Matrices that convert a row in each box format to x1, y1, x2, y2.
_TO_CORNERS = {
    "xyxy": np.eye(4),
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
_TO_BGR = {3: [2, 1, 0], 4: [2, 1, 0, 3]}


def from_arrays(
    images: Sequence[PathLike | ArrayLike] | Array,
    boxes: Sequence[ArrayLike] | Array | None,
    classes: Sequence[ArrayLike] | Array,
    *,
    names: Sequence[str] | Mapping[int, str] | None = None,
    polygons: Sequence[Sequence[Any] | None] | None = None,
    splits: Sequence[str | None] | None = None,
    box_format: BoxFormat = "xyxy",
    normalised: bool = False,
    bgr: bool = False,
) -> Dataset:
    """Build a dataset that every command accepts instead of a path. `convert` saves it.

    Every argument but `names` has one entry for each image. Labels are checked and repaired when a command
    uses the dataset, like those from files.

    Args:
        images: paths, or uint8 pixels shaped (height, width) or (height, width, channels). Pixels are kept
            as PNG files in a temporary directory until Python exits.
        boxes: an (n, 4) array for each image; None when `polygons` gives every object.
        classes: n class ids or class names for each image.
        names: the name of each class id. By default, the ids as text or the sorted class names.
        polygons: for each image, n outlines: a (k, 2) array, a Shapely polygon, or None for a bare box.
        splits: "train", "val" or "test" for each image. Commands draw the splits that are missing.
        box_format: corners, corner and size, or centre and size.
        normalised: coordinates are fractions of the image's width and height, not pixels.
        bgr: colour arrays are in OpenCV's order, not RGB.
    """
    if box_format not in _TO_CORNERS:
        raise UsageError(format_unknown_name("box_format", box_format, _TO_CORNERS))
    if not len(images):
        raise UsageError("images must be a list of paths or of pixel arrays, with at least one")
    for name, entries in (("boxes", boxes), ("classes", classes), ("polygons", polygons), ("splits", splits)):
        if entries is not None and len(entries) != len(images):
            raise UsageError(f"{name} has {len(entries):,} entries for {len(images):,} images")

    labels = [
        _convert_to_array(entry, f"classes[{row}]", None).reshape(-1) for row, entry in enumerate(classes)
    ]
    counts = [len(entry) for entry in labels]
    class_ids, class_names = _resolve_classes([label for entry in labels for label in entry.tolist()], names)
    image = np.repeat(np.arange(len(images)), counts)
    polygon = _build_polygons(polygons, counts)
    has_polygon = shapely.is_geometry(polygon)
    if boxes is None and not has_polygon.all():
        raise UsageError("without boxes, every object needs a polygon")
    box = (
        np.zeros((len(image), 4))
        if boxes is None
        else _concatenate_boxes(boxes, counts) @ _TO_CORNERS[box_format]
    )
    split = None if splits is None else [_parse_split(name) for name in splits]

    root, paths, size = _prepare_image_files(images, bgr)
    if normalised:
        box *= np.tile(size[image], 2)
        scale = np.repeat(size[image], shapely.get_num_coordinates(polygon), axis=0)
        polygon = shapely.transform(polygon, lambda points: points * scale)
    box[has_polygon] = shapely.bounds(polygon[has_polygon])
    if not normalised and len(box) and np.abs(box).max() <= 1.01:
        raise UsageError(
            "every label lies within the first pixel; pass normalised=True for fractions of the image size"
        )
    objects = Objects.from_columns(image, class_ids, box, polygon=polygon)
    task: Any = "segment" if has_polygon.any() else "detect"
    return Dataset(
        root, class_names, Images.from_columns(paths, size, split), objects, task, source_format="arrays"
    )


def _convert_to_array(values: Any, argument_name: str, dtype: Any) -> Array:
    """Return `values` as an array, empty for None, or raise `UsageError` that names `argument_name`."""
    try:
        return np.asarray([] if values is None else values, dtype)
    except (ValueError, TypeError) as error:
        raise UsageError(f"{argument_name} is not an array: {error}") from error


def _concatenate_boxes(boxes: Sequence[ArrayLike] | Array, counts: list[int]) -> Array:
    """Return all images' boxes as one (objects, 4) array, checking each against its entry in `counts`."""
    parts = [_convert_to_array(entry, f"boxes[{row}]", float) for row, entry in enumerate(boxes)]
    for row, (entry, count) in enumerate(zip(parts, counts, strict=True)):
        if entry.size != 4 * count or (count and entry.shape[-1] != 4):
            raise UsageError(
                f"boxes[{row}] has shape {entry.shape}, but classes[{row}] requires shape ({count}, 4)"
            )
    return np.concatenate([entry.reshape(-1, 4) for entry in parts])


def _build_polygons(polygons: Sequence[Sequence[Any] | None] | None, counts: list[int]) -> Array:
    """Return an (objects,) array with each object's Shapely polygon, or None where it has only a box."""
    geometries = np.full(sum(counts), None)
    start = 0
    for row, entry in enumerate(() if polygons is None else polygons):
        if entry is not None and len(entry) != counts[row]:
            raise UsageError(f"polygons[{row}] has {len(entry)} outlines for {counts[row]} objects")
        for index, outline in enumerate(() if entry is None else entry):
            geometries[start + index] = _build_polygon(outline, f"polygons[{row}][{index}]")
        start += counts[row]
    return geometries


def _build_polygon(outline: Any, argument_name: str) -> Any:
    """Convert (k, 2) or flat coordinates to a Shapely polygon. None and polygons are returned unchanged."""
    if outline is None or isinstance(outline, shapely.Polygon | shapely.MultiPolygon):
        return outline
    points = _convert_to_array(outline, argument_name, float)
    if points.size < 6 or points.size % 2 or (points.ndim > 1 and points.shape[-1] != 2):
        raise UsageError(f"{argument_name} has shape {points.shape}, not (3 or more, 2)")
    if not np.isfinite(points).all():
        raise UsageError(f"{argument_name} has a coordinate that is not a finite number")
    return shapely.Polygon(points.reshape(-1, 2))


def _resolve_classes(
    labels: list[Any], names: Sequence[str] | Mapping[int, str] | None
) -> tuple[list[int], tuple[str, ...]]:
    """Return the class index of each label, which is an id or a name, and the class names in order."""
    used_labels = set(labels)
    if names is None and all(isinstance(label, str) for label in used_labels):
        names = sorted(used_labels)
    elif names is None:
        integer_labels = [label for label in used_labels if isinstance(label, int | float) and label % 1 == 0]
        names = [str(cls) for cls in range(min(int(max(integer_labels, default=0)) + 1, limits.MAX_CLASSES))]
    name_by_id = dict(sorted(names.items()) if isinstance(names, Mapping) else enumerate(names))
    class_names = tuple(map(str, name_by_id.values()))
    if len(set(class_names)) < len(class_names):
        raise UsageError("names holds the same name twice")
    index_by_label = {key: cls for keys in (name_by_id, class_names) for cls, key in enumerate(keys)}
    if unknown := sorted(map(repr, used_labels - index_by_label.keys())):
        raise UsageError(
            f"classes holds {', '.join(unknown[:5])}, which is neither a class's id nor its name"
        )
    return [index_by_label[label] for label in labels], class_names


def _parse_split(name: str | None) -> int:
    """Return the split id for a split name, or `UNSPLIT` for None."""
    if name is not None and name not in SPLITS:
        raise UsageError(format_unknown_name("split", str(name), SPLITS))
    return UNSPLIT if name is None else SPLITS.index(name)


def _prepare_image_files(images: Sequence[Any] | Array, bgr: bool) -> tuple[Path, list[str], Array]:
    """Save in-memory images, and return the common root, the relative paths and the (n, 2) sizes."""
    in_memory = [not isinstance(image, str | os.PathLike) for image in images]
    directory = tempfile.mkdtemp(dir=_get_temporary_directory()) if any(in_memory) else ""

    def prepare_file(row: int) -> str:
        """Return the absolute path of image `row`, after saving it as a PNG file if it is in memory."""
        if not in_memory[row]:
            return os.path.abspath(os.path.expanduser(images[row]))
        path = Path(directory, f"{row:06d}.png")
        path.write_bytes(_encode_png(images[row], f"images[{row}]", bgr))
        return str(path)

    files = map_parallel(prepare_file, range(len(images)))
    if len(set(files)) < len(files):
        raise UsageError("images names a file twice; give each image once, with all its objects")
    size = np.zeros((len(files), 2), int)
    findings = []
    for row, file in enumerate(files):
        try:
            size[row] = probe_image(file)[:2]  # no fingerprint: the file may change while the dataset is kept
        except ImageError as error:
            findings.append(Finding("error", error.kind, str(error), file))
    if findings:
        raise DataError("some images can't be used:", findings)
    root = Path(os.path.commonpath(list({os.path.dirname(file) for file in files})))
    return root, [Path(file).relative_to(root).as_posix() for file in files], size


def _encode_png(image: Any, argument_name: str, bgr: bool) -> bytes:
    """Validate a pixel array or a Pillow image, and encode it as a PNG file."""
    # A Pillow image's own array may hold palette indices or CMYK, and is always in RGB order.
    is_pillow = hasattr(image, "convert")
    pixels = np.atleast_3d(
        _convert_to_array(image.convert("RGB") if is_pillow else image, argument_name, None)
    )
    if (
        pixels.dtype != np.uint8
        or pixels.ndim != 3
        or pixels.shape[2] not in (1, 3, 4)
        or 1 in pixels.shape[:2]
    ):
        raise UsageError(
            f"{argument_name} must be uint8 (height, width[, channels]), not {pixels.dtype} {pixels.shape}"
        )
    if not pixels.size:
        raise UsageError(f"{argument_name} has no pixels")
    if is_pillow or not bgr:
        pixels = pixels.take(_TO_BGR.get(pixels.shape[2], [0]), axis=2)
    return cv2.imencode(".png", pixels)[1].tobytes()


@cache
def _get_temporary_directory() -> str:
    """Return a temporary directory that is created on first use and removed when Python exits."""
    directory = tempfile.mkdtemp(prefix="synth-arrays-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
