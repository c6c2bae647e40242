"""Distributes an experiment's runs over a Ray cluster's GPUs, or over its CPUs if it has none."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth.core.errors import UsageError
from synth.distributed.cluster import connect_ray, get_task_result, require_shared_paths
from synth.experiments.runner import JobLauncher
from synth.learning.jobs import PROGRESS_FILE, TrainJob
from synth.learning.launch import LOG_FILE, RunFailedError, require_trainer, run_job

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class ResourceAllocation:
    """Holds the GPUs and cores that each run requests, and the number of runs that fit in the cluster."""

    gpus: float
    cores: float
    max_concurrent_runs: int


def allocate_resources(nodes: list[dict[str, float]], jobs: int, use_gpus: bool) -> ResourceAllocation:
    """Divide the cluster so that `jobs` runs share each GPU or, without GPUs, the smallest node.

    `nodes` holds each node's Ray resources.

    >>> allocate_resources([{"CPU": 16, "GPU": 2}, {"CPU": 64, "GPU": 4}, {"CPU": 2}], 2, True)
    ResourceAllocation(gpus=0.5, cores=4, max_concurrent_runs=12)
    >>> allocate_resources([{"CPU": 8}, {"CPU": 16}, {}], 2, True)
    ResourceAllocation(gpus=0, cores=4, max_concurrent_runs=6)
    """
    gpu_nodes = [node for node in nodes if use_gpus and node.get("GPU")]
    if gpu_nodes:
        cores = min(node.get("CPU", 0) / (node["GPU"] * jobs) for node in gpu_nodes)
        return ResourceAllocation(
            1 / jobs, int(cores) or cores, jobs * int(sum(node["GPU"] for node in gpu_nodes))
        )
    core_counts = [int(node["CPU"]) for node in nodes if node.get("CPU")] or [1]
    cores = max(min(core_counts) // jobs, 1)
    return ResourceAllocation(0, cores, sum(count // cores for count in core_counts))


@contextmanager
def open_ray_launcher(
    address: str | None, cores: int, jobs: int, device: str | None
) -> Iterator[tuple[JobLauncher, int]]:
    """Connect to Ray, and yield a remote equivalent of `run_job` and its concurrency limit."""
    if device not in (None, "cpu"):
        raise UsageError(f"device must be 'cpu' or unset, because Ray assigns the GPUs; got {device!r}")
    with connect_ray(address, cores) as ray:
        allocation = allocate_resources(
            [node["Resources"] for node in ray.nodes() if node["Alive"]], jobs, device is None
        )
        task = ray.remote(num_cpus=allocation.cores, num_gpus=allocation.gpus)(_run_job_attempt)

        def launch_job(job: TrainJob, check_aborted: Callable[[], None]) -> dict[str, Any]:
            """Run `job` as a Ray task and return its outcome. Cancel the task if `check_aborted` raises."""
            Path(job["directory"]).mkdir(exist_ok=True)
            Path(job["directory"], LOG_FILE).touch()  # a run whose node dies writes no log
            node_settings = {
                "core_count": max(int(allocation.cores), 1),
                "concurrent_jobs": jobs,
                "device": None if allocation.gpus else "cpu",
            }
            task_reference = task.remote({**job, **node_settings})
            try:
                while not ray.wait([task_reference], timeout=_POLL_SECONDS)[0]:
                    check_aborted()
            except BaseException:
                ray.cancel(task_reference, force=True)
                raise
            attempt_directory, outcome = get_task_result(ray, task_reference, RunFailedError)
            for name in (LOG_FILE, *(f"{split}.npz" for split in job["splits"])):
                os.replace(attempt_directory / name, attempt_directory.with_name(name))
            return outcome

        yield launch_job, allocation.max_concurrent_runs


def _run_job_attempt(job: TrainJob) -> tuple[Path, dict[str, Any]]:
    """Run `job` on a Ray node, and return the attempt's directory and the outcome.

    Each attempt uses a new subdirectory, so that a retry sees no file of an earlier attempt.
    """
    require_shared_paths(job["directory"], job["data"])
    require_trainer("Every Ray node that trains", [job["model"]])
    attempt_directory = Path(tempfile.mkdtemp(prefix="attempt-", dir=job["directory"]))
    # The driver polls the progress file in the job's directory, so link it to this attempt's atomically.
    (attempt_directory / "link").symlink_to(attempt_directory / PROGRESS_FILE)
    os.replace(attempt_directory / "link", attempt_directory.with_name(PROGRESS_FILE))
    job = job.copy()
    job["directory"] = str(attempt_directory)
    try:
        return attempt_directory, run_job(job)
    except RunFailedError:
        shutil.copyfile(attempt_directory / LOG_FILE, attempt_directory.with_name(LOG_FILE))
        raise
