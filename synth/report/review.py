"""Writes review.html, which browses every synthetic image and ranks the source objects by use count.

The page embeds labels as flat integer columns and links to the written images, so no image is decoded here.
"""

from typing import Any

import numpy as np

from synth.balancing.balancer import BalancePlan
from synth.core.dataset import Dataset
from synth.core.table import Array, compute_offsets
from synth.report import pages
from synth.results.balance import BalanceResult
from synth.synthesis.plan import KINDS

REVIEW_FILE_NAME = "review.html"


def write_review_page(result: BalanceResult, balance_plan: BalancePlan, balanced: Dataset) -> None:
    """Write review.html into the root of `balanced`, which has the kept originals, then the plan's images."""
    page = pages.render_review_page(result, _build_tables(balance_plan, balanced))
    (balanced.root / REVIEW_FILE_NAME).write_bytes(page)


def _build_tables(balance_plan: BalancePlan, balanced: Dataset) -> dict[str, Any]:
    """Return the page's data: five tables of columns, which refer to each other by row index."""
    dataset = balance_plan.dataset
    plan = balance_plan.planning_result.plan
    originals = balance_plan.kept_dataset
    original_count = len(originals.images)
    labels = slice(len(originals.objects), None)
    source_images, layer_sources = np.unique(plan.layers.source, return_inverse=True)
    source_objects, label_sources = np.unique(
        balance_plan.planning_result.labelled.object, return_inverse=True
    )
    source_paths = dataset.images.path[source_images].tolist()
    # An image that undersampling dropped can be a source, but has no file in the output.
    file_by_path = dict(zip(originals.images.path, balanced.images.path[:original_count], strict=True))
    return {
        "methods": KINDS,
        "skipped": balance_plan.config.source_references,
        "images": {
            "file": balanced.images.path[original_count:].tolist(),
            "size": _flatten_to_integers(plan.canvases.size),
            "method": _flatten_to_integers(plan.canvases.kind),
            "labelOffset": balanced.object_offsets[original_count:] - len(originals.objects),
            "layerOffset": compute_offsets(plan.layers.canvas, len(plan)),
        },
        "layers": {"sourceImage": layer_sources},
        "labels": {"box": _flatten_to_integers(balanced.objects.box[labels]), "sourceObject": label_sources},
        "sourceImages": {
            "path": source_paths,
            "file": [file_by_path.get(path) for path in source_paths],
            "size": _flatten_to_integers(dataset.images.size[source_images]),
        },
        "sourceObjects": {
            "sourceImage": np.searchsorted(source_images, dataset.objects.image[source_objects]),
            "index": dataset.objects.index[source_objects],
            "classId": dataset.objects.cls[source_objects],
            "box": _flatten_to_integers(dataset.objects.box[source_objects]),
        },
    }


def _flatten_to_integers(values: Array) -> Array:
    """Return `values` rounded to integers, as one contiguous row-major vector."""
    return np.rint(values).astype(np.int32).ravel()
