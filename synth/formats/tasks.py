"""Select the task of a dataset from its label geometry, and convert the labels to that task."""

from dataclasses import replace

import numpy as np
import shapely

from synth.core.dataset import Objects, Task
from synth.core.errors import UsageError
from synth.core.table import Array
from synth.formats.reading import Labels, ReadContext
from synth.formats.rings import fill_missing_polygons
from synth.geometry.boxes import compute_box_areas

# The fraction of objects that must have a polygon. Tools save an oriented box at angle 0 as a plain box.
_MIN_POLYGON_FRACTION = {"segment": 0.5, "obb": 0.1}
_MIN_NON_BOX_FRACTION = 0.1  # of objects whose polygon differs from their box


def convert_to_task(context: ReadContext, labels: Labels) -> Labels:
    """Convert the label geometry to the task that the user requested, or else to the detected task.

    Raise `UsageError` if the task is pose and the objects have no keypoints.
    """
    task = context.task or _select_task(context, labels)
    objects = labels.objects
    if task == "pose":
        if labels.task != "pose" and len(objects):
            raise UsageError("the task is pose, but the labels have no keypoints")
        return labels
    polygon, box = objects.polygon.copy(), objects.box.copy()
    is_instance = ~objects.crowd
    if task == "detect":
        # Other polygons stay, so that a transformed box is tight and `paste` can cut the object out.
        polygon[is_instance & find_axis_aligned_rectangles(objects)] = None
    elif task == "obb":
        polygon[is_instance] = fill_missing_polygons(polygon[is_instance], box[is_instance])
        needs_fit = is_instance & (shapely.get_num_coordinates(polygon) != 5)
        polygon[needs_fit] = shapely.oriented_envelope(polygon[needs_fit])
        is_degenerate = needs_fit & (shapely.area(polygon) == 0)
        polygon[is_degenerate] = shapely.Polygon([(0, 0)] * 5)  # dropped later, like any zero-area shape
        box[needs_fit] = shapely.bounds(polygon[needs_fit])
        if needs_fit.any():
            message = f"{needs_fit.sum():,} polygons do not have four corners"
            context.report_note("label-kind", message, "fitted with rectangles")
    objects = replace(objects, polygon=polygon, box=box, keypoints=objects.keypoints[:, :0])
    return replace(labels, task=task, objects=objects, keypoint_names=(), keypoint_flip=())


def _select_task(context: ReadContext, labels: Labels) -> Task:
    """Return the reader's task, or detect if it is undeclared and too many objects are plain boxes."""
    is_declared = context.config is not None and context.config.get_value("task") == labels.task
    if labels.task not in _MIN_POLYGON_FRACTION or is_declared or context.tree.is_synth_output:
        return labels.task
    is_instance = ~labels.objects.crowd
    object_count = int(is_instance.sum())
    has_polygon = shapely.is_geometry(labels.objects.polygon) & is_instance
    non_box_count = int((has_polygon & ~find_axis_aligned_rectangles(labels.objects)).sum())
    # Among other outlines a rectangle is an outline too, as on a facade. Alone, it is a converted box.
    has_outlines = labels.task == "obb" or non_box_count >= _MIN_NON_BOX_FRACTION * object_count
    if has_outlines and has_polygon.sum() >= _MIN_POLYGON_FRACTION[labels.task] * object_count:
        return labels.task
    message = f"{object_count - non_box_count:,} of {object_count:,} objects are axis-aligned boxes"
    context.report_note("label-kind", message, f"all are written as boxes; --task {labels.task} overrides")
    return "detect"


def find_axis_aligned_rectangles(objects: Objects) -> Array:
    """Return an (object_count,) mask of the polygons whose area is within 0.01% of their bounding box's."""
    return np.isclose(shapely.area(objects.polygon), compute_box_areas(objects.box), rtol=1e-4)
