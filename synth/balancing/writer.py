"""Writes a balanced dataset: the original images, the rendered plan, their labels and the manifest."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from synth.balancing.balancer import BalancePlan
from synth.core.dataset import TRAIN, Dataset, Images, Objects
from synth.core.findings import Finding
from synth.core.progress import Progress
from synth.core.table import compute_offsets
from synth.output import writer as output
from synth.synthesis.plan import DUPLICATE, KINDS, Plan
from synth.synthesis.planning.labels import build_labels
from synth.synthesis.planning.planner import PlanningResult

Renderer = Callable[[Plan, Sequence[str], int, Progress], None]
"""Renders a plan, given one output path per canvas, the worker count and a progress callback."""

_JPEG_BYTES_PER_PIXEL = 0.4  # Photographs at the renderer's quality take 0.15 to 0.5.


def estimate_output_bytes(balance_plan: BalancePlan) -> int:
    """Return the approximate total size of the kept, duplicated and rendered image files."""
    kept_dataset = balance_plan.kept_dataset
    plan = balance_plan.planning_result.plan
    is_duplicate = plan.canvases.kind == DUPLICATE
    duplicates = replace(
        kept_dataset, images=balance_plan.dataset.images[plan.get_first_sources()[is_duplicate]]
    )
    formats = plan.compute_canvas_formats()
    bytes_per_pixel = {
        key: _JPEG_BYTES_PER_PIXEL if key.suffix == ".jpg" else np.dtype(key.dtype).itemsize * key.band_count
        for key in set(formats)
    }
    rendered_bytes = (plan.canvases.size.prod(axis=1) * ~is_duplicate) @ [
        bytes_per_pixel[key] for key in formats
    ]
    return (
        int(rendered_bytes)
        + output.estimate_image_bytes(kept_dataset)
        + output.estimate_image_bytes(duplicates)
    )


def write_balanced_dataset(
    balance_plan: BalancePlan,
    directory: Path,
    label_formats: Sequence[str],
    renderer: Renderer,
    workers: int,
    progress: Progress,
) -> tuple[Dataset, list[Finding]]:
    """Write images, labels and manifest to `directory`.

    Return the written dataset, and findings for the data that `label_formats` can't represent.
    """
    kept_dataset = balance_plan.kept_dataset
    planning_result = balance_plan.planning_result
    plan = planning_result.plan
    originals = output.assign_output_paths(kept_dataset)
    paths = assign_synthetic_paths(plan, originals)
    labels = build_labels(planning_result.sources, plan.layers, planning_result.labelled)
    synthetic_objects = replace(labels, image=labels.image + len(kept_dataset.images))
    balanced = replace(
        originals,
        images=Images.concat([originals.images, Images.from_columns(paths, plan.canvases.size, TRAIN)]),
        objects=Objects.concat([originals.objects, synthetic_objects]),
    )
    if balanced.task == "detect":  # Its polygons are outlines for `paste`, not labels.
        no_polygons = np.empty(len(balanced.objects), object)
        balanced = replace(balanced, objects=replace(balanced.objects, polygon=no_polygons))
    entries = itertools.chain(
        output.iter_original_entries(kept_dataset, originals), _iter_synthetic_entries(planning_result, paths)
    )
    with output.start_label_writer(balanced, entries, directory, label_formats, workers) as wait_for_findings:
        output.copy_images(kept_dataset, originals, directory, workers, progress)
        renderer(plan, [f"{directory}/{path}" for path in paths], workers, progress)
        return replace(balanced, root=directory), wait_for_findings()


def assign_synthetic_paths(plan: Plan, originals: Dataset) -> list[str]:
    """Return each canvas's relative output path, with a file name prefix that no original image has."""
    file_names = [path.rpartition("/")[2].lower() for path in originals.images.path]
    prefixes = (f"synth{number or ''}_" for number in itertools.count())
    prefix = next(prefix for prefix in prefixes if not any(name.startswith(prefix) for name in file_names))
    is_duplicate = (plan.canvases.kind == DUPLICATE).tolist()
    sources = plan.source_paths[plan.get_first_sources()]
    suffixes = (
        PurePosixPath(source).suffix if is_copy else pixel_format.suffix
        for source, is_copy, pixel_format in zip(
            sources, is_duplicate, plan.compute_canvas_formats(), strict=True
        )
    )
    return [f"images/train/{prefix}{index:06d}{suffix}" for index, suffix in enumerate(suffixes)]


def _iter_synthetic_entries(planning_result: PlanningResult, paths: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the manifest entry of each canvas: its file, its layers and the origin of each object."""
    plan = planning_result.plan
    layers = plan.layers
    projections = planning_result.counted_labels
    layer_sources = plan.source_paths[layers.source].tolist()
    layer_rows = list(
        zip(
            layer_sources,
            layers.matrix.reshape(-1, 6).round(8).tolist(),
            layers.window.tolist(),
            layers.extract_rings(),
            strict=True,
        )
    )
    object_rows = list(
        zip(
            projections.layer.tolist(),
            planning_result.sources.objects.index[projections.object].tolist(),
            projections.visible.round(4).tolist(),
            strict=True,
        )
    )
    layer_ranges = itertools.pairwise(compute_offsets(layers.canvas, len(plan)).tolist())
    object_ranges = itertools.pairwise(compute_offsets(layers.canvas[projections.layer], len(plan)).tolist())
    for path, kind, layer_range, object_range in zip(
        paths, plan.canvases.kind.tolist(), layer_ranges, object_ranges, strict=True
    ):
        yield {
            "file": path,
            "split": "train",
            "kind": "duplicate" if kind == DUPLICATE else "synthetic",
            "method": KINDS[kind],
            "sources": list(dict.fromkeys(layer_sources[slice(*layer_range)])),
            "layers": [
                {"source": source, "matrix": matrix, "window": window, "outline": outline or None}
                for source, matrix, window, outline in layer_rows[slice(*layer_range)]
            ],
            "objects": [
                {"source": layer_sources[layer], "index": index, "visible": visibility}
                for layer, index, visibility in object_rows[slice(*object_range)]
            ],
        }
