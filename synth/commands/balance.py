"""The `synth balance` command."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from synth.balancing.balancer import plan_balancing
from synth.balancing.config import DEFAULT_FORMATS, DEFAULT_OUTPUT_DIRECTORY, BalanceConfig
from synth.balancing.skipped_sources import SkipSource
from synth.balancing.summary import build_balance_result
from synth.balancing.targets import Target
from synth.balancing.writer import write_balanced_dataset
from synth.core.errors import UsageError
from synth.core.options import DatasetLike, PathLike, SplitOptions, list_label_paths
from synth.core.progress import Progress, ignore_progress
from synth.core.workers import apply_worker_limit, resolve_worker_count
from synth.datasets.inputs import format_input_paths, has_in_memory_input
from synth.datasets.loading import load_and_split
from synth.distributed.executors import select_renderer
from synth.formats import parse_formats
from synth.output import staging
from synth.output import writer as output
from synth.report.gallery import REPORT_FILE_NAME, write_balance_report
from synth.results.balance import BalanceResult


@apply_worker_limit
def balance(
    dataset: DatasetLike = ".",
    *,
    target: Target = None,
    method: str = "auto",
    undersample: bool = False,
    undersample_by: str | None = None,
    recipe: PathLike | dict[str, Any] = "default",
    rare: Sequence[str] = (),
    max_reuse: int | None = None,
    max_size: int | None = None,
    format: str | Sequence[str] = DEFAULT_FORMATS,
    out: PathLike = DEFAULT_OUTPUT_DIRECTORY,
    seed: int = 0,
    workers: int | None = None,
    executor: str | None = None,
    ray_address: str | None = None,
    no_mirror: bool = False,
    skip_source: SkipSource = (),
    dry_run: bool = False,
    overwrite: bool = False,
    train: bool = False,
    progress: Progress = ignore_progress,
    **options: Unpack[SplitOptions],
) -> BalanceResult:
    """Bring each class to its target in the train split, and write the dataset to `out`.

    Args:
        dataset: A directory, zip, data.yaml, label file or `Dataset`, or a list of these to merge.
            It is never changed.
        target: Train objects per class: 2500, "max", "min", "5x", {"NAME": 800}, {"NAME": "keep"},
            {"rare": "5x"}, a YAML or CSV file of counts, or a list of these.
            By default only scarce classes are raised: fivefold, to at most 150.
        method: "auto", "image", "tiles", "paste" or "duplicate".
        undersample: Also bring classes above their target down, by dropping train images.
        undersample_by: Undersample, with this `reduce` method selecting the images to keep.
        recipe: A built-in recipe's name, a YAML file, or its content as a dictionary.
        rare: The rare classes, instead of those with at most a quarter of the largest's objects.
        max_reuse: The maximum number of copies of any one object.
        max_size: The longest side of a synthetic image, in pixels.
        executor: "local", or "ray" to render the same bytes on Ray.
        ray_address: A running cluster's "HOST:PORT", or "auto". Without one, Ray is started on this machine.
        no_mirror: Never mirror, here or in training.
        skip_source: Images ("PATH") and objects ("PATH#INDEX") never to copy, or a .json list of them.
        dry_run: Compute the exact counts and write nothing.
        train: Train YOLOv8 on the result afterwards.
    """
    config = BalanceConfig.from_arguments(locals())
    label_formats = parse_formats(format)
    workers = resolve_worker_count(workers)
    out = Path(out)
    renderer = select_renderer(executor, ray_address)
    if train and dry_run:
        raise UsageError("train and dry_run can't both be set: a dry run writes nothing to train on")

    if splits_from := options.get("splits_from"):
        options["splits_from"] = str(Path(splits_from).expanduser().absolute())  # for the report's command

    source = load_and_split(dataset, options, seed=seed, out=out, progress=progress)
    if not dry_run:
        staging.check_destination(out, source, overwrite)
    balance_plan = plan_balancing(source, config, progress, workers)
    settings = {**config.to_summary_settings(format_input_paths(dataset), label_formats), **options}
    if options.get("labels"):
        settings["labels"] = list_label_paths(options)
    result = build_balance_result(
        balance_plan, settings, out, report_path=None if dry_run else out / REPORT_FILE_NAME
    )
    if dry_run:
        return result

    with staging.stage_output(out, source, overwrite, result.estimated_bytes) as staging_directory:
        balanced, findings = write_balanced_dataset(
            balance_plan, staging_directory, label_formats, renderer, workers, progress
        )
        result = replace(result, findings=[*result.findings, *findings])
        output.write_summary(staging_directory, result)
        write_balance_report(result, balance_plan, balanced, workers, has_in_memory_input(dataset))
    if not train:
        return result
    # Imported here, so that runs without training don't load the learning package.
    from synth.commands.train import train as train_detector

    return replace(result, training=train_detector(out, seed=seed, progress=progress))
