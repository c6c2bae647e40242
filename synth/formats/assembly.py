"""Build a `Dataset` from the labels that a format reader parsed."""

from dataclasses import replace

import numpy as np
import shapely

from synth.core.dataset import Dataset, Images, Objects
from synth.formats.class_keys import SIMILAR_NAMES_ACTION, describe_similar_names, normalize_class_name
from synth.formats.coordinates import align_coordinate_frames
from synth.formats.discovery.layout import resolve_layout
from synth.formats.reading import Labels, ReadContext
from synth.formats.tasks import convert_to_task
from synth.formats.unread_files import report_unread_files
from synth.geometry.polygons import find_invalid_rows, make_valid_polygons


def assemble_dataset(context: ReadContext, labels: Labels, format_name: str) -> Dataset:
    """Return the `Dataset` of parsed `labels`, with splits, upright pixel coordinates and the selected task.

    Duplicate classes are merged. Unreadable images are reported and dropped, as are images outside the
    layout.
    """
    tree = context.tree
    is_member, split = resolve_layout(context, labels)
    headers = np.zeros((len(is_member), 3), np.int64)
    headers[is_member] = tree.read_image_headers(np.flatnonzero(is_member))
    size = headers[:, :2].copy()
    # Errors in the labels of an image outside the dataset must not stop the run.
    excluded = {tree.images[image] for image in np.flatnonzero(~is_member).tolist() if image in labels.files}
    context.findings[:] = [finding for finding in context.findings if finding.image not in excluded]
    for image, error in sorted(tree.image_errors.items()):
        if is_member[image]:
            context.report_error(error.kind, str(error), tree.images[image], image=image)
            is_member[image] = False
    report_unread_files(context, labels, is_member)
    labels = align_coordinate_frames(context, labels, is_member, size)
    labels = _merge_duplicate_classes(context, labels)
    labels = convert_to_task(context, labels)
    objects = _repair_rounded_polygons(labels.objects) if tree.is_synth_output else labels.objects
    label_files = [labels.files.get(image, "") for image in range(len(is_member))]
    image_metadata = [labels.image_metadata.get(image) for image in range(len(is_member))]
    dataset = Dataset(
        tree.root,
        tuple(labels.names),
        Images.from_columns(tree.images, size, split, label_files, headers[:, 2], image_metadata),
        objects,
        task=labels.task,
        source_format=format_name,
        category_ids=tuple(labels.category_ids),
        keypoint_names=tuple(labels.keypoint_names),
        keypoint_flip=tuple(labels.keypoint_flip),
        findings=(*tree.findings, *context.findings),
        metadata=labels.metadata,
    )
    if is_member.all():
        return dataset
    dataset = dataset.select_images(is_member)
    return replace(dataset, images=replace(dataset.images, group_id=np.arange(len(dataset.images))))


def _merge_duplicate_classes(context: ReadContext, labels: Labels) -> Labels:
    """Merge classes whose names differ only in whitespace or Unicode composition.

    Names that are merely similar, such as `B` and `b`, stay separate and are reported.
    """
    if context.tree.is_synth_output:
        return labels
    keys = [normalize_class_name(name) for name in labels.names]
    _, first_class, group = np.unique(np.array(keys, object), return_index=True, return_inverse=True)
    kept_classes = np.sort(first_class).tolist()
    for message in describe_similar_names(labels.names[cls] for cls in kept_classes):
        context.report_note("class-names-alike", message, SIMILAR_NAMES_ACTION)
    for cls in first_class[np.bincount(group) > 1]:
        message = f"several classes are named {labels.names[cls]!r}"
        context.report_repair("category-merged", message, "one class; later ids move down")
    new_class_ids = np.searchsorted(kept_classes, first_class[group])
    return replace(
        labels,
        names=[labels.names[cls] for cls in kept_classes],
        category_ids=[labels.category_ids[cls] for cls in kept_classes if labels.category_ids],
        objects=replace(labels.objects, cls=new_class_ids[labels.objects.cls]),
    )


def _repair_rounded_polygons(objects: Objects) -> Objects:
    """Repair, without a finding, invalid polygons whose area changes by under 0.01 pixel × their perimeter.

    That much comes from rounding when synth wrote them. Other invalid polygons are unchanged.
    """
    rows = find_invalid_rows(objects.polygon)
    invalid = objects.polygon[rows]
    repaired = make_valid_polygons(invalid)
    # Rounding moves an edge by less than 0.01 pixel, which bounds the change in area.
    is_rounding_error = np.abs(shapely.area(repaired) - shapely.area(invalid)) < 0.01 * shapely.length(
        invalid
    )
    is_rounding_error &= ~shapely.is_empty(repaired)
    polygon, box = objects.polygon.copy(), objects.box.copy()
    polygon[rows[is_rounding_error]] = repaired[is_rounding_error]
    box[rows] = shapely.bounds(polygon[rows])
    return replace(objects, polygon=polygon, box=box)
