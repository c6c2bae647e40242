"""The `synth compare` command."""

import math
import os
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from synth.balancing.balancer import find_rare_classes
from synth.balancing.targets import Target
from synth.core.dataset import SPLITS, TRAIN, VAL, Dataset
from synth.core.errors import UsageError
from synth.core.options import DatasetLike, PathLike, SplitOptions
from synth.core.progress import Progress, ignore_progress
from synth.core.table import Array
from synth.core.workers import apply_worker_limit, resolve_worker_count
from synth.datasets.folds import load_folds
from synth.datasets.loading import load_and_split
from synth.datasets.slicing import slice_dataset
from synth.distributed.cluster import is_ray_selected
from synth.distributed.executors import select_renderer
from synth.distributed.training import open_ray_launcher
from synth.experiments import summary
from synth.experiments.arms import Arm, ArmLike, build_default_target, parse_arms
from synth.experiments.config import ExperimentConfig, load_experiment, validate_overrides
from synth.experiments.results_table import build_results_table
from synth.experiments.runner import ExperimentRunner
from synth.experiments.runs import PlannedRun, compute_fingerprint, find_stored_precision, load_stored_runs
from synth.experiments.workspace import JobFactory, lock_workspace
from synth.learning import setup
from synth.learning.concurrency import choose_job_count
from synth.learning.jobs import describe_model
from synth.learning.launch import require_trainer, run_job
from synth.learning.split_record import build_split_record, drop_trained_images
from synth.output.tables import write_table
from synth.report.gallery import write_compare_report
from synth.results.compare import CompareResult, RunFailure


