"""Locks an experiment's output directory, and prepares each run's data and training job inside it."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from synth.balancing.writer import Renderer
from synth.core.dataset import SPLITS, TEST, TRAIN, VAL, Dataset
from synth.core.errors import OutputError
from synth.core.progress import Progress
from synth.experiments.runs import RUNS_DIRECTORY, PlannedRun
from synth.learning import setup
from synth.learning.jobs import TrainJob, build_step_schedule
from synth.learning.launch import locate_model

_SCRATCH_DIRECTORY = ".scratch"
_LOCK_FILE = ".study.lock"
_PRECISION_OVERRIDES: dict[str | None, dict[str, str | bool]] = {
    "bfloat16": {"amp": "bf16"},
    "float32": {"amp": False},
}


@contextmanager
def lock_workspace(out: Path) -> Iterator[Path]:
    """Lock `out` for one experiment, and yield the path for its temporary files.

    That path is deleted on exit, and also on entry in case an earlier experiment was killed. Raise
    `OutputError` if `out` holds other files, or is locked.
    """
    is_experiment_directory = (out / _LOCK_FILE).exists() or any((out / RUNS_DIRECTORY).glob("*.npz"))
    if out.exists() and not is_experiment_directory and (not out.is_dir() or any(out.iterdir())):
        raise OutputError(f"{out} exists and holds no study. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / _LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise OutputError(f"another study is writing {out}. Wait for it, or choose another --out.") from None
    scratch_directory = out / _SCRATCH_DIRECTORY
    with lock:
        shutil.rmtree(scratch_directory, ignore_errors=True)
        try:
            yield scratch_directory.resolve()
        finally:
            shutil.rmtree(scratch_directory, ignore_errors=True)


@dataclass(frozen=True, kw_only=True)
class JobFactory:
    """Creates the training job of each planned run, with its data under `scratch_directory`."""

    sources: Sequence[Dataset]  # One per cross-validation fold.
    scratch_directory: Path
    device: str | None
    workers: int
    concurrent_job_count: int
    precision: str | None  # Of the runs that are already stored. None lets each run choose from its device.
    select_renderer: Callable[[str | None, str | None], Renderer]  # Takes `executor` and `ray_address`.
    progress: Progress

    def _stage_original(self, fold: int) -> Path:
        """Write the fold's unmodified copy, on which every arm is scored, once; return its data.yaml."""
        directory = self.scratch_directory / f"original-{fold}"
        if not directory.exists():
            self.scratch_directory.mkdir(exist_ok=True)
            setup.stage_dataset(self.sources[fold], directory, self.progress)
        return directory / "data.yaml"

    def prepare_job(self, run: PlannedRun) -> TrainJob:
        """Write the run's train split if its arm changes the data, and return its training job."""
        settings, source, original_data_yaml = (
            run.shared_settings,
            self.sources[run.fold],
            self._stage_original(run.fold),
        )
        run_directory = self.scratch_directory / run.stem
        steps = settings["steps"]
        train_images = setup.get_train_directory(original_data_yaml)
        if run.arm.balance or run.arm.reduce:
            self._write_arm_dataset(run, run_directory / "data")
            train_images = setup.get_train_directory(run_directory / "data" / "data.yaml")
        if run.arm.reduce:
            # A reduced dataset is trained for equal epochs instead of equal steps.
            fraction = len(list(Path(train_images).iterdir())) / (source.images.split == TRAIN).sum()
            steps = max(round(steps * fraction), 1)
        return TrainJob(
            kind="train",
            directory=str(run_directory),
            model=locate_model(run.model),
            device=self.device,
            core_count=max(self.workers // self.concurrent_job_count, 1),
            concurrent_jobs=self.concurrent_job_count,
            data=str(original_data_yaml),
            task=source.task,
            splits=[SPLITS[split] for split in (VAL, TEST) if source.count_objects(split).any()],
            imgsz=settings["imgsz"],
            overrides={**_PRECISION_OVERRIDES.get(self.precision, {}), **settings["set"]},
            train_images=train_images,
            seed=run.seed,
            batch=settings["batch"],
            schedule=build_step_schedule(steps, settings["checkpoints"]),
            strategies=run.arm.strategies,
            class_weights=settings["class_weights"],
        )

    def _write_arm_dataset(self, run: PlannedRun, out: Path) -> None:
        """Write the arm's dataset with the run's seed, so that the spread over seeds includes sampling."""
        run.arm.write_dataset(
            self.sources[run.fold],
            out,
            seed=run.seed,
            rare=run.shared_settings["rare"],
            no_mirror=run.shared_settings["no_mirror"],
            workers=self.workers,
            renderer=self.select_renderer(
                run.arm.balance.get("executor"), run.arm.balance.get("ray_address")
            ),
        )
