"""Map label coordinates onto the upright images, where the label file uses another coordinate frame.

A file that declares another size than its image has is either right, because the image was resized or
carries an EXIF orientation that the labelling tool ignored, or wrong about the size alone. The extent of the
labels decides between the two.
"""

from dataclasses import replace

import numpy as np
import shapely

from synth.core.dataset import Objects
from synth.core.parallel import map_over_files
from synth.core.table import Array
from synth.formats.reading import Labels, ReadContext
from synth.geometry.boxes import transform_points
from synth.imaging.exif import ORIENTATION_TAG, TRANSPOSED_ORIENTATIONS, UPRIGHT
from synth.imaging.headers import open_with_pillow

MAX_NORMALIZED_COORDINATE = 1.1
_OVERHANG_TOLERANCE = 0.02  # of a side; hand-drawn labels exceed their frame by about this much
_MIN_LOG_ODDS = np.log(20)  # against the declared size, to overrule it
_MIN_VOTE_FRACTION = 0.9
# By EXIF orientation, the matrix from stored to upright coordinates, both as fractions of the image size.
_ORIENTATION_MATRICES = np.array(
    [
        [[1, 0, 0], [0, 1, 0]],
        [[-1, 0, 1], [0, 1, 0]],
        [[-1, 0, 1], [0, -1, 1]],
        [[1, 0, 0], [0, -1, 1]],
        [[0, 1, 0], [1, 0, 0]],
        [[0, -1, 1], [1, 0, 0]],
        [[0, -1, 1], [-1, 0, 1]],
        [[0, 1, 0], [-1, 0, 1]],
    ],
    float,
)


def align_coordinate_frames(context: ReadContext, labels: Labels, is_member: Array, size: Array) -> Labels:
    """Return `labels` in the pixels of the upright images, and report each change and each ambiguity.

    `is_member` is an (image_count,) mask of the dataset's images, and `size` their (image_count, 2) upright
    width and height in pixels.
    """
    objects = labels.objects
    declared = size.astype(float)
    if declared_sizes := {image: sides for image, sides in labels.declared_sizes.items() if image >= 0}:
        declared[list(declared_sizes)] = np.nan_to_num(np.array(list(declared_sizes.values()), float))
    extent = np.zeros_like(declared)
    for axis in (0, 1):
        np.maximum.at(extent[:, axis], objects.image, np.maximum(*objects.box[:, axis::2].T))
    object_counts = np.bincount(objects.image, minlength=len(size))
    is_normalized = _find_normalized_images(context, labels, extent, is_member & (object_counts > 0))
    is_mismatch = is_member & (declared != size).any(axis=1)
    if not (is_mismatch | is_normalized).any():
        return labels

    # A side of 0 or 1 is a placeholder, and a difference of one pixel is rounding.
    is_candidate = is_mismatch & (declared > 1).all(axis=1) & (np.abs(declared - size) > 1).any(axis=1)
    is_candidate &= object_counts > 0
    is_resized = is_candidate & _has_same_aspect_ratio(declared, size)
    is_transposed = is_candidate & ~is_resized & _has_same_aspect_ratio(declared[:, ::-1], size)
    orientation = _read_orientations(context, is_transposed)
    is_stored = np.isin(orientation, TRANSPOSED_ORIENTATIONS)
    is_reshaped = is_candidate & ~is_resized & ~is_stored
    # 1 for the declared frame, -1 for the image's own, and 0 if ambiguous.
    choice = np.where(is_stored & is_normalized, 1, -1)
    for group in (is_resized, is_stored, is_reshaped):
        rows = np.flatnonzero(group & ~is_normalized)
        choice[rows] = _select_frames(extent[rows], object_counts[rows], declared[rows], size[rows])
    is_error = (choice == 0) | (is_reshaped & (choice > 0))
    is_mapped = (choice > 0) & ~is_error
    orientation[~is_mapped] = UPRIGHT
    if (is_stored & is_mapped).any():
        orientation = _extend_orientations(context, orientation, size, is_member & ~is_mismatch)
    _report_size_mismatches(context, labels, declared, size, is_mismatch, is_error, is_mapped, orientation)

    frame = np.where(is_normalized[:, None], 1, np.where(is_mapped[:, None], declared, size)).clip(1)
    matrices = _ORIENTATION_MATRICES[orientation - 1] * size[:, :, None]
    matrices[:, :, :2] /= frame[:, None]
    rows = np.flatnonzero((is_mapped | is_normalized | (orientation != UPRIGHT))[objects.image])
    return replace(labels, objects=_transform_objects(objects, rows, matrices[objects.image[rows]]))


