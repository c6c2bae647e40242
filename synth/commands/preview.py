"""The `synth preview` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from synth.balancing.balancer import BalancePlan, plan_balancing
from synth.balancing.config import DEFAULT_OUTPUT_DIRECTORY, BalanceConfig
from synth.balancing.skipped_sources import SkipSource
from synth.balancing.summary import build_advice, summarize_classes
from synth.balancing.targets import Target
from synth.core.dataset import TRAIN, Dataset
from synth.core.errors import DataError, OutputError, UsageError, format_unknown_name
from synth.core.files import get_cache_directory
from synth.core.options import DatasetLike, PathLike, SplitOptions
from synth.core.progress import Progress, ignore_progress
from synth.core.table import Array
from synth.core.workers import apply_worker_limit, resolve_worker_count
from synth.datasets import loading
from synth.datasets.inputs import list_input_paths
from synth.formats.discovery.archives import resolve_directory
from synth.formats.manifest import iter_manifest_entries
from synth.output import files as output_files
from synth.report.examples import select_display_classes
from synth.report.preview_sources import OutputPreviewSource, PlanPreviewSource, PreviewSource, build_cells
from synth.report.sheet import Cell, draw_sheet, encode_sheet, find_unrenderable_classes
from synth.results.preview import Example, PreviewClass, PreviewResult

_DEFAULT_FILE_NAME = "preview.jpg"
_REPLANNING_OPTIONS = ("split", "group", "resplit", "rename", "drop_class", "slice")
# Examples per sheet.
_MAX_EXAMPLES = 40
_DEFAULT_EXAMPLES = 8
_DEFAULT_ENLARGED_EXAMPLES = 4


@apply_worker_limit
def preview(
    dataset: DatasetLike = ".",
    *,
    classes: str | Sequence[str] = (),
    count: int | None = None,
    out: PathLike | None = None,
    target: Target = None,
    method: str = "auto",
    undersample: bool = False,
    undersample_by: str | None = None,
    recipe: PathLike | dict[str, Any] = "default",
    rare: Sequence[str] = (),
    max_reuse: int | None = None,
    max_size: int | None = None,
    no_mirror: bool = False,
    skip_source: SkipSource = (),
    seed: int = 0,
    workers: int | None = None,
    progress: Progress = ignore_progress,
    **options: Unpack[SplitOptions],
) -> PreviewResult:
    """Draw some of the images that `balance` would make with the same arguments, each beside its source.

    Given an output directory and none of `balance`'s arguments, it shows the images that are there.
    In a notebook, the result displays as the sheet.

    Args:
        classes: Show only these classes, enlarged. By default, every class that gains objects.
        count: The number of examples per class.
        out: A .jpg or .png file. By default preview.jpg, in the working directory or, if that is inside
            the dataset, in synth's cache directory. Only an earlier sheet is ever replaced.
        splits_from: `balance`'s `out`. An earlier output there keeps each image in its split.
    """
    config = BalanceConfig.from_arguments(locals())
    workers = resolve_worker_count(workers)
    requested_names = [classes] if isinstance(classes, str) else list(classes)
    if count is not None and count < 1:
        raise UsageError(f"count must be at least 1, not {count}")
    splits_from = options.pop("splits_from", None) or DEFAULT_OUTPUT_DIRECTORY
    has_planning_arguments = not config.is_default or any(map(options.get, _REPLANNING_OPTIONS))
    needs_plan = has_planning_arguments or not _is_balanced_output(dataset)
    if needs_plan:
        source = loading.load_and_split(dataset, options, seed=seed, out=splits_from, progress=progress)
    else:
        source = loading.load_dataset(dataset, options)
    names = source.names
    for name in requested_names:
        if name not in names:
            raise UsageError(format_unknown_name("class", name, names))
    sheet_path = _resolve_sheet_path(out, source)

    preview_source: PreviewSource
    if needs_plan:
        balance_plan = plan_balancing(source, config, progress, workers)
        preview_source = PlanPreviewSource(balance_plan)
        notes = _build_plan_notes(balance_plan)
    else:
        preview_source = OutputPreviewSource(source)
        notes = []
    original_counts = preview_source.originals.count_objects(TRAIN)
    added_counts = np.bincount(preview_source.class_ids, minlength=len(names))
    class_ids = _select_classes(requested_names, names, original_counts, added_counts)

    is_enlarged = bool(requested_names)
    default_total = _DEFAULT_ENLARGED_EXAMPLES if is_enlarged else _DEFAULT_EXAMPLES
    count = count or max(default_total // len(class_ids), 1)
    if count * len(class_ids) > _MAX_EXAMPLES:
        count = max(_MAX_EXAMPLES // len(class_ids), 1)
        notes.append(f"A sheet holds {_MAX_EXAMPLES} examples, so each class gets {count}.")
    omitted_count = np.count_nonzero(added_counts if added_counts.any() else original_counts) - len(class_ids)
    if omitted_count and not requested_names:
        notes.append(f"{omitted_count:,} larger classes are not on the sheet; --class NAME shows one.")
    if not added_counts[class_ids].all():
        notes.append("Where a class has no synthetic objects, the sheet shows original images.")

    cells = build_cells(preview_source, class_ids, count)
    sheet = draw_sheet(cells, names, is_enlarged, workers)
    sheet_bytes = encode_sheet(sheet, png=sheet_path.suffix.lower() == ".png")
    output_files.write_file_atomically(sheet_path, sheet_bytes)
    return PreviewResult(
        out=sheet_path,
        planned=needs_plan,
        classes=[
            PreviewClass(names[class_id], int(original_counts[class_id]), int(added_counts[class_id]))
            for class_id in class_ids
        ],
        examples=[_describe_cell(cell, names) for cell in cells],
        numbered=find_unrenderable_classes(cells, names),
        notes=notes,
        _sheet=sheet_bytes,
    )


def _is_balanced_output(dataset: DatasetLike) -> bool:
    """Return whether the dataset's manifest lists generated images; `convert` and `reduce` write none."""
    path, *other_paths = list_input_paths(dataset)
    if other_paths:
        return False
    directory = resolve_directory(path)
    return any(entry["kind"] != "original" for entry in iter_manifest_entries(directory))


