"""The `synth inspect` command."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from synth.balancing.balancer import find_rare_classes, plan_balancing
from synth.balancing.config import DEFAULT_OUTPUT_DIRECTORY, BalanceConfig
from synth.balancing.skipped_sources import SkipSource
from synth.balancing.summary import build_advice, format_compare_command, summarize_classes
from synth.balancing.targets import Target, find_scarce_classes
from synth.balancing.writer import estimate_output_bytes
from synth.checks.classes import report_missing_classes
from synth.checks.outliers import report_outliers
from synth.core.dataset import TRAIN
from synth.core.options import DatasetLike, PathLike, SplitOptions
from synth.core.progress import Progress, ignore_progress
from synth.datasets import loading
from synth.datasets.inputs import format_input_paths
from synth.datasets.profiles import find_cooccurring_classes, profile_classes, profile_splits
from synth.datasets.slicing import suggest_slicing
from synth.datasets.statistics import SIZE_EDGES
from synth.output import files as output_files
from synth.report.gallery import write_inspect_report
from synth.results.inspect import Forecast, InspectResult


def inspect(
    dataset: DatasetLike = ".",
    *,
    report: PathLike | None = None,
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
    progress: Progress = ignore_progress,
    **options: Unpack[SplitOptions],
) -> InspectResult:
    """Count objects and images by class and split, measure object sizes, and find co-occurring classes.

    Args:
        report: An .html file for the results, with charts and a gallery. By default, nothing is written.
        target: As for `balance`. With it, the result's `forecast` predicts the outcome of balancing,
            and the other arguments of `balance` apply to that forecast.
    """
    config = None if target is None or target == () else BalanceConfig.from_arguments(locals())
    report_path = (
        None if report is None else output_files.validate_output_path(report, "--report", (".html", ".htm"))
    )
    source = loading.load_with_optional_split(dataset, options, seed=seed)
    forecast = None if config is None else _build_forecast(dataset, config, options, progress)

    # Unsplit images count as train images.
    train_view = replace(source, images=replace(source.images, split=np.maximum(source.images.split, TRAIN)))
    train_counts = train_view.count_objects(TRAIN)
    nonzero_counts = train_counts[train_counts > 0]
    is_rare = find_rare_classes(train_view, rare)
    is_scarce = find_scarce_classes(source.names, train_counts, rare)
    result = InspectResult(
        dataset=source.location,
        source_format=source.source_format,
        task=source.task,
        median_image_size=np.median(source.images.size, axis=0).astype(int).tolist(),
        splits=profile_splits(source),
        classes=profile_classes(source, is_rare),
        imbalance=float(nonzero_counts.max() / nonzero_counts.min()) if len(nonzero_counts) else None,
        size_edges=SIZE_EDGES.round(1).tolist(),
        pairs=find_cooccurring_classes(source),
        forecast=forecast,
        findings=list(
            dict.fromkeys(
                [
                    *source.findings,
                    *report_missing_classes(source),
                    *report_outliers(source),
                    *suggest_slicing(source),
                ]
            )
        ),
        scarce=[source.names[class_id] for class_id in np.flatnonzero(is_scarce)],
        report=report_path,
    )
    if report_path:
        write_inspect_report(result, source, report_path)
    return result


def _build_forecast(
    dataset: DatasetLike, config: BalanceConfig, options: SplitOptions, progress: Progress
) -> Forecast:
    """Return the counts and output size that `balance` would produce in its default output directory."""
    source = loading.load_and_split(dataset, options, seed=config.seed, out=DEFAULT_OUTPUT_DIRECTORY)
    balance_plan = plan_balancing(source, config, progress)
    classes = summarize_classes(balance_plan)
    compare_command = format_compare_command(config, format_input_paths(dataset), options)
    return Forecast(
        classes=classes,
        synthetic_images=len(balance_plan.planning_result.plan),
        estimated_bytes=estimate_output_bytes(balance_plan),
        advice=build_advice(balance_plan, classes, compare_command),
    )