def _find_normalized_images(context: ReadContext, labels: Labels, extent: Array, has_objects: Array) -> Array:
    """Return an (image_count,) mask of the images whose label file has only fractions of the image size.

    `extent` is the (image_count, 2) largest x and y of each image's labels. A note is recorded if there are
    any. The mask is all false for a synth output, and if all these extents are integers.
    """
    is_small = has_objects & (extent.max(axis=1) <= MAX_NORMALIZED_COORDINATE)
    if context.tree.is_synth_output or not is_small.any():
        return np.zeros_like(is_small)
    files = np.array([labels.files.get(image, "") for image in range(len(extent))])
    is_normalized = is_small & ~np.isin(files, files[has_objects & ~is_small])
    if (has_objects & ~is_small).any():
        # A reader that declares no size may have scaled its coordinates itself, as YOLO's does.
        is_normalized &= np.isin(np.arange(len(extent)), list(labels.declared_sizes))
    if not (extent[is_normalized] % 1).any():  # a box of 0, 0, 1, 1 is a placeholder
        return np.zeros_like(is_small)
    message = f"the coordinates of {is_normalized.sum():,} images run from 0 to 1"
    action = "read as fractions of the image size"
    context.report_note("normalized-coordinates", message, action, str(files[is_normalized][0]))
    return is_normalized


def _has_same_aspect_ratio(first: Array, second: Array) -> Array:
    """Return an (n,) mask of the (n, 2) sizes that are proportional, up to rounding to whole pixels."""
    difference = np.abs(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0])
    return difference <= np.maximum(first.max(axis=1), second.max(axis=1))


def exceeds_frame(points: Array, frame: Array) -> Array:
    """Return an (n,) mask of the (n, 2) points beyond their (n, 2) frame size by over 2% plus one pixel."""
    return np.logical_or(*(points > (1 + _OVERHANG_TOLERANCE) * frame + 1).T)


def _select_frames(extent: Array, object_counts: Array, declared: Array, size: Array) -> Array:
    """Return (n,) values: 1 if an image's labels are in its `declared` frame, -1 if in `size`, else 0.

    Labels that fit only one frame decide their own image, and vote for the others. Without a clear vote,
    objects that are spread uniformly favour the smaller frame, each by the ratio of the two areas.
    """
    exceeds_declared = exceeds_frame(extent, declared)
    choice = exceeds_frame(extent, size).astype(int) - exceeds_declared
    is_undecided = choice == 0
    if choice.any():
        vote = np.sign(choice.sum())
        is_clear = (choice == vote).sum() >= _MIN_VOTE_FRACTION * np.count_nonzero(choice)
        choice[is_undecided] = vote if is_clear else 0
    elif not exceeds_declared.any():
        log_odds = (object_counts * np.log(declared.prod(axis=1) / size.prod(axis=1))).sum()
        choice[:] = 1 if log_odds <= 0 else -int(log_odds >= _MIN_LOG_ODDS)
    return choice


def _read_orientations(context: ReadContext, mask: Array) -> Array:
    """Return the (image_count,) EXIF orientation of the images in `mask`, and `UPRIGHT` for the others."""
    paths = [context.get_absolute_path(context.tree.images[image]) for image in np.flatnonzero(mask)]
    orientation = np.full(len(mask), UPRIGHT)
    orientation[mask] = map_over_files(_read_orientation, paths)
    return orientation


