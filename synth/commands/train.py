"""`synth train`."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from synth.balancing.balancer import find_rare_classes
from synth.commands.eval import report_scores
from synth.core.dataset import TEST, TRAIN, VAL
from synth.core.errors import UsageError
from synth.core.options import DatasetLike, PathLike, SplitOptions
from synth.core.progress import Progress, ignore_progress
from synth.core.workers import apply_worker_limit, resolve_worker_count
from synth.datasets.slicing import slice_dataset
from synth.learning import setup
from synth.learning.jobs import TrainJob, build_epoch_schedule, build_step_schedule, describe_model
from synth.learning.launch import LOG_FILE, count_completed_steps, locate_model, require_trainer, run_job
from synth.learning.split_record import build_split_record, drop_trained_images, write_split_record
from synth.learning.strategies import parse_strategies
from synth.results.scores import TrainingStatistics
from synth.results.train import TrainResult

_DEFAULT_EPOCHS = 100


@apply_worker_limit
def train(
    dataset: DatasetLike = ".",
    *,
    model: PathLike | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    imgsz: int = 640,
    batch: int = 16,
    device: str | None = None,
    strategy: str | Sequence[str] = (),
    class_weight: setup.Assignments = (),
    set: setup.Assignments = (),
    rare: Sequence[str] = (),
    no_mirror: bool = False,
    out: PathLike | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress = ignore_progress,
    **options: Unpack[SplitOptions],
) -> TrainResult:
    """Train a YOLO detector on a copy of `dataset`, and score its best checkpoint on val.

    Args:
        model: An Ultralytics name, a .pt or .yaml file, or timm/NAME. By default yolov8n.pt, or its
            variant for the dataset's polygons, oriented boxes or keypoints.
        epochs: Passes over the train split. By default 100.
        steps: An exact number of optimizer steps, in place of `epochs`.
        device: "cpu", "0" or "0,1". By default a GPU when there is one.
        strategy: Any of weighted-sampler, repeat-factor, class-weights, pos-weights, focal and mixup.
        class_weight: Weights in the classification loss, such as {"cat": 3}; other classes get 1.
        set: Further Ultralytics arguments, such as {"lr0": 0.002}.
        rare: The classes in the reported mean of rare ones.
        out: An empty or new directory. By default runs/train, runs/train-2, ...
    """
    setup.require_positive(epochs=epochs, steps=steps, imgsz=imgsz, batch=batch)
    if steps and epochs:
        raise UsageError(f"give steps or epochs, not both; got steps={steps} and epochs={epochs}")
    strategy_tokens = [
        token for part in ([strategy] if isinstance(strategy, str) else strategy) for token in part.split("+")
    ]
    strategy_tokens += ["class-weights"] * bool(class_weight and "class-weights" not in strategy_tokens)
    strategies, overrides, core_count = (
        parse_strategies(strategy_tokens),
        setup.parse_overrides(set),
        resolve_worker_count(workers),
    )
    require_trainer("synth train", [str(model)])
    unsliced = setup.load_training_dataset(dataset, options | {"slice": None}, seed)
    unsliced = drop_trained_images(unsliced, model) if model else unsliced
    source = slice_dataset(unsliced, options.get("slice"))
    split_record = build_split_record(unsliced)
    for split in (TRAIN, VAL):
        setup.require_objects(source, split)
    find_rare_classes(source, rare)
    class_weights = setup.parse_class_weights(class_weight, source.names)
    mirror = setup.is_mirroring_allowed(source) and not no_mirror
    model_name = str(model or setup.get_default_model(source))
    image_count = int((source.images.split <= TRAIN).sum())
    schedule = (
        build_step_schedule(steps)
        if steps
        else build_epoch_schedule(epochs or _DEFAULT_EPOCHS, image_count, batch)
    )

    directory = setup.create_run_directory(out, "train")
    with setup.create_scratch_directory(directory) as scratch:
        data = setup.stage_dataset(
            source.select_images(source.images.split != TEST), scratch / "data", progress
        )
        job = TrainJob(
            kind="train",
            directory=str(scratch / "job"),
            model=locate_model(model_name),
            device=device,
            core_count=core_count,
            concurrent_jobs=1,
            data=str(data),
            task=source.task,
            splits=["val"],
            imgsz=imgsz,
            overrides={**overrides, **({} if mirror else setup.NO_MIRROR)},
            train_images=setup.get_train_directory(data),
            seed=seed,
            batch=batch,
            schedule=schedule,
            strategies=strategies,
            class_weights=class_weights,
        )
        try:
            outcome = run_job(
                job, lambda: progress("Training", count_completed_steps(job), schedule["steps"])
            )
        finally:
            _move_run_files(job, directory)
            for weights in directory.glob("weights/*.pt"):
                write_split_record(weights, split_record, job["model"])
        best_weights = directory / "weights" / "best.pt"
        notes = ["These scores are on val, where the checkpoint was picked. `synth eval` scores it on test."]
        return TrainResult(
            out=directory,
            weights=best_weights,
            model=describe_model(model_name),
            strategies=strategy_tokens,
            mirror=mirror,
            training=TrainingStatistics.from_outcome(outcome),
            evaluation=report_scores(source, job, outcome, directory, rare, str(best_weights), notes),
        )


def _move_run_files(job: TrainJob, directory: Path) -> None:
    """Move Ultralytics' files and the log to `directory`, if the job completed at least one step."""
    if count_completed_steps(job):
        for path in [*Path(job["directory"], "training").iterdir(), Path(job["directory"], LOG_FILE)]:
            shutil.move(path, directory / path.name)