def _resolve_sheet_path(out: PathLike | None, dataset: Dataset) -> Path:
    """Return `out`, or by default preview.jpg: in the cache if the working directory is inside the dataset.

    Raise `UsageError` for an unsupported suffix, and `OutputError` for a file that synth did not make or a
    path in one of the dataset's image directories.
    """
    if out is None:
        is_inside_dataset = any(
            Path.cwd().is_relative_to(root.resolve()) for root in (dataset.root, *dataset.origins)
        )
        out = get_cache_directory() / _DEFAULT_FILE_NAME if is_inside_dataset else _DEFAULT_FILE_NAME
    sheet_path = output_files.validate_output_path(out, "--out", (".jpg", ".jpeg", ".png"))
    image_directories = {path.rpartition("/")[0] for path in dataset.images.path}
    if sheet_path.parent.resolve() in {(dataset.root / name).resolve() for name in image_directories}:
        raise OutputError(f"{sheet_path} would be read as one of the dataset's images. Choose another --out.")
    return sheet_path


def _build_plan_notes(balance_plan: BalancePlan) -> list[str]:
    """Return a note for each missed target, plus `balance`'s advice if the plan adds no image."""
    summaries = summarize_classes(balance_plan)
    notes = [f"{row.name}: missed. {row.cause}" for row in summaries if row.status == "missed"]
    if not len(balance_plan.planning_result.plan):
        notes += build_advice(balance_plan, summaries)
    return notes


def _select_classes(
    requested_names: Sequence[str], names: Sequence[str], original_counts: Array, added_counts: Array
) -> list[int]:
    """Return the ids of the requested classes, or a default selection. Counts have shape (classes,).

    Raise `DataError` if a requested class, or every class, has no train object.
    """
    class_ids = [names.index(name) for name in dict.fromkeys(requested_names)]
    for class_id in class_ids:
        if not original_counts[class_id] + added_counts[class_id]:
            raise DataError(f"the train split has no object of the class {names[class_id]!r} to show")
    class_ids = class_ids or select_display_classes(original_counts, added_counts, _MAX_EXAMPLES)
    if not class_ids:
        raise DataError("the train split has no labelled objects to show")
    return class_ids


def _describe_cell(cell: Cell, names: Sequence[str]) -> Example:
    """Return the class name, image path, method and source path of a cell on the sheet."""
    *source_panels, result_panel = cell.panels
    return Example(
        name=names[cell.cls],
        file=result_panel.image.path,
        method=result_panel.role,
        source=source_panels[0].image.path if source_panels else None,
    )