def _read_orientation(path: str) -> int:
    """Return the EXIF orientation, 1 to 8, of an image file; `UPRIGHT` if it has no valid one."""
    try:
        with open_with_pillow(path) as image:
            orientation = image.getexif().get(ORIENTATION_TAG)
    except Exception:  # Pillow's plugins raise many types; decoders ignore damaged EXIF data too
        return UPRIGHT
    return int(orientation) if orientation in range(1, 9) else UPRIGHT


def _extend_orientations(context: ReadContext, orientation: Array, size: Array, is_matching: Array) -> Array:
    """Add the orientations that leave the size unchanged, given that the labelling tool ignored EXIF.

    `is_matching` masks the images whose declared size is their upright `size`. If any of them has width and
    height exchanged by EXIF, some tool did apply it, and `orientation` is returned unchanged.
    """
    others = _read_orientations(context, is_matching)
    is_applied = np.isin(others, TRANSPOSED_ORIENTATIONS) & (size[:, 0] != size[:, 1])
    return orientation if is_applied.any() else np.where(is_matching, others, orientation)


def _report_size_mismatches(
    context: ReadContext,
    labels: Labels,
    declared: Array,
    size: Array,
    is_mismatch: Array,
    is_error: Array,
    is_mapped: Array,
    orientation: Array,
) -> None:
    """Record a finding for each labelled image whose `declared` size or EXIF orientation needed handling.

    It is an error where `is_error`. Otherwise it is a repair: the labels were rotated (`orientation`), scaled
    (`is_mapped`), or left as they are. Arrays have one row per image.
    """
    for image in np.flatnonzero(is_mismatch | (orientation != UPRIGHT)).tolist():
        if (file := labels.files.get(image)) is None:
            continue
        path = context.tree.images[image]
        message = "{} is {:g}×{:g}, not {:g}×{:g}".format(path, *size[image], *declared[image])
        if is_error[image]:
            message += (
                "; it may have been resized, cropped or rotated after labelling. Restore the image, "
                "or correct the size in the label file if the labels are right"
            )
            context.report_error("labels-for-another-size", message, file, image=image)
        elif orientation[image] != UPRIGHT:
            message = f"{path} was labelled without its EXIF orientation, {orientation[image]}"
            context.report_repair("labels-before-rotation", message, "labels rotated with the image", file)
        elif is_mapped[image]:
            context.report_repair("image-resized", message, "labels scaled to the image", file)
        else:
            context.report_repair("wrong-image-size", message, "the image's own size is used", file)


def transform_shapes(shapes: Array, matrices: Array) -> Array:
    """Return (n,) Shapely shapes or None, each transformed by its row of the (n, 2, 3) `matrices`."""
    vertex_matrices = matrices.repeat(shapely.get_num_coordinates(shapes), axis=0)
    return shapely.transform(shapes, lambda points: transform_points(points, vertex_matrices))


def _transform_objects(objects: Objects, rows: Array, matrices: Array) -> Objects:
    """Apply (n, 2, 3) axis-preserving `matrices` to the boxes, polygons and keypoints at the (n,) `rows`."""
    box, polygon, keypoints = objects.box.copy(), objects.polygon.copy(), objects.keypoints.copy()
    corners = transform_points(box[rows].reshape(-1, 2, 2), matrices[:, None])
    box[rows] = np.sort(corners, axis=1).reshape(-1, 4)
    polygon[rows] = transform_shapes(polygon[rows], matrices)
    is_labelled = keypoints[rows, :, 2:] > 0
    keypoints[rows, :, :2] = transform_points(keypoints[rows, :, :2], matrices[:, None]) * is_labelled
    return replace(objects, box=box, polygon=polygon, keypoints=keypoints)