@apply_worker_limit
def compare(
    dataset: DatasetLike = ".",
    *,
    experiment: PathLike | None = None,
    arms: str | Sequence[ArmLike] | None = None,
    target: Target = None,
    rare: Sequence[str] = (),
    model: PathLike | Sequence[PathLike] = (),
    seeds: int | Sequence[int] | None = None,
    folds: int | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    checkpoints: int | None = None,
    imgsz: int | None = None,
    batch: int | None = None,
    score_on: str | None = None,
    class_weight: setup.Assignments = (),
    set: setup.Assignments = (),
    no_mirror: bool = False,
    device: str | None = None,
    jobs: int | None = None,
    workers: int | None = None,
    executor: str | None = None,
    ray_address: str | None = None,
    out: PathLike = "runs/compare",
    seed: int = 0,
    progress: Progress = ignore_progress,
    **options: Unpack[SplitOptions],
) -> CompareResult:
    """Train every arm with equal settings and several seeds, and report which differences are clear.

    Runs that `out` already contains for the same data and settings are not repeated.

    Args:
        experiment: A YAML file of settings, or "six-way". Keywords given here override it.
        arms: By default "baseline,duplicate,synthetic". An arm is a name such as "tiles+focal" or
            "reduce:mms:0.25", or a dictionary with a `name`, `strategies` and keywords of `balance`.
        target: As for `balance`, and with its default.
        rare: The rare classes, instead of those with at most a quarter of the largest's objects.
        model: One or more, as for `train`. The headline is about the first.
        seeds: The number of seeds (default 3, or 1 with `folds`), or a list of seeds.
        folds: Cross-validate in this many folds, so that every image is scored once. Ignores given splits.
        steps: Optimiser steps of every run. By default, `epochs` (50) passes over the original train split.
        checkpoints: The number of checkpoints to select from on val (default 5). With 1, the last is used.
        imgsz, batch: By default 640 and 16.
        score_on: "test" or "val". By default test, or val when there is no test split.
        class_weight: Weights for the arms with class-weights, instead of inverse frequencies.
        set: Further Ultralytics arguments, for all arms.
        jobs: The number of concurrent runs on the device. By default, what its memory and the cores allow.
        executor: "local", or "ray" to spread the runs over a cluster, `jobs` to each GPU.
        ray_address: A running cluster's "HOST:PORT", or "auto". Without one, Ray is started on this machine.
        seed: The seed for drawing missing splits. All runs use the same splits.
    """
    arguments = {
        "arms": arms,
        "target": target,
        "rare": [rare] if isinstance(rare, str) else rare,
        "seeds": seeds,
        "models": [str(name) for name in ([model] if isinstance(model, str | os.PathLike) else model)],
        "folds": folds,
        "steps": steps,
        "epochs": epochs,
        "checkpoints": checkpoints,
        "imgsz": imgsz,
        "batch": batch,
        "score_on": score_on,
        "class_weight": class_weight,
        "set": setup.parse_overrides(set),
        "no_mirror": no_mirror or None,
    }
    explicit_arguments = {key: value for key, value in arguments.items() if value not in (None, (), [], {})}
    config = load_experiment(experiment, explicit_arguments)
    overrides = setup.parse_overrides(config.overrides)
    validate_overrides(overrides)
    setup.require_positive(jobs=jobs)
    runs_on_ray = is_ray_selected(executor, ray_address)
    workers = resolve_worker_count(workers)
    out = Path(out).expanduser()

    unsliced_sources = (
        load_folds(dataset, options | {"slice": None}, config.folds, seed)
        if config.folds
        else [load_and_split(dataset, options | {"slice": None}, seed=seed, progress=progress)]
    )
    for weights in dict.fromkeys(config.models):
        unsliced_sources = [drop_trained_images(unsliced, weights) for unsliced in unsliced_sources]
    sources = [slice_dataset(unsliced, options.get("slice")) for unsliced in unsliced_sources]
    if config.folds and config.score_on == "val":
        raise UsageError("folds scores each fold's test images, so score_on can't be 'val'")
    source = sources[0]  # Its counts decide the rare classes, the targets and the steps of every fold.
    split, notes = setup.choose_scored_split(source, config.score_on)
    for fold_source, required_split in product(sources, (TRAIN, VAL, split)):
        setup.require_objects(fold_source, required_split)
    is_rare = find_rare_classes(source, config.rare)
    all_arms = parse_arms(
        config.arms, config.target or build_default_target(source, config.rare), source, is_rare
    )
    pairs, headline_pair = summary.plan_comparisons(all_arms, config)
    models = list(dict.fromkeys(config.models)) or [setup.get_default_model(source)]
    settings = _build_shared_settings(config, sources, all_arms, is_rare, overrides)
    # Ordered by seed, so that an interrupted experiment has complete pairs.
    planned_runs = [
        PlannedRun(arm, model_name, run_seed, settings)
        for run_seed in config.get_seeds()
        for model_name in models
        for arm in all_arms
    ]

    with lock_workspace(out) as scratch_directory:
        resumed_runs = load_stored_runs(planned_runs, out, SPLITS[split])
        errors = {}
        if pending_runs := [run for run in planned_runs if run.stem not in resumed_runs]:
            require_trainer("synth compare", models)
            if jobs is None:
                jobs = 1 if runs_on_ray else choose_job_count(device, workers, config.imgsz, config.batch)
            concurrent_job_count = min(jobs, len(pending_runs))
            job_factory = JobFactory(
                sources=sources,
                scratch_directory=scratch_directory,
                device=device,
                workers=workers,
                concurrent_job_count=concurrent_job_count,
                precision=find_stored_precision(resumed_runs.values()),
                select_renderer=select_renderer,
                progress=progress,
            )
            launcher = (
                open_ray_launcher(ray_address, workers, concurrent_job_count, device)
                if runs_on_ray
                else nullcontext((run_job, concurrent_job_count))
            )
            with launcher as (launch_job, slot_count):
                runner = ExperimentRunner(
                    out,
                    job_factory.prepare_job,
                    slot_count,
                    launch_job,
                    list(map(build_split_record, unsliced_sources)),
                )
                runner.execute_runs(pending_runs, settings["steps"], progress)
            errors = runner.errors
        loaded_runs = (
            resumed_runs.get(run.stem) or run.load_result(out, SPLITS[split]) for run in planned_runs
        )
        finished_runs = [run for run in loaded_runs if run]
        if not finished_runs:
            raise next(iter(errors.values()))

        grouped_runs = summary.group_runs_by_arm(finished_runs, models, all_arms)
        comparisons = summary.compare_pairs(grouped_runs, models, pairs, is_rare)
        verdict, headline = summary.build_verdict(comparisons, headline_pair, models[0])
        scored_counts = np.sum([fold_source.count_objects(split) for fold_source in sources], axis=0)
        first_arm_runs = next(runs for runs in grouped_runs.values() if runs)
        result = CompareResult(
            out=out,
            verdict=verdict,
            headline=headline,
            split=SPLITS[split],
            images=sum({run.plan.fold: len(run.matches.truth) for run in finished_runs}.values()),
            settings={**settings, "seeds": config.get_seeds()},
            models={name: describe_model(name) for name in models},
            classes=setup.build_class_counts(source, source.count_objects(TRAIN), is_rare, scored_counts),
            arms=[summary.summarise_arm(runs, is_rare) for runs in grouped_runs.values() if runs],
            comparisons=comparisons,
            runs=[
                summary.build_run_entry(run, is_rare, run in resumed_runs.values()) for run in finished_runs
            ],
            failures=[
                RunFailure(run.arm.name, run.model, run.seed, str(errors[run.stem]))
                for run in planned_runs
                if run.stem in errors
            ],
            notes=[*notes, *summary.collect_notes(finished_runs, source, scored_counts, split)],
            advice=summary.build_arm_advice(first_arm_runs, source, scored_counts.tolist()),
        )
        (out / "results.json").write_text(result.to_json() + "\n", "utf-8")
        write_table(out / "results.csv", build_results_table(result))
        write_compare_report(result)
    return result


def _build_shared_settings(
    config: ExperimentConfig,
    sources: Sequence[Dataset],
    arms: Sequence[Arm],
    is_rare: Array,
    overrides: dict[str, Any],
) -> dict[str, Any]:
    """Return the settings that all runs have in common. They are hashed into stored runs' file names."""
    source = sources[0]
    class_weights = setup.parse_class_weights(config.class_weight, source.names)
    if class_weights and not any("class-weights" in arm.strategies for arm in arms):
        raise UsageError("class_weight is set, but no arm has the class-weights strategy")
    allows_mirroring = setup.is_mirroring_allowed(source) and not config.no_mirror
    steps_per_epoch = math.ceil((source.images.split == TRAIN).sum() / config.batch)
    return {
        "dataset": "-".join(map(compute_fingerprint, sources)),
        **({"folds": config.folds} if config.folds else {}),
        "rare": [name for class_id, name in enumerate(source.names) if is_rare[class_id]],
        "steps": config.steps or config.epochs * steps_per_epoch,
        "checkpoints": config.checkpoints,
        "imgsz": config.imgsz,
        "batch": config.batch,
        "no_mirror": not allows_mirroring,
        "class_weights": class_weights,
        "set": {**overrides, **({} if allows_mirroring else setup.NO_MIRROR)},
    }
