"""Builds the cells of a preview sheet from an unrendered plan or from an output directory."""

from typing import Protocol

import cv2
import numpy as np

from synth.balancing.balancer import BalancePlan
from synth.balancing.writer import assign_synthetic_paths
from synth.core.dataset import TRAIN, Dataset
from synth.core.table import Array
from synth.formats.manifest import iter_manifest_entries
from synth.geometry.boxes import transform_points
from synth.output import writer as output
from synth.report.examples import select_examples
from synth.report.overlays import LabelledImage, get_box_corners
from synth.report.sheet import Cell, Panel
from synth.synthesis.plan import KINDS
from synth.synthesis.planning.labels import build_labels
from synth.synthesis.rendering.canvas import CanvasRenderer


class PreviewSource(Protocol):
    """The synthetic objects that a preview can show, as columns sorted by image."""

    originals: Dataset  # The original images that the output keeps.
    image_indices: Array  # (objects,)
    class_ids: Array  # (objects,)

    def build_panels(self, row: int) -> list[Panel]:
        """Return a panel of object `row`'s source image, if available, then one of its synthetic image."""


class PlanPreviewSource:
    """The synthetic objects of a balance plan. Only the images that are shown get rendered."""

    def __init__(self, balance_plan: BalancePlan) -> None:
        """Index the synthetic objects of `balance_plan`."""
        self._dataset = balance_plan.dataset
        self._planning_result = balance_plan.planning_result
        self._projections = self._planning_result.counted_labels
        self._paths = assign_synthetic_paths(
            self._planning_result.plan, output.assign_output_paths(balance_plan.kept_dataset)
        )
        self.originals = balance_plan.kept_dataset
        self.image_indices = self._planning_result.plan.layers.canvas[self._projections.layer]
        self.class_ids = self._dataset.objects.cls[self._projections.object]

    def build_panels(self, row: int) -> list[Panel]:
        """Return panels of object `row`'s source image and of its lazily rendered synthetic image."""
        plan = self._planning_result.plan
        labelled = self._planning_result.labelled
        canvas_index = self.image_indices[row]
        canvas_objects = labelled[plan.layers.canvas[labelled.layer] == canvas_index]
        synthetic_image = LabelledImage(
            self._paths[canvas_index],
            plan.canvases.size[canvas_index],
            build_labels(self._planning_result.sources, plan.layers, canvas_objects),
            lambda _: CanvasRenderer(plan.select_canvases(np.array([canvas_index]))).render_canvas(0),
        )
        layer_index = self._projections.layer[row]
        return _build_panel_pair(
            source_image=LabelledImage.from_dataset(self._dataset, plan.layers.source[layer_index]),
            synthetic_image=synthetic_image,
            method=KINDS[plan.canvases.kind[canvas_index]],
            matrix=plan.layers.matrix[layer_index],
            window=plan.layers.window[layer_index],
        )


class OutputPreviewSource:
    """The synthetic objects of a written output, traced to their sources through its manifest."""

    def __init__(self, dataset: Dataset) -> None:
        """Read the manifest in `dataset.root`, and index the objects of the synthetic images."""
        self._dataset = dataset
        index_by_path = {path: index for index, path in enumerate(dataset.images.path)}
        entries = {
            index_by_path[entry["file"]]: entry
            for entry in iter_manifest_entries(dataset.root)
            if entry["file"] in index_by_path
        }
        self._synthetic_entries = {
            index: entry for index, entry in entries.items() if entry["kind"] != "original"
        }
        self._index_by_source_path = {
            entry["sources"][0]: index for index, entry in entries.items() if entry["kind"] == "original"
        }
        is_synthetic = np.isin(np.arange(len(dataset.images)), list(self._synthetic_entries))
        self._objects = dataset.objects[dataset.get_counted_mask(TRAIN) & is_synthetic[dataset.objects.image]]
        self.originals = dataset.select_images(~is_synthetic)
        self.image_indices = self._objects.image
        self.class_ids = self._objects.cls

    def build_panels(self, row: int) -> list[Panel]:
        """Return panels of object `row`'s source image, unless it was undersampled, and synthetic image."""
        image_index = self.image_indices[row]
        entry = self._synthetic_entries[image_index]
        synthetic_image = LabelledImage.from_dataset(self._dataset, image_index)
        method = entry.get("method", entry["kind"])
        box = self._objects.box[row]
        center = (box[:2] + box[2:]) / 2
        object_index = row - np.searchsorted(self.image_indices, image_index)
        # Empty if the label file has more objects than the manifest.
        source_paths = [origin["source"] for origin in entry["objects"][object_index : object_index + 1]]
        for layer in reversed(entry["layers"]):
            window = np.array(layer["window"])
            contains_center = (window[:2] <= center).all() and (center <= window[2:]).all()
            source_index = self._index_by_source_path.get(layer["source"])
            if contains_center and layer["source"] in source_paths and source_index is not None:
                source_image = LabelledImage.from_dataset(self._dataset, source_index)
                matrix = np.reshape(layer["matrix"], (2, 3))
                return _build_panel_pair(source_image, synthetic_image, method, matrix, window)
        return [Panel(synthetic_image, method)]


def build_cells(source: PreviewSource, class_ids: list[int], example_count: int) -> list[Cell]:
    """Return up to `example_count` cells per class: synthetic examples, or originals if it has none."""
    originals = source.originals
    original_counts = originals.count_objects(TRAIN)
    train_objects = originals.objects[originals.get_counted_mask(TRAIN)]
    synthetic_rows = select_examples(source.image_indices, source.class_ids, class_ids, example_count)
    unchanged_ids = [class_id for class_id in class_ids if not synthetic_rows[class_id]]
    original_rows = select_examples(train_objects.image, train_objects.cls, unchanged_ids, example_count)
    cells = []
    for class_id in class_ids:
        synthetic_count = np.count_nonzero(source.class_ids == class_id)
        caption = f"{original_counts[class_id]:,} original and {synthetic_count:,} synthetic objects"
        cells += [Cell(class_id, caption, source.build_panels(row)) for row in synthetic_rows[class_id]]
        for row in original_rows.get(class_id, ()):
            panel = Panel(LabelledImage.from_dataset(originals, train_objects.image[row]), "original")
            cells.append(Cell(class_id, caption, [panel]))
    return cells


def _build_panel_pair(
    source_image: LabelledImage, synthetic_image: LabelledImage, method: str, matrix: Array, window: Array
) -> list[Panel]:
    """Return both panels, with `window` outlined in each unless it covers the whole synthetic image.

    `matrix` is the (2, 3) affine transform from source to canvas pixels; `window` is xyxy in canvas pixels.
    """
    if window.tolist() == [0, 0, *synthetic_image.size]:
        return [Panel(source_image, "source"), Panel(synthetic_image, method)]
    corners = get_box_corners(window.astype(float))
    source_corners = transform_points(corners, cv2.invertAffineTransform(matrix))
    return [Panel(source_image, "source", source_corners), Panel(synthetic_image, method, corners)]
