"""Executes an experiment's unfinished runs concurrently, and isolates their failures."""

import shutil
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from synth.core.errors import SynthError
from synth.core.progress import Progress
from synth.experiments.runs import PlannedRun
from synth.learning.jobs import TrainJob
from synth.learning.launch import LOG_FILE, RunFailedError, count_completed_steps
from synth.learning.split_record import SplitRecord, write_split_record

JobLauncher = Callable[[TrainJob, Callable[[], None]], dict[str, Any]]
"""Runs a job and returns its outcome, like `run_job`. The callback is polled, and raises to abort."""

_PREFETCHED_JOB_COUNT = 2
_POLL_SECONDS = 0.5


class ExperimentRunner:
    """Prepares datasets in the calling thread, while pool threads wait for the training subprocesses."""

    def __init__(
        self,
        out: Path,
        prepare_job: Callable[[PlannedRun], TrainJob],
        max_concurrent_jobs: int,
        launch_job: JobLauncher,
        split_records: Sequence[SplitRecord],
    ) -> None:
        """Store the output directory, the concurrency limit, the job callbacks and each fold's record."""
        self.out = out
        self.prepare_job = prepare_job
        self.max_concurrent_jobs = max_concurrent_jobs
        self.launch_job = launch_job
        self.split_records = split_records
        self.errors: dict[str, Exception] = {}  # by the run's stem
        self.model_errors: dict[str, SynthError] = {}  # by model; they would recur in each of its runs
        self.stop_event = threading.Event()

    def execute_runs(self, runs: Sequence[PlannedRun], steps: int, progress: Progress) -> None:
        """Train all `runs`, save each finished one under `out`, and collect failures in `errors`.

        `steps` is the nominal number of steps per run, which is the unit of `progress`.
        """
        pending = deque(runs)
        active: dict[Future[None], TrainJob] = {}
        stage = f"Training {len(runs)} run{'s' * (len(runs) > 1)}"
        displayed_progress = 0.0  # in runs; never decreases
        pool = ThreadPoolExecutor(self.max_concurrent_jobs)
        max_active_jobs = self.max_concurrent_jobs + _PREFETCHED_JOB_COUNT
        try:
            while pending or active:
                has_capacity = bool(pending) and len(active) < max_active_jobs
                if has_capacity and (job := self._try_prepare_job(run := pending.popleft())):
                    active[pool.submit(self._execute_job, run, job)] = job
                for future in wait(active, 0 if has_capacity else _POLL_SECONDS, FIRST_COMPLETED).done:
                    del active[future]
                    future.result()
                ended_count = len(runs) - len(pending) - len(active)
                fractional_progress = ended_count + sum(
                    count_completed_steps(job) / job["schedule"]["steps"] for job in active.values()
                )
                displayed_progress = max(displayed_progress, fractional_progress)
                progress(stage, round(displayed_progress * steps), len(runs) * steps)
        finally:
            self.stop_event.set()
            pool.shutdown(cancel_futures=True)

    def _try_prepare_job(self, run: PlannedRun) -> TrainJob | None:
        """Return the run's training job, or record the error and return None if preparation fails."""
        try:
            self._raise_if_aborted(run)
            return self.prepare_job(run)
        except SynthError as error:
            self.errors[run.stem] = error
            return None

    def _raise_if_aborted(self, run: PlannedRun) -> None:
        """Raise CancelledError if the runner is stopping, or the recorded error if the run's model failed."""
        if self.stop_event.is_set():
            raise CancelledError
        if run.model in self.model_errors:
            raise self.model_errors[run.model]

    def _execute_job(self, run: PlannedRun, job: TrainJob) -> None:
        """Launch a job, save its weights and record or else its log and error, and delete its directory."""
        job_directory = Path(job["directory"])
        try:
            self._raise_if_aborted(run)
            outcome = self.launch_job(job, lambda: self._raise_if_aborted(run))
            if outcome["steps"] != job["schedule"]["steps"]:
                raise RunFailedError(
                    f"the run took {outcome['steps']} steps, expected {job['schedule']['steps']}"
                )
            write_split_record(Path(outcome["weights"]), self.split_records[run.fold], job["model"])
            self._move_to_output(Path(outcome["weights"]), f"weights/{run.stem}.pt")
            run.save_result(self.out, job, outcome)
        except RunFailedError as error:
            log_path = self._move_to_output(job_directory / LOG_FILE, f"logs/{run.stem}.txt")
            self.errors[run.stem] = RunFailedError(f"{error}\nThe full log is in {log_path}")
        except SynthError as error:
            self.errors[run.stem] = self.model_errors[run.model] = error
        finally:
            shutil.rmtree(job_directory, ignore_errors=True)

    def _move_to_output(self, path: Path, relative_path: str) -> Path:
        """Move the file `path` to `relative_path` in the output directory, and return its new path."""
        destination = self.out / relative_path
        destination.parent.mkdir(exist_ok=True)
        return path.replace(destination)
