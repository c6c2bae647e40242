"""Collects the thumbnails, size histograms and reproduction command of each report, and writes the report."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from synth.balancing.balancer import BalancePlan
from synth.checks.outliers import find_outliers
from synth.core.dataset import TRAIN, Dataset
from synth.core.errors import DataError
from synth.core.table import Array
from synth.core.workers import resolve_worker_count
from synth.datasets.statistics import compute_size_histogram, compute_sizes_by_class
from synth.output import files as output_files
from synth.report import pages
from synth.report.examples import select_display_classes, select_examples
from synth.report.overlays import LabelledImage
from synth.report.reproduction import build_reproduction_command
from synth.report.review import write_review_page
from synth.report.thumbnails import Thumbnail, render_thumbnail
from synth.results.balance import BalanceResult
from synth.synthesis.plan import KINDS

if TYPE_CHECKING:
    from synth.results.compare import CompareResult
    from synth.results.inspect import InspectResult

REPORT_FILE_NAME = "report.html"
_MAX_THUMBNAILS_PER_CLASS = 4
# `balance` has the lower limit because it writes a report on every run, and `inspect` only on request.
_MAX_BALANCE_THUMBNAILS = 28
_MAX_INSPECT_THUMBNAILS = 80


def write_balance_report(
    result: BalanceResult, balancing: BalancePlan, balanced: Dataset, workers: int, in_memory: bool
) -> None:
    """Write report.html and review.html into the root directory of `balanced`.

    `balanced` is the output dataset: the kept originals, followed by the plan's images. `in_memory` is True
    when the input was a `Dataset` object, in which case the report shows Python code to reproduce the run.
    """
    original_count = len(balancing.kept_dataset.images)
    kinds = balancing.planning_result.plan.canvases.kind
    roles = np.array(["original", *KINDS])[np.concatenate([np.zeros(original_count, int), kinds + 1])]
    is_counted = balanced.get_counted_mask(TRAIN)
    is_synthetic = balanced.objects.image >= original_count
    original_counts = balancing.dataset.count_objects(TRAIN)
    synthetic_counts = balanced.count_objects(TRAIN) - balancing.kept_dataset.count_objects(TRAIN)

    classes = select_display_classes(original_counts, synthetic_counts, _MAX_BALANCE_THUMBNAILS)
    examples_per_class = min(_MAX_BALANCE_THUMBNAILS // len(classes), _MAX_THUMBNAILS_PER_CLASS)
    # A class with at least two thumbnails starts with one original, for comparison.
    originals_per_class = min(examples_per_class - 1, 1) if synthetic_counts.any() else examples_per_class
    selections = [
        (is_counted & ~is_synthetic, originals_per_class),
        (is_counted & is_synthetic, examples_per_class - originals_per_class),
    ]
    gallery = _build_gallery(balanced, roles, classes, selections, workers)

    size_pairs = list(
        zip(
            compute_sizes_by_class(balancing.dataset, TRAIN),
            compute_sizes_by_class(balanced, TRAIN),
            strict=True,
        )
    )
    size_charts = [
        pages.SizeChart(
            cls,
            [float(np.median(class_sizes)) for class_sizes in size_pairs[cls]],
            list(map(compute_size_histogram, size_pairs[cls])),
        )
        for cls in select_display_classes(original_counts, synthetic_counts, pages.MAX_SIZE_CHARTS)
        if all(map(len, size_pairs[cls]))
    ]
    reproduction = build_reproduction_command(result.settings, result.out, balanced.root, in_memory)
    outliers = _build_outlier_gallery(balancing.dataset, workers)
    (balanced.root / REPORT_FILE_NAME).write_bytes(
        pages.render_balance_page(result, gallery, outliers, size_charts, reproduction)
    )
    write_review_page(result, balancing, balanced)


def write_inspect_report(result: "InspectResult", dataset: Dataset, path: Path) -> None:
    """Write the HTML report of `inspect` to `path`, with thumbnails from `dataset`."""
    counts = dataset.count_objects()
    classes = select_display_classes(counts, counts, _MAX_INSPECT_THUMBNAILS)
    examples_per_class = min(_MAX_INSPECT_THUMBNAILS // max(len(classes), 1), _MAX_THUMBNAILS_PER_CLASS)
    roles = np.array(["unsplit", "train", "val", "test"])[dataset.images.split + 1]
    gallery = _build_gallery(
        dataset, roles, classes, [(dataset.get_counted_mask(), examples_per_class)], resolve_worker_count()
    )
    outliers = _build_outlier_gallery(dataset, resolve_worker_count())
    output_files.write_file_atomically(path, pages.render_inspect_page(result, gallery, outliers))


def write_compare_report(result: "CompareResult") -> None:
    """Write report.html into the experiment's output directory."""
    output_files.write_file_atomically(result.out / REPORT_FILE_NAME, pages.render_compare_page(result))


def _build_outlier_gallery(dataset: Dataset, workers: int) -> pages.Gallery:
    """Render thumbnails that show only the labels of size and shape outliers, and return them by class ID."""
    outliers = replace(dataset, objects=dataset.objects[find_outliers(dataset)])
    counts = outliers.count_objects()
    classes = select_display_classes(counts, counts, _MAX_BALANCE_THUMBNAILS // _MAX_THUMBNAILS_PER_CLASS)
    selections = [(outliers.get_counted_mask(), _MAX_THUMBNAILS_PER_CLASS)]
    return _build_gallery(outliers, np.full(len(dataset.images), "outlier"), classes, selections, workers)


def _build_gallery(
    dataset: Dataset, roles: Array, classes: list[int], selections: list[tuple[Array, int]], workers: int
) -> pages.Gallery:
    """Render example thumbnails and return them by class ID.

    `roles` (images,) holds each image's caption. Each item of `selections` is a mask (objects,) of candidates
    and the number of examples per class to select from them. An undecodable image is omitted.
    """
    objects = dataset.objects
    selected_rows = []
    for mask, examples_per_class in selections:
        rows = np.flatnonzero(mask)
        indices_by_class = select_examples(
            objects.image[rows], objects.cls[rows], classes, examples_per_class
        )
        selected_rows += [rows[index] for indices in indices_by_class.values() for index in indices]

    def render_example(row: int) -> Thumbnail | None:
        """Return a thumbnail for the object at index `row`, or None if its image cannot be decoded."""
        # A copied original may be corrupt. `validate` reports that; it must not fail the run here.
        with suppress(DataError):
            return render_thumbnail(
                LabelledImage.from_dataset(dataset, objects.image[row]),
                roles[objects.image[row]],
                objects.box[row],
            )
        return None

    gallery: dict[int, list[Thumbnail]] = {cls: [] for cls in classes}
    with ThreadPoolExecutor(workers) as pool:
        for row, thumbnail in zip(selected_rows, pool.map(render_example, selected_rows), strict=True):
            gallery[objects.cls[row]] += [thumbnail] if thumbnail else []
    return gallery
